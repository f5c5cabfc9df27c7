#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Objective-C objects as plain C++ sees them.
namespace aneext::backends::ane {

/// A strong reference.
class Object {
 public:
  Object() = default;
  explicit Object(void* object);  ///< Retains it.
  Object(const Object& other) : Object(other.object_) {}
  Object(Object&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Object& operator=(Object other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object();

  void* get() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  void* object_ = nullptr;
};

/// A copy of a property list.
struct Property {
  enum class Kind : std::uint8_t { Other, Number, Text, Array, Dictionary };

  Kind kind = Kind::Other;
  std::int64_t number = 0;
  std::string text = {};
  std::vector<Property> items = {};
  std::vector<std::string> keys = {};  ///< Of a dictionary, one for each item.

  /// Null if there is no such key.
  const Property* find(std::string_view key) const;
};

/// An `NSDictionary` of numbers.
Object make_number_dictionary(const std::vector<std::pair<std::string, std::int64_t>>& entries);

/// The folder that Foundation uses for temporary files.
std::string temporary_folder();

/// Whether a caller's handle is aligned and mapped, as an object's address would be.
bool could_be_object(const void* handle);

}  // namespace aneext::backends::ane
