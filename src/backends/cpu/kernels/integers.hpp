#pragma once

#include <cstdint>
#include <span>

#include "aneext/dtype.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"

// int32 stands for the int64 of ONNX and PyTorch, so a result that it cannot hold raises.
// Narrower types wrap, as they do there.
namespace aneext::backends::cpu {

[[noreturn]] void fail_int32_overflow();
[[noreturn]] void fail_division_by_zero();

/// Between the values of an integer type, or bool, and the 32 bits in which a run holds them.
class IntegerType {
 public:
  explicit IntegerType(DType dtype);

  /// False for int32 and the wider types, whose results raise instead.
  bool wraps() const { return wraps_; }

  std::int64_t widen(std::int32_t bits) const {
    return min_ == 0 ? std::int64_t{static_cast<std::uint32_t>(bits)} : bits;
  }

  std::int32_t narrow(std::int64_t value) const {
    const auto low = static_cast<std::uint64_t>(min_);
    const std::uint64_t offset = static_cast<std::uint64_t>(value) - low;
    if (!wraps_ && offset > mask_) fail_int32_overflow();
    return static_cast<std::int32_t>((offset & mask_) + low);
  }

 private:
  bool wraps_;
  std::int64_t min_;
  std::uint64_t mask_;  ///< The largest value less the least.
};

/// The maps that can fail. Each is named for its op, followed by "_int32".
std::span<const Map> int32_maps();

}  // namespace aneext::backends::cpu
