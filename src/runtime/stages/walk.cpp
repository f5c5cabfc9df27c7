#include "runtime/stages/walk.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "backends/registry.hpp"

namespace aneext::runtime {

compiler::Constants walk_stages(compiler::Sample& whole, const transforms::CutOptions& options,
                                const StageVisitor& visit, const std::string& cpu_reason) {
  std::optional<transforms::Stages> cut = transforms::cut_into_stages(whole.function, options);
  if (!cut) return visit(whole, cpu_reason);
  compiler::Constants slots = whole.arguments;
  slots.resize(cut->slots);
  for (transforms::Stage& stage : cut->stages) {
    compiler::Sample part;
    for (const std::size_t slot : stage.inputs) part.arguments.push_back(slots[slot]);
    const std::string& reason = stage.cpu_reason.empty() ? cpu_reason : stage.cpu_reason;
    compiler::Constants results;
    if (stage.is_free()) {
      transforms::ConstantPool pool(backends::evaluate);
      part.function = transforms::specialize(
          stage.function,
          stage.fixed_by([&](std::size_t slot) { return slots[slot]->type.shape; },
                         [&](std::size_t slot) { return slots[slot]; }),
          pool);
      results = walk_stages(part, {options.for_engine && reason.empty(), options.allow_cpu}, visit,
                            reason);
    } else {
      part.function = std::move(stage.function);
      results = visit(part, reason);
    }
    for (std::size_t i = 0; i < stage.inputs.size(); ++i)
      slots[stage.inputs[i]] = part.arguments[i];
    for (std::size_t i = 0; i < stage.outputs.size(); ++i) slots[stage.outputs[i]] = results[i];
  }
  std::copy_n(slots.begin(), whole.arguments.size(), whole.arguments.begin());
  compiler::Constants outputs;
  for (const std::size_t slot : cut->results) outputs.push_back(slots[slot]);
  return outputs;
}

}  // namespace aneext::runtime
