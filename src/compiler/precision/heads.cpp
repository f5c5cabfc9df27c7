#include "compiler/precision/heads.hpp"

#include <algorithm>
#include <cmath>

#include "compiler/precision/factors.hpp"
#include "compiler/precision/homogeneity.hpp"
#include "compiler/precision/judge.hpp"
#include "compiler/precision/measure.hpp"
#include "compiler/work.hpp"
#include "transforms/ranges.hpp"

namespace aneext::compiler {
namespace {

/// The op that makes `value`, but for views, casts and a bias.
const Op* head_of(const transforms::UseDef& ir, const ValuePtr& value) {
  const Op* op = ir.producer(value);
  while (op != nullptr && op->has("x") &&
         (has_trait(*op, Trait::MovesData) || op->kind == "cast" || op->kind == "add")) {
    if (op->kind == "add" && !op->known("x") && !op->known("y")) break;
    op = ir.producer(op->input(op->kind == "add" && op->known("x") ? "y" : "x"));
  }
  return op;
}

// An eighth of what a sum of many terms comes to when their signs are random; 0 for any other op.
double usual_sum(const mil::Function& function, const Op& sum, const Constants& arguments) {
  const bool is_product = homogeneity_of(sum).law == Law::Product;
  if (!is_product && sum.kind != "reduce_sum" && sum.kind != "reduce_mean") return 0;
  const Values operands = is_product ? factors_of_product(sum) : Values{sum.input("x")};
  const double terms = is_product
                           ? terms_summed(sum)
                           : static_cast<double>(count_along(shape_of(operands[0]), axes_of(sum)));
  if (terms < kManyElements) return 0;

  double size = std::sqrt(terms) / (sum.kind == "reduce_mean" ? 8 * terms : 8);
  for (const ValuePtr& operand : operands) {
    if (operand->constant) size *= magnitudes_of(*operand->constant).typical;
  }
  const mil::Block probe = observed(function.body, [&](mil::Emitter& e, const ValuePtr& value) {
    const auto uses = std::ranges::count(operands, value);
    if (uses == 0) return ValuePtr{};
    const ValuePtr mean =
        e.reduce("reduce_mean", e.apply("abs", value), first_axes(rank_of(value)));
    return uses == 1 ? mean : e.mul(mean, mean);
  });
  for (const mil::ConstantPtr& mean : run_body(function, probe, arguments)) size *= mean->number();
  return std::isfinite(size) ? size : 0;
}

}  // namespace

double usual_size(const mil::Function& function, std::size_t output, double largest,
                  const Constants& arguments) {
  const transforms::UseDef ir(function.body);
  const ValuePtr& result = function.body.results[output];
  const Op* head = head_of(ir, result);
  // 5% of this is 0.001 for the least probabilities, and 0.01 from 0.05 up.
  if (head != nullptr && head->kind == "sigmoid") return std::clamp(4 * largest, 0.02, 0.2);
  const bool is_squashed = head != nullptr && head->kind == "tanh";
  if (is_squashed) head = head_of(ir, head->input("x"));
  if (head == nullptr || count_of(result) >= kManyElements) return 0;
  const double size = usual_sum(function, *head, arguments);
  return is_squashed ? std::min(size, 0.2) : size;
}

std::vector<bool> find_outputs_of_telling_size(const mil::Function& function) {
  const transforms::UseDef ir(function.body);
  // Bounding a product would take a pass over its weights, and seldom give its sign.
  transforms::Ranges ranges([&](const ValuePtr& value) {
    const Op* op = ir.producer(value);
    return op != nullptr && multiply_adds(*op) > 0 ? nullptr : op;
  });
  std::vector<bool> telling;
  for (const ValuePtr& result : function.body.results) {
    const Op* head = head_of(ir, result);
    telling.push_back(is_float_tensor(result) && (head == nullptr || head->kind != "sigmoid") &&
                      (count_of(result) >= kManyElements || ranges.of(result).low >= 0));
  }
  return telling;
}

bool outputs_show_errors(const mil::Function& function) {
  const transforms::UseDef ir(function.body);
  return std::ranges::all_of(function.body.results, [&](const ValuePtr& result) {
    const Op* head = head_of(ir, result);
    const bool flattens = head != nullptr && (head->kind == "softmax" || head->kind == "sigmoid");
    return is_float_tensor(result) && count_of(result) >= kManyElements && !flattens;
  });
}

}  // namespace aneext::compiler
