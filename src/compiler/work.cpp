#include "compiler/work.hpp"

#include <algorithm>
#include <string>

#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

double elements_of(const ValuePtr& value) {
  return static_cast<double>(std::max<std::int64_t>(count_of(value), 0));
}

double length_of(const ValuePtr& value, std::size_t from_end) {
  const Shape& shape = shape_of(value);
  return shape.empty()
             ? 1
             : static_cast<double>(shape[shape.size() - std::min(from_end, shape.size())]);
}

double count_products(const Op& op) {
  const std::string& kind = op.kind;
  if (kind == "linear" || kind == "matmul") {
    const bool transposed = kind == "matmul" && op.flag("transpose_x");
    return elements_of(op.results[0]) * length_of(op.input("x"), transposed ? 2 : 1);
  }
  if (kind == "conv" || kind == "conv_transpose") {
    const ValuePtr& weight = op.input("weight");
    return elements_of(kind == "conv_transpose" ? op.input("x") : op.results[0]) *
           elements_of(weight) / std::max(length_of(weight, rank_of(weight)), 1.0);
  }
  if (op.has("query")) {
    return (elements_of(op.input("query")) + elements_of(op.results[0])) *
           length_of(op.input("key"), 2);
  }
  if (kind == "einsum") return elements_of(op.results[0]) * length_of(op.inputs("values")[0], 1);
  double total = 0;
  if (kind == "lstm" || kind == "gru" || kind == "rnn") {
    for (const mil::Argument& argument : op.args) {
      if (argument.name.starts_with("weight")) total += elements_of(argument.values[0]);
    }
    return total * length_of(op.input("x"), 2) * length_of(op.input("x"), 3);
  }
  for (const mil::Block& block : op.blocks) {
    for (const Op& inner : block.ops) total += count_products(inner);
  }
  return total;
}

}  // namespace

std::int64_t multiply_adds(const Op& op) {
  // The cap lets the counts of a million ops be summed without overflow.
  return static_cast<std::int64_t>(std::clamp(count_products(op), 0.0, 0x1p42));
}

std::int64_t stored_bytes(const ValuePtr& value) {
  return ceil_div(checked_mul(count_of(value), bit_width(value->type.dtype)), 8);
}

ValueSet find_activations(const mil::Block& body) {
  ValueSet activations;
  for (const Op& op : body.ops) {
    bool computed = multiply_adds(op) > 0;
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      computed = computed || activations.contains(value.get());
    });
    if (!computed) continue;
    for (const ValuePtr& result : op.results) activations.insert(result.get());
  }
  return activations;
}

}  // namespace aneext::compiler
