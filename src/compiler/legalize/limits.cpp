#include <utility>

#include "compiler/passes.hpp"

namespace aneext::compiler {

std::optional<Note> judge_shape(const Shape& shape, const Target& target) {
  if (fits(shape, target.extent)) return std::nullopt;
  if (fits(shape, target.likely_extent)) {
    return Note{Verdict::Uncertain, Rule::Extent,
                cat("only compiler tables say that this chip holds the shape ", shape)};
  }
  const Rule rule = shape.size() > kEngineRank                        ? Rule::Rank
                    : shape.size() >= 4 && shape[1] > kEngineChannels ? Rule::Channels
                                                                      : Rule::Extent;
  return Note{Verdict::Cpu, rule,
              cat("it needs the shape ", shape, ", which is past the engine's limits")};
}

void check_limits(mil::Block& block, PassContext& context) {
  for (const Op& op : block.ops) {
    if (op.is_constexpr()) continue;
    const auto check = [&](const ValuePtr& value) {
      if (rank_of(value) < 4) return;
      if (auto note = judge_shape(shape_of(value), context.target))
        context.notes.emplace_back(op.origin.source, std::move(*note));
    };
    for (const mil::Argument& argument : op.args) {
      if (argument.name == "weight") continue;
      for (const ValuePtr& value : argument.values) check(value);
    }
    check(op.results[0]);
  }
}

}  // namespace aneext::compiler
