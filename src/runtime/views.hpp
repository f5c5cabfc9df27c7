#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>

#include "aneext/tensor.hpp"
#include "backends/backend.hpp"
#include "core/shape.hpp"

// Zeroing and copying the memory of tensors.
namespace aneext::runtime {

/// A caller's array, borrowed, in the machine's byte order.
struct ArrayRef {
  const void* data = nullptr;
  DType dtype = DType::Float32;
  Dims shape = {};
  Dims strides = {};  ///< In bytes, of any sign.
};

ArrayRef array_of(const backends::View& view);

Tensor tensor_of(backends::View view);

/// Zeroes the elements, and nothing between them.
void zero_view(const backends::View& view);

/// Converts `from` into `to`, of the same shape. A value that does not fit is an `InputError` that
/// starts with `role` and `name`, as in `input "x"`.
void write_view(const ArrayRef& from, const backends::View& to, const char* role,
                const std::string& name);

/// As `write_view` for an input, into the first corner of a larger tensor. The rest becomes zeros.
void write_padded(const ArrayRef& from, const backends::View& to, const std::string& name);

/// Whether `inner` has the rank of `outer`, and no longer axis.
bool fits_inside(Dims inner, Dims outer);

/// A new dense tensor of `dtype`, written as by `write_view`.
backends::View dense_copy(const ArrayRef& from, DType dtype, const char* role,
                          const std::string& name);

/// A dense copy of the present content.
mil::ConstantPtr copied(const backends::View& view);

/// The highest and the lowest element of a tensor; either may be 0 if it has none on that side.
struct Extremes {
  float high = 0;  ///< NaN or infinite if an element is NaN.
  float low = 0;

  bool is_zero() const { return high == 0 && low == 0; }
  bool overflows() const { return !(high < HUGE_VALF) || std::isnan(low); }
  bool has_minus_infinity() const { return low == -HUGE_VALF; }
  bool is_finite() const { return !overflows() && !has_minus_infinity(); }
  /// Of those that are finite.
  float peak() const {
    return std::max({overflows() ? 0 : high, has_minus_infinity() || overflows() ? 0 : -low, 0.0F});
  }
};

/// It allocates nothing, and may stop reading once the peak is `enough`.
Extremes extremes_of(const backends::View& view, float enough = HUGE_VALF);
/// The same, of its first corner, which has this shape.
Extremes extremes_in_corner(const backends::View& view, const Shape& corner, float enough);

/// Of the finite elements of a float tensor, estimated from up to a thousand.
float mean_magnitude(const backends::View& view);

/// Whether the ranges of addresses that the two span have a byte in common.
bool ranges_overlap(const ArrayRef& a, const ArrayRef& b);

/// A step that converts one view into another, naming `what` if a value does not fit. In a mask,
/// one that is too low saturates instead.
std::unique_ptr<backends::Binding> bind_copy(backends::View from, backends::View to,
                                             std::string what, bool is_mask = false);

}  // namespace aneext::runtime
