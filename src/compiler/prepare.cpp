#include "compiler/prepare.hpp"

#include <utility>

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

}  // namespace

Prepared prepare(const mil::Function& function, const Target& target) {
  Prepared prepared{function.body};
  mil::Block& body = prepared.body;
  for (std::size_t i = 0; i < body.ops.size(); ++i) body.ops[i].origin.source = i;

  unfold_states(prepared);
  transforms::dump_ir("unfold_states", body);
  PassContext context{target};
  run_passes(function_passes(), body, context);
  note_raised_ops(function.body, body, context);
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
