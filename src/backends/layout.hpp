#pragma once

#include <cstddef>

#include "aneext/dtype.hpp"

namespace aneext::backends {

/// Where the elements of a tensor of a static shape lie in memory.
struct Layout {
  DType dtype = DType::Float32;
  Shape shape = {};
  Shape strides = {};    ///< In bytes.
  std::size_t size = 0;  ///< The bytes that a buffer must have, padding included.

  static Layout dense(DType dtype, Shape shape);

  /// Rows padded to 64 bytes: what the engine is reported to use. A loaded segment has the last
  /// word.
  static Layout padded_rows(DType dtype, Shape shape);

  /// The bytes from the first element to the end of the last, for strides that are not negative.
  std::size_t extent() const;

  bool is_dense() const;
  bool operator==(const Layout&) const = default;
};

}  // namespace aneext::backends
