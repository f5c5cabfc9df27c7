#include "mil/composite.hpp"

#include <algorithm>
#include <utility>

#include "mil/op_table.hpp"
#include "mil/walk.hpp"

namespace aneext::mil {
namespace {

struct BlockEmitter final : Emitter {
  ValuePtr emit(std::string kind, std::vector<Argument> args) override {
    return builder.add(std::move(kind), std::move(args));
  }

  Builder builder;
};

void expand_in(Block& block) {
  if (std::none_of(block.ops.begin(), block.ops.end(), is_composite)) return;
  for (Op& op : std::exchange(block.ops, {})) {
    if (!is_composite(op)) {
      block.ops.push_back(std::move(op));
      continue;
    }
    BlockEmitter emitter;
    emitter.builder.set_origin(op.origin);
    const ValuePtr result = expand(emitter, op);
    for (Op& part : emitter.builder.take()) {
      if (part.results[0] == result) part.results = op.results;
      block.ops.push_back(std::move(part));
    }
  }
}

}  // namespace

bool is_composite(const Op& op) {
  const OpSchema* schema = find_op(op.kind);
  return schema != nullptr && schema->expand != nullptr;
}

ValuePtr expand(Emitter& emitter, const Op& op) {
  return emitter.cast(find_op(op.kind)->expand(emitter, op), op.results[0]->type.dtype);
}

void expand_composites(Block& block) { for_each_block(block, expand_in); }

}  // namespace aneext::mil
