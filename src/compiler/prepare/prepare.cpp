#include "compiler/prepare/prepare.hpp"

#include <utility>

namespace aneext::compiler {

Prepared prepare(const mil::Function& function, const Target& target) {
  Prepared prepared{{function.body.params, {}, function.body.results}};
  Code& code = prepared.code;
  for (const Op& op : function.body.ops) code.nodes.push_back({op, code.nodes.size()});

  unfold_states(prepared);
  simplify(code);
  mask_updates(code);
  bound_masks(code);
  rescale_norms(code);
  hoist_scales(code);
  tile_long_axes(code, target);

  // With an op to each result, no tensor is two outputs, or an output and an input.
  for (std::size_t i = 0; i < code.results.size(); ++i) {
    ValuePtr& result = code.results[i];
    Op copy{"identity", {{"x", result}}, {mil::make_value(result->type, result->name)}};
    copy.origin.label = i < function.outputs.size()
                            ? function.outputs[i]
                            : function.inputs[prepared.states[i - function.outputs.size()]].name;
    result = copy.results[0];
    code.nodes.push_back({std::move(copy)});
  }
  return prepared;
}

}  // namespace aneext::compiler
