#include "backends/cpu/fusion/rewriter.hpp"

#include <iterator>

#include "core/dtype.hpp"
#include "mil/builder.hpp"
#include "mil/walk.hpp"

namespace aneext::backends::cpu {

void Rewriter::apply(mil::Block& block, Rule rule) {
  Rewriter graph;
  const auto count = [&](const mil::ValuePtr& value) {
    if (!value->constant) ++graph.reads_[value.get()];
  };
  for (const mil::Op& op : block.ops) mil::for_each_operand(op, count);
  for (const mil::ValuePtr& value : block.results) count(value);

  bool changed = false;
  for (mil::Op& op : block.ops) {
    graph.origin_ = op.origin;
    changed = rule(graph, op) || changed;
    graph.keep(std::move(op));
  }
  changed = changed || graph.ops_.size() != block.ops.size();
  block.ops.assign(std::make_move_iterator(graph.ops_.begin()),
                   std::make_move_iterator(graph.ops_.end()));
  if (changed) mil::remove_dead_ops(block);
}

void Rewriter::keep(mil::Op op) {
  mil::Op& kept = ops_.emplace_back(std::move(op));
  for (const mil::ValuePtr& value : kept.results) producers_[value.get()] = &kept;
}

const mil::Op* Rewriter::producer(const mil::ValuePtr& value, std::string_view kind) const {
  const auto found = producers_.find(value.get());
  if (found == producers_.end() || (!kind.empty() && found->second->kind != kind)) return nullptr;
  return found->second;
}

const mil::Op* Rewriter::sole_producer(const mil::ValuePtr& value, std::string_view kind) const {
  const auto found = reads_.find(value.get());
  return found != reads_.end() && found->second == 1 ? producer(value, kind) : nullptr;
}

mil::ValuePtr Rewriter::insert(std::string kind, std::vector<mil::Argument> args, mil::Type type) {
  mil::ValuePtr result = mil::make_value(std::move(type));
  reads_[result.get()] = 1;
  keep({.kind = std::move(kind), .args = std::move(args), .results = {result}, .origin = origin_});
  return result;
}

mil::ValuePtr Rewriter::reshape(const mil::ValuePtr& value, const Shape& shape) {
  if (value->type.shape == shape) return value;
  return insert("reshape", {{"x", value}, {"shape", mil::ints_value(shape)}},
                {value->type.dtype, shape});
}

mil::Op Rewriter::extract(const mil::ValuePtr& value) {
  // What stays behind has no results, and so is dead.
  return std::exchange(*producers_.extract(value.get()).mapped(), {});
}

bool become(mil::Op& op, std::string_view kind, std::vector<mil::Argument> args) {
  op.kind = kind;
  op.args = std::move(args);
  return true;
}

std::optional<double> scalar_of(const mil::ValuePtr& value) {
  const mil::Constant* const constant = value->constant.get();
  if (constant == nullptr || !constant->type.is_tensor() || !constant->strings.empty() ||
      !constant->has_data() || constant->count() != 1) {
    return std::nullopt;
  }
  return constant->number();
}

std::vector<std::pair<mil::ValuePtr, mil::ValuePtr>> operand_orders(const mil::Op& op) {
  return {{op.input("x"), op.input("y")}, {op.input("y"), op.input("x")}};
}

bool has_float_result(const mil::Op& op) {
  return op.results.size() == 1 && op.results[0]->type.is_tensor() &&
         is_float(op.results[0]->type.dtype);
}

}  // namespace aneext::backends::cpu
