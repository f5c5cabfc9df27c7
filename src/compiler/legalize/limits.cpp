#include <utility>

#include "compiler/passes.hpp"

namespace aneext::compiler {

void check_limits(mil::Block& block, PassContext& context) {
  const Target& target = context.target;
  for (const Op& op : block.ops) {
    if (op.is_constexpr()) continue;
    const auto check = [&](const ValuePtr& value) {
      const Shape& shape = shape_of(value);
      if (shape.size() < 4 || fits(shape, target.extent)) return;
      Note note{Verdict::Cpu, Rule::Extent,
                cat("it needs the shape ", shape, ", which is past the engine's limits")};
      if (shape.size() > kEngineRank) {
        note.rule = Rule::Rank;
      } else if (shape[1] > kEngineChannels) {
        note.rule = Rule::Channels;
      } else if (fits(shape, target.likely_extent)) {
        note = {Verdict::Uncertain, Rule::Extent,
                cat("only compiler tables say that this chip holds the shape ", shape)};
      }
      context.notes.emplace_back(op.origin.source, std::move(note));
    };
    for (const mil::Argument& argument : op.args) {
      if (argument.name == "weight") continue;
      for (const ValuePtr& value : argument.values) check(value);
    }
    check(op.results[0]);
  }
}

}  // namespace aneext::compiler
