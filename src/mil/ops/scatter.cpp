#include "mil/ops/scatter.hpp"

#include "core/shape.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::mil {

bool is_replacing_scatter(const Op& op) {
  return op.kind.starts_with("scatter") && op.text("mode") == "update" &&
         op.type("indices").dtype == DType::Int32 && is_static(op.shape("indices")) &&
         element_count(op.shape("data")) > 0 && element_count(op.shape("updates")) > 0;
}

// ios17 added `validate_indices`, and with it made negative indices invalid.
ScatterRule scatter_rule(const Op& op) {
  const bool wraps = !op.has("validate_indices");
  if (op.kind == "scatter_nd") {
    return {.depth = static_cast<std::size_t>(op.shape("indices").back()),
            .has_tuples = true,
            .wraps = wraps};
  }
  return {.axis = axis_of(op, "data"), .along_axis = op.kind != "scatter", .wraps = wraps};
}

const ValuePtr& updated_operand(const Op& op) { return op.input(op.has("x") ? "x" : "data"); }

const ValuePtr& update_operand(const Op& op) {
  return op.input(op.has("update") ? "update" : "updates");
}

}  // namespace aneext::mil
