#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/shape.hpp"
#include "mil/builder.hpp"
#include "mil/ir.hpp"

namespace aneext::mil {

inline const Shape& shape_of(const ValuePtr& value) { return value->type.shape; }
inline std::size_t rank_of(const ValuePtr& value) { return value->type.rank(); }
inline std::int64_t count_of(const ValuePtr& value) { return element_count(value->type.shape); }

/// The value of a numeric constant of one element.
std::optional<double> scalar_of(const ValuePtr& value);

/// `named_axes`, as an argument takes them.
Axes axes_of(const Op& op);

/// The `cast` that defines `to`.
Op cast_op(const ValuePtr& from, const ValuePtr& to);

/// The vocabulary in which rewrites are written. A helper that would change nothing adds no op.
class Emitter {
 public:
  Emitter() = default;
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;
  virtual ~Emitter() = default;

  /// Adds an op that has one result.
  virtual ValuePtr emit(std::string kind, std::vector<Argument> args) = 0;

  /// A constant that can meet `like` in an elementwise op.
  virtual ValuePtr scalar(const ValuePtr& like, double value) const;

  ValuePtr apply(std::string kind, const ValuePtr& x);
  ValuePtr apply(std::string kind, const ValuePtr& x, const ValuePtr& y);
  ValuePtr apply(std::string kind, const ValuePtr& x, double y);
  ValuePtr apply(std::string kind, double x, const ValuePtr& y);
  ValuePtr add(const ValuePtr& x, const ValuePtr& y) { return apply("add", x, y); }
  ValuePtr sub(const ValuePtr& x, const ValuePtr& y) { return apply("sub", x, y); }
  ValuePtr mul(const ValuePtr& x, const ValuePtr& y) { return apply("mul", x, y); }
  ValuePtr scale(const ValuePtr& x, double factor);
  ValuePtr clip(const ValuePtr& x, double low, double high);
  ValuePtr select(const ValuePtr& condition, const ValuePtr& a, const ValuePtr& b);
  ValuePtr cast(const ValuePtr& x, DType dtype);
  ValuePtr matmul(const ValuePtr& x, const ValuePtr& y, bool transpose_x = false,
                  bool transpose_y = false);

  /// Keeps the reduced axes.
  ValuePtr reduce(std::string kind, const ValuePtr& x, const Axes& axes);

  ValuePtr reshape(const ValuePtr& x, const Shape& shape);
  ValuePtr transpose(const ValuePtr& x, const Axes& perm);
  ValuePtr swap_axes(const ValuePtr& x, std::size_t first, std::size_t second);
  ValuePtr slice(const ValuePtr& x, const Shape& begin, const Shape& size);
  ValuePtr slice(const ValuePtr& x, std::size_t axis, std::int64_t begin, std::int64_t size);
  /// Every `step`th element from `begin` on, `count` times.
  ValuePtr sample(const ValuePtr& x, std::size_t axis, std::int64_t begin, std::int64_t count,
                  std::int64_t step);
  /// Pads with zeros; a negative amount crops.
  ValuePtr pad(const ValuePtr& x, std::size_t axis, std::int64_t before, std::int64_t after);
  ValuePtr reverse(const ValuePtr& x, std::size_t axis);
  ValuePtr broadcast(const ValuePtr& x, const Shape& shape);
  ValuePtr concat(const Values& values, std::size_t axis);

  /// A vector, or a scalar, shaped to run along `axis` of a tensor of rank `rank`.
  ValuePtr along(const ValuePtr& vector, std::size_t axis, std::size_t rank);
};

}  // namespace aneext::mil
