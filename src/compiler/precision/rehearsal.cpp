#include "compiler/precision/rehearsal.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <set>

#include "compiler/precision/homogeneity.hpp"
#include "compiler/precision/judge.hpp"
#include "compiler/prepare.hpp"

namespace aneext::compiler {
namespace {

constexpr double kMostVariations = 64;
// From here, scores are rounded by half a unit, which changes a weight by half.
constexpr double kLargestScore = 1024;

// Masks, counts and ids are whole numbers, and mean nothing once changed.
bool has_fractions(const mil::Constant& constant) {
  return std::ranges::any_of(constant.floats(), [](float x) { return x != std::floor(x); });
}

// At a step any error is gross, and the CPU has such steps too.
bool has_step(const Op& op) {
  return op.kind == "floor" || op.kind == "ceil" || op.kind == "round" || op.kind == "sign" ||
         op.kind == "mod" || op.kind == "floor_div" || op.kind == "thresholded_relu" ||
         !std::ranges::all_of(op.results, is_float_tensor);
}

std::vector<std::size_t> with_ancestors(const mil::Block& body, const std::set<std::size_t>& ops) {
  std::vector<std::size_t> found;
  ValueSet needed;
  for (std::size_t i = body.ops.size(); i-- > 0;) {
    const Op& op = body.ops[i];
    const auto is_needed = [&](const ValuePtr& value) { return needed.contains(value.get()); };
    if (!ops.contains(i) && std::ranges::none_of(op.results, is_needed)) continue;
    found.push_back(i);
    mil::for_each_operand(op, [&](const ValuePtr& value) { needed.insert(value.get()); });
  }
  return found;
}

/// The sources of those of `softmaxes` whose highest score is too large in some row.
std::set<std::size_t> find_large_scores(const mil::Function& function, const mil::Block& body,
                                        const std::vector<const Op*>& softmaxes,
                                        const Constants& arguments) {
  std::vector<std::size_t> sources;
  const mil::Block probe = observed(body, [&](mil::Emitter& e, const ValuePtr& value) {
    const auto op = std::ranges::find(softmaxes, value, [](const Op* s) { return s->results[0]; });
    if (op == softmaxes.end()) return ValuePtr{};
    sources.push_back((*op)->origin.source);
    const ValuePtr highest = e.reduce("reduce_max", (*op)->input("x"), axes_of(**op));
    return e.reduce("reduce_max", e.apply("abs", highest), first_axes(rank_of(value)));
  });
  const Constants peaks = run_body(function, probe, arguments);
  std::set<std::size_t> large;
  for (std::size_t i = 0; i < peaks.size(); ++i) {
    if (peaks[i]->number() > kLargestScore) large.insert(sources[i]);
  }
  return large;
}

}  // namespace

Rehearsal plan_rehearsal(const mil::Function& function, const Target& target,
                         const Constants& arguments) {
  const auto count = static_cast<std::size_t>(std::min(affordable_runs(function), kMostVariations));
  if (count == 0 || draws_random_numbers(function)) return {};
  const Prepared prepared = prepare_to_measure(function, target);
  const mil::Block& body = prepared.body;
  std::vector<std::size_t> varied;
  ValueSet varying;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (function.inputs[i].initial || !is_float_tensor(function.body.params[i]) ||
        !has_fractions(*arguments[i])) {
      continue;
    }
    varied.push_back(i);
    varying.insert(body.params[i].get());
  }

  bool amplifies = false;
  std::vector<const Op*> softmaxes;
  const ValueSet masks = find_masks(body);
  const auto varies = [&](const ValuePtr& value) {
    return value && varying.contains(value.get()) && !masks.contains(value.get());
  };
  for (const Op& op : body.ops) {
    bool follows = false;
    mil::for_each_operand(op, [&](const ValuePtr& value) { follows = follows || varies(value); });
    if (!follows) continue;
    if (has_step(op)) return {};
    for (const ValuePtr& result : op.results) varying.insert(result.get());
    amplifies = amplifies || takes_exponent(op) || varies(steep_operand(op)) ||
                homogeneity_of(op).law == Law::Norm;
    if (op.kind == "softmax" && count_of(op.results[0]) > 0) softmaxes.push_back(&op);
  }
  if (!amplifies) return {};

  Rehearsal rehearsal{
      std::vector(count, arguments),
      with_ancestors(function.body, find_large_scores(function, body, softmaxes, arguments))};
  std::minstd_rand random(count);
  for (const std::size_t i : varied) {
    const std::vector<float> given = arguments[i]->floats();
    const float peak = std::abs(std::ranges::max(given, {}, [](float x) { return std::abs(x); }));
    for (Constants& variation : rehearsal.variations) {
      std::vector<float> numbers = given;
      // Within the peak, since a model may be made for pixels or probabilities up to 1.
      for (float& x : numbers) {
        const float changed = x * (0.5F + static_cast<float>(random()) * 0x1p-31F);
        if (std::abs(changed) <= peak) x = changed;
      }
      variation[i] =
          mil::make_constant(arguments[i]->type.dtype, arguments[i]->type.shape, numbers);
    }
  }
  return rehearsal;
}

}  // namespace aneext::compiler
