#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "backends/layout.hpp"
#include "core/limits.hpp"
#include "core/shape.hpp"

namespace aneext::backends {

/// What becomes of a finite value that is too large for a narrower float type. `RaiseAbove` is for
/// masks: in fp16 a negative one saturates, as `limits::kAbsorbingHalf` says.
enum class Overflow : std::uint8_t { ToInfinity, Raise, RaiseAbove };

inline double saturate_mask(double x) {
  if (!(x < limits::kLowestHalfMask) || std::isinf(x)) return x;
  return x < limits::kAbsorbingMask ? limits::kAbsorbingHalf : limits::kLowestHalfMask;
}

/// A copy between two layouts of one shape that converts the elements, in one pass. Neither making
/// nor running it allocates, and it is safe from many threads.
///
/// The dtypes are any of `Bool` to `Float64`. Strides are in bytes, and the source's may be
/// negative or zero. The data may be unaligned; source and target must not overlap.
class Conversion {
 public:
  /// Throws `InputError` for another dtype, or a rank past the limit.
  Conversion(Dims shape, DType from, Dims from_strides, DType to, Dims to_strides,
             Overflow overflow = Overflow::ToInfinity);

  /// Also throws `InputError` if the shapes differ.
  Conversion(const Layout& from, const Layout& to, Overflow overflow = Overflow::ToInfinity);

  /// Each pointer is to the element of index (0, ..., 0). Throws `InputError`, such as "the value
  /// 300 does not fit int8", for a value that an integer or boolean target cannot hold exactly, and
  /// as `Overflow` says. The target is then partly written.
  void run(const void* from, void* to) const;

  /// The copy falls into this many independent parts of equal size, for threads to share.
  std::int64_t parts() const { return axes_[0].size; }
  void run_parts(const void* from, void* to, std::int64_t begin, std::int64_t end) const;

  struct Axis {
    std::int64_t size;
    std::int64_t from;
    std::int64_t to;
  };

  /// Converts the two innermost axes. False if they need the slow way, as a misfit does.
  using Plane = bool (*)(const std::byte* from, std::byte* to, const Axis& rows,
                         const Axis& columns);

 private:
  void choose_plane();
  void run_axis(std::size_t axis, std::int64_t size, const std::byte* from, std::byte* to) const;
  void run_plane(const std::byte* from, std::byte* to, const Axis& rows, const Axis& columns) const;

  static constexpr std::size_t kMaxAxes = 2 * limits::kRank;  // A `tile` splits each axis in two.

  std::array<Axis, kMaxAxes> axes_;
  std::size_t rank_ = 0;
  Plane plane_ = nullptr;  ///< Null where no vector kernel serves.
  DType from_;
  DType to_;
  Overflow overflow_;
};

}  // namespace aneext::backends
