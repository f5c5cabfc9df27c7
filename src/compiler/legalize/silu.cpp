#include <algorithm>
#include <cstddef>
#include <unordered_map>

#include "compiler/passes.hpp"

namespace aneext::compiler {
namespace {

bool only_moves(const Op& op) {
  return op.kind == "cast" || op.kind == "transpose" || has_trait(op, Trait::Reshapes);
}

// The values whose product is `value`, with the partial products, wherever they have been moved.
Values factors_of(const UseDef& ir, const ValuePtr& value) {
  constexpr std::size_t kMaxFactors = 32;
  Values factors = {value};
  for (std::size_t i = 0; i < factors.size() && factors.size() < kMaxFactors; ++i) {
    const Op* op = ir.producer(factors[i]);
    if (op == nullptr) continue;
    if (op->kind == "mul" || op->kind == "real_div" || only_moves(*op))
      factors.push_back(op->input("x"));
    if (op->kind == "mul") factors.push_back(op->input("y"));
  }
  std::erase_if(factors, [](const ValuePtr& factor) { return factor->constant != nullptr; });
  return factors;
}

// Apple's compiler may merge two ops that compute the same. True where `budget` runs out.
bool may_be_merged(const UseDef& ir, const ValuePtr& a, const ValuePtr& b, int& budget) {
  if (a == b) return true;
  if (a->type != b->type) return false;
  if (a->constant && b->constant) {
    return a->constant == b->constant || (a->constant->strings == b->constant->strings &&
                                          a->constant->data.text() == b->constant->data.text());
  }
  const Op* first = ir.producer(a);
  const Op* second = ir.producer(b);
  if (first == nullptr || second == nullptr || first == second || first->kind != second->kind)
    return false;
  const auto agrees = [&](const mil::Argument& argument) {
    return second->has(argument.name) &&
           std::ranges::equal(argument.values, second->inputs(argument.name),
                              [&](const ValuePtr& x, const ValuePtr& y) {
                                return may_be_merged(ir, x, y, budget);
                              });
  };
  return --budget < 0 || std::ranges::all_of(first->args, agrees);
}

}  // namespace

ValueSet find_silu_gates(const mil::Block& block) {
  ValueSet gates;
  if (std::ranges::find(block.ops, "sigmoid", &Op::kind) == block.ops.end()) return gates;
  const UseDef ir(block);
  const auto is_same = [&](const ValuePtr& a, const ValuePtr& b) {
    int budget = 256;
    return may_be_merged(ir, a, b, budget);
  };
  for (const Op& op : block.ops) {
    if (op.kind != "mul") continue;
    const Values factors = factors_of(ir, op.results[0]);
    for (const ValuePtr& factor : factors) {
      const Op* sigmoid = ir.producer(factor, "sigmoid");
      if (sigmoid != nullptr &&
          std::ranges::find_first_of(factors, factors_of(ir, sigmoid->input("x")), is_same) !=
              factors.end()) {
        gates.insert(factor.get());
      }
    }
  }
  return gates;
}

void respell_silu_gates(mil::Block& block, PassContext& context) {
  const ValueSet gates = find_silu_gates(block);
  if (gates.empty()) return;
  // Only products read the new form. It is 0 below -8, which a logarithm or a divisor would mind.
  std::unordered_map<ValuePtr, ValuePtr> respelled;
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) -> ValuePtr {
    if (gates.contains(op.results[0].get())) {
      context.note(op, Rule::FusedSilu,
                   "it becomes (1 + tanh(x/2)) / 2, lest its product with x be compiled as silu");
      const ValuePtr tanh = rewriter.apply("tanh", rewriter.scale(op.input("x"), 0.5));
      respelled[op.results[0]] = rewriter.scale(rewriter.apply("add", tanh, 1), 0.5);
      return nullptr;
    }
    const auto is_gate = [&](const char* name) { return respelled.contains(op.input(name)); };
    const bool takes_x = op.kind == "mul" || op.kind == "real_div" || only_moves(op);
    const bool in_x = takes_x && is_gate("x");
    const bool in_y = op.kind == "mul" && is_gate("y");
    if (!in_x && !in_y) return nullptr;
    Op reader{op.kind, op.args};
    if (in_x) reader.set({"x", respelled.at(op.input("x"))});
    if (in_y) reader.set({"y", respelled.at(op.input("y"))});
    ValuePtr result = rewriter.emit(reader.kind, reader.args);
    if (!only_moves(op)) return result;
    respelled[op.results[0]] = result;
    return nullptr;
  });
}

}  // namespace aneext::compiler
