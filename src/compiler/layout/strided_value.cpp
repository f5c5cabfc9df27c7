#include "compiler/layout/strided_value.hpp"

#include <utility>

namespace aneext::compiler {

StridedValue::StridedValue(const ValuePtr& value) : base(value), shape(shape_of(value)) {
  if (count_of(value) > 1) runs.push_back({count_of(value), 1});
}

StridedValue StridedValue::reshaped(Shape to) const {
  StridedValue result = *this;
  result.shape = std::move(to);
  return result;
}

std::optional<std::vector<Runs>> StridedValue::runs_by_axis() const {
  std::vector<Runs> axes(shape.size());
  Runs left(runs.rbegin(), runs.rend());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (std::int64_t needed = shape[axis]; needed > 1; needed /= axes[axis].back().size) {
      Run& run = left.back();
      if (needed % run.size == 0) {
        axes[axis].push_back(run);
        left.pop_back();
      } else if (run.size % needed == 0) {
        run.size /= needed;
        axes[axis].push_back({needed, run.stride * run.size});
      } else {
        return std::nullopt;
      }
    }
  }
  return axes;
}

std::optional<StridedValue> StridedValue::transposed(const Axes& perm) const {
  const auto axes = runs_by_axis();
  if (!axes) return std::nullopt;
  StridedValue result = *this;
  result.runs.clear();
  for (std::size_t to = 0; to < perm.size(); ++to) {
    const std::size_t from = normalize_axis(perm[to], shape.size());
    result.shape[to] = shape[from];
    for (const Run& run : (*axes)[from]) {
      if (!result.runs.empty() && result.runs.back().stride == run.size * run.stride) {
        result.runs.back() = {result.runs.back().size * run.size, run.stride};
      } else {
        result.runs.push_back(run);
      }
    }
  }
  return result;
}

Runs cut_at_axes(const Runs& runs, const Shape& shape) {
  const Shape strides = dense_strides(shape);
  Runs parts;
  for (Run run : runs) {
    for (const std::int64_t stride : strides) {
      const std::int64_t reach = run.size * run.stride;
      if (stride <= run.stride || stride >= reach || stride % run.stride != 0 ||
          reach % stride != 0)
        continue;
      parts.push_back({reach / stride, stride});
      run.size = stride / run.stride;
    }
    parts.push_back(run);
  }
  return parts;
}

}  // namespace aneext::compiler
