#include "compiler/wide_indices.hpp"

#include <unordered_map>
#include <unordered_set>

namespace aneext::compiler {

void keep_indices_wide(mil::Block& block) {
  std::unordered_map<const mil::Value*, mil::ValuePtr> before_narrowing;
  for (mil::Op& op : block.ops) {
    for (mil::Block& inner : op.blocks) keep_indices_wide(inner);
    if (op.kind != "cast" || op.type("x").dtype != DType::Int32) continue;
    const DType dtype = op.results[0]->type.dtype;
    if (dtype == DType::Int16 || dtype == DType::UInt16) {
      before_narrowing[op.results[0].get()] = op.input("x");
    }
  }
  if (before_narrowing.empty()) return;

  // Backwards from each lookup, through the arithmetic that wraps negative indices.
  std::unordered_set<const mil::Value*> indices;
  const auto widen = [&](mil::Op& op, const char* name) {
    const auto found = before_narrowing.find(op.input(name).get());
    if (found != before_narrowing.end()) op.set({name, found->second});
    indices.insert(op.input(name).get());
  };
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    if (op->kind.starts_with("gather") || op->kind.starts_with("scatter")) {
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

}  // namespace aneext::compiler
