#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/layout.hpp"
#include "core/limits.hpp"
#include "core/shape.hpp"

namespace aneext::backends {

/// What becomes of a finite value that is too large for a narrower float type.
enum class Overflow : std::uint8_t { ToInfinity, Raise };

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

  /// Converts `count` elements, the given bytes apart.
  using Row = void (*)(const std::byte* from, std::int64_t from_step, std::byte* to,
                       std::int64_t to_step, std::int64_t count, Overflow overflow);

 private:
  struct Axis {
    std::int64_t size;
    std::int64_t from;
    std::int64_t to;
  };

  void run_axis(std::size_t axis, const std::byte* from, std::byte* to) const;

  std::array<Axis, limits::kRank> axes_;
  std::size_t rank_ = 0;
  Row row_ = nullptr;
  Overflow overflow_;
};

}  // namespace aneext::backends
