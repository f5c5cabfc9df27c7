#include <utility>

#include "compiler/rewrite/kinds.hpp"
#include "compiler/segment/passes.hpp"

namespace aneext::compiler {

void check_limits(Code& code, const Target& target) {
  for (const Node& node : code.nodes) {
    if (node.op.is_constexpr()) continue;
    const auto check = [&](const ValuePtr& value) {
      const Shape& shape = shape_of(value);
      if (shape.size() < 4 || fits(shape, target.extent)) return;
      Note note{Verdict::Cpu, 24,
                cat("it needs the shape ", shape, ", which is past the engine's limits")};
      if (shape.size() > kEngineRank) {
        note.rule = 23;
      } else if (shape[1] > kEngineChannels) {
        note.rule = 25;
      } else if (fits(shape, target.likely_extent)) {
        note = {Verdict::Uncertain, 24,
                cat("only compiler tables say that this chip holds the shape ", shape)};
      }
      code.notes.emplace_back(node.source, std::move(note));
    };
    for (const mil::Argument& argument : node.op.args) {
      if (argument.name == "weight") continue;
      for (const ValuePtr& value : argument.values) check(value);
    }
    check(node.op.results[0]);
  }
}

}  // namespace aneext::compiler
