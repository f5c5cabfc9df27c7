#include <vector>

#include "compiler/prepare/prepare.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

ValuePtr filled(const Shape& shape, double value) {
  const std::vector<double> values(static_cast<std::size_t>(element_count(shape)), value);
  return mil::make_value(mil::make_constant(DType::Float16, shape, values));
}

// The mask depends on the position alone, so the CPU makes it ahead of the engine's one segment.
ValuePtr update_under_mask(Editor& editor, const Op& op) {
  constexpr std::int64_t kLargestMask = 1 << 20;
  if (op.kind != "slice_update" || (op.known("begin") != nullptr && op.known("end") != nullptr)) {
    return nullptr;
  }
  const ValuePtr& x = op.input("x");
  const ValuePtr& update = op.input("update");
  const std::size_t rank = rank_of(x);
  if (!is_float(x->type.dtype) || rank_of(update) != rank || count_of(x) == 0 ||
      (op.has("stride") && (!op.known("stride") || op.integers("stride") != Shape(rank, 1)))) {
    return nullptr;
  }
  Shape mask_shape(rank, 1);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (shape_of(update)[axis] == shape_of(x)[axis]) continue;
    if (shape_of(update)[axis] != 1) return nullptr;
    mask_shape[axis] = shape_of(x)[axis];
  }
  if (element_count(mask_shape) > kLargestMask) return nullptr;

  Op mark = op;
  mark.set({"x", filled(mask_shape, 0)});
  mark.set({"update", filled(Shape(rank, 1), 1)});
  editor.note(22, "the position is known only at run time, so the CPU makes a mask of it");
  return editor.select(editor.cast(editor.emit(mark.kind, mark.args), DType::Bool), update, x);
}

}  // namespace

void mask_updates(Code& code) { Editor::sweep(code, update_under_mask); }

}  // namespace aneext::compiler
