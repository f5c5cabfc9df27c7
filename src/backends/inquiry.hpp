#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "aneext/error.hpp"
#include "mil/ir.hpp"

// The part of the seam through which the runtime finds out which ops a device fails on.
namespace aneext::backends {

enum class Fault : std::uint8_t {
  Refused,  ///< The device's compiler would not take the function, or crashed on it.
  Failed,   ///< It would not load or run.
  Wrong,    ///< It ran, and gave another answer than its emulation.
};

/// Some of a function's ops.
struct Excerpt {
  mil::Function function;
  /// Makes a function from the whole one's inputs to this one's. An op may be wrong only on the
  /// values that it meets there.
  std::function<mil::Function()> make_feeder = {};
};

/// Into the failure of one function. Others who load that function wait until it is destroyed. Its
/// trials leave nothing behind, and throw `DeviceError` for a failure that no op could cause.
class Inquiry {
 public:
  Inquiry() = default;
  Inquiry(const Inquiry&) = delete;
  Inquiry& operator=(const Inquiry&) = delete;
  virtual ~Inquiry() = default;

  virtual Fault fault() const = 0;

  /// For messages: "Apple M4 (OS build 24A335)".
  virtual std::string machine() const = 0;

  /// What an earlier inquiry into this function concluded on this machine, in any process.
  virtual std::optional<std::string> earlier_findings() const = 0;

  /// Tries a trivial function. If that fails too, no op is to blame. Call it before `recurs_in`.
  virtual bool device_works() = 0;

  /// Tries a part of the function, and says whether it has the same fault.
  virtual bool recurs_in(const Excerpt& part) = 0;

  /// Empty findings say that no op is to blame.
  virtual void conclude(const std::string& findings) = 0;
};

/// A failure of `Backend::load` that some of the function's ops may have caused.
class FunctionFailure : public DeviceError {
 public:
  FunctionFailure(const DeviceError& error, std::shared_ptr<Inquiry> inquiry)
      : DeviceError(error), inquiry_(std::move(inquiry)) {}

  Inquiry& inquiry() const { return *inquiry_; }

 private:
  std::shared_ptr<Inquiry> inquiry_;
};

}  // namespace aneext::backends
