#include "compiler/prepare.hpp"

#include <algorithm>
#include <utility>

#include "compiler/precision/scales.hpp"
#include "transforms/passes.hpp"

namespace aneext::compiler {
namespace {

// These would overflow as they were spelled, so the report says what became of them.
void note_raised_ops(const mil::Block& written, const mil::Block& body, PassContext& context) {
  for (const Op& op : body.ops) {
    const std::string& was = written.ops[op.origin.source].kind;
    if (op.kind == "layer_norm" && was != op.kind) {
      context.note(op, Rule::NormOverflow, "a hand-built norm becomes the native one");
    } else if (op.kind == "softmax" && (was == "real_div" || was == "mul")) {
      context.note(op, Rule::ExpOverflow,
                   "a hand-built softmax becomes the native one, which cannot overflow");
    } else if (op.kind == "reduce_log_sum_exp" && was == "log") {
      context.note(op, Rule::ExpOverflow,
                   "the maximum is subtracted before exp, which overflows above 11.09");
    }
  }
}

// The passes before this one make the same values for all shapes, so those are what is measured.
std::size_t count_passes_before_scaling() {
  const std::span<const Pass> passes = function_passes();
  return static_cast<std::size_t>(std::ranges::find(passes, &hoist_scales, &Pass::run) -
                                  passes.begin());
}

Prepared start_preparing(const mil::Function& function, PassContext& context) {
  Prepared prepared{function.body};
  mil::Block& body = prepared.body;
  for (std::size_t i = 0; i < body.ops.size(); ++i) body.ops[i].origin.source = i;

  unfold_states(prepared);
  transforms::dump_ir("unfold_states", body);
  run_passes(function_passes().first(count_passes_before_scaling()), body, context);
  return prepared;
}

}  // namespace

Prepared prepare_to_measure(const mil::Function& function, const Target& target) {
  PassContext context{.target = target, .will_rescale = true};
  Prepared prepared = start_preparing(function, context);
  static constexpr Pass kPasses[] = {{"hoist_scales", hoist_scales_of_scores},
                                     {"fold_affine", fold_affine}};
  run_passes(kPasses, prepared.body, context);
  prepared.folded_into = std::move(context.folded_into);
  prepared.notes = std::move(context.notes);
  return prepared;
}

Prepared prepare(const mil::Function& function, const Target& target,
                 const mil::MeasuredRanges& ranges) {
  PassContext context{target};
  Prepared prepared =
      ranges.empty() ? start_preparing(function, context) : prepare_to_measure(function, target);
  mil::Block& body = prepared.body;
  if (!ranges.empty()) {
    context.notes = std::move(prepared.notes);
    const KnownRanges known = look_up_ranges(function, body, ranges);
    prepared.planned = rescale(body, known.values, context);
    prepared.is_measured = known.uses_all;
    transforms::dump_ir("rescale", body);
  }
  for (const Pass& pass : function_passes().subspan(count_passes_before_scaling())) {
    const bool scales_in_each_run = pass.run == hoist_scales || pass.run == lift_softmax_weights;
    if (ranges.empty() || !scales_in_each_run) run_passes({&pass, 1}, body, context);
  }
  note_raised_ops(function.body, body, context);
  prepared.fitted = std::move(context.fitted);
  prepared.notes = std::move(context.notes);

  // With an op to each result, no tensor is two outputs, or an output and an input.
  for (std::size_t i = 0; i < body.results.size(); ++i) {
    ValuePtr& result = body.results[i];
    Op copy{"identity", {{"x", result}}, {mil::make_value(result->type, result->name)}};
    copy.origin.label = i < function.outputs.size()
                            ? function.outputs[i]
                            : function.inputs[prepared.states[i - function.outputs.size()]].name;
    result = copy.results[0];
    body.ops.push_back(std::move(copy));
  }
  return prepared;
}

}  // namespace aneext::compiler
