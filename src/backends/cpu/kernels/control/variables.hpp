#pragma once

#include <cstdint>

#include "backends/cpu/kernel.hpp"

// What control flow passes around: tensors and lists.
namespace aneext::backends::cpu {

/// A list in memory: its length, and then room for as many elements as it can ever have.
class ListLayout {
 public:
  explicit ListLayout(const mil::Type& type);

  std::int64_t bytes() const { return kHeaderBytes + capacity_ * element_bytes_; }
  std::int64_t element_bytes() const { return element_bytes_; }

  static std::int32_t& length(const Frame& frame, Slot list) {
    return *frame.at<std::int32_t>(list);
  }

  std::byte* element(const Frame& frame, Slot list, std::int64_t index) const {
    return frame.at<std::byte>(list) + kHeaderBytes + index * element_bytes_;
  }

  /// Lengthens the list to `length`, with zeros. Throws `InputError` if it cannot be so long.
  void grow(const Frame& frame, Slot list, std::int64_t length) const;

 private:
  static constexpr std::int64_t kHeaderBytes = 64;

  std::int64_t element_bytes_;
  std::int64_t capacity_;
};

Strided allocate_variable(Planner& planner, const mil::Type& type);
void copy_variable(Planner& planner, const mil::Type& type, const Strided& from, const Strided& to);
Strided duplicate_variable(Planner& planner, const mil::Type& type, const Strided& from);

}  // namespace aneext::backends::cpu
