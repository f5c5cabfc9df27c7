#include "mil/op_table.hpp"
#include "mil/walk.hpp"
#include "transforms/specialize.hpp"
#include "transforms/use_def.hpp"

namespace aneext::transforms {

bool may_narrow_indices(const mil::Block& block) {
  bool found = false;
  mil::for_each_op(block, [&](const Op& op) {
    if (op.results.size() != 1) return;
    const DType dtype = op.results[0]->type.dtype;
    found = found || dtype == DType::Int16 || dtype == DType::UInt16;
  });
  return found;
}

void keep_indices_wide(mil::Block& block) {
  const UseDef ir(block);
  // Backwards from each lookup, through the arithmetic that wraps negative indices.
  ValueSet indices;
  const auto widen = [&](mil::Op& op, const char* name) {
    const DType dtype = op.type(name).dtype;
    const Op* cast = ir.producer(op.input(name), "cast");
    if (cast != nullptr && cast->type("x").dtype == DType::Int32 &&
        (dtype == DType::Int16 || dtype == DType::UInt16)) {
      op.set({name, cast->input("x")});
    }
    indices.insert(op.input(name).get());
  };
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    if (has_trait(*op, mil::Trait::Indexed)) {
      widen(*op, "indices");
    } else if (op->results.size() != 1 || !indices.contains(op->results[0].get())) {
      continue;
    } else if (op->kind == "cast" && op->results[0]->type.dtype == DType::Int32) {
      widen(*op, "x");
    } else if (op->kind == "select" || op->kind == "add") {
      for (const mil::Argument& operand : op->args) indices.insert(operand.values[0].get());
    }
  }
}

}  // namespace aneext::transforms
