#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/ir.hpp"

namespace aneext::compiler {

/// `size` elements that lie `stride` apart.
struct Run {
  std::int64_t size;
  std::int64_t stride;
};
using Runs = std::vector<Run>;

/// A tensor as reshapes and transposes of another, which have not been carried out.
struct StridedValue {
  explicit StridedValue(const ValuePtr& value);

  ValuePtr base;
  Shape shape;
  /// The nested loops that visit the elements of `base` in the view's row-major order, outermost
  /// first. None has size 1, and no two neighbours could be one.
  Runs runs;

  bool is_contiguous() const { return runs.size() <= 1; }
  StridedValue reshaped(Shape to) const;

  /// The runs of each axis, or none if an axis ends in the middle of a run.
  std::optional<std::vector<Runs>> runs_by_axis() const;
  /// None in the same case.
  std::optional<StridedValue> transposed(const Axes& perm) const;
};

/// `runs`, cut wherever an axis of a dense tensor of `shape` ends, if that leaves whole parts.
Runs cut_at_axes(const Runs& runs, const Shape& shape);

}  // namespace aneext::compiler
