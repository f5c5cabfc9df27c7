#include "transforms/use_def.hpp"

#include "core/dtype.hpp"
#include "mil/walk.hpp"

namespace aneext::transforms {

UseDef::UseDef(const mil::Block& block) {
  count_uses(block);
  mil::for_each_op(block, [&](const Op& op) {
    for (const ValuePtr& result : op.results) values_[result.get()].producer = &op;
  });
}

void UseDef::count_uses(const mil::Block& block) {
  // With room for what a pass emits.
  values_.reserve(block.ops.size() * 5 / 4 + block.params.size());
  const auto count = [&](const ValuePtr& value) {
    if (!value->constant) ++values_[value.get()].uses;
  };
  for (const Op& op : block.ops) mil::for_each_operand(op, count);
  for (const ValuePtr& result : block.results) count(result);
}

const Op* UseDef::producer(const ValuePtr& value, std::string_view kind) const {
  const Entry* entry = values_.find(value.get());
  const Op* op = entry == nullptr ? nullptr : entry->producer;
  return op != nullptr && (kind.empty() || op->kind == kind) ? op : nullptr;
}

const Op* UseDef::sole_producer(const ValuePtr& value, std::string_view kind) const {
  const Op* op = producer(value, kind);
  return op != nullptr && values_.find(value.get())->uses <= 1 ? op : nullptr;
}

ValuePtr UseDef::uncast(ValuePtr value) const {
  // The bound keeps a pass linear.
  for (int step = 0; step < 4 && is_float(value->type.dtype); ++step) {
    const Op* cast = producer(value, "cast");
    if (cast == nullptr || !is_float(cast->type("x").dtype)) break;
    value = cast->input("x");
  }
  return value;
}

const Op* UseDef::source(const ValuePtr& value, std::string_view kind) const {
  return producer(uncast(value), kind);
}

const Op* UseDef::sole_source(const ValuePtr& value, std::string_view kind) const {
  const ValuePtr first = uncast(value);
  for (ValuePtr step = value; step != first; step = producer(step)->input("x")) {
    if (sole_producer(step) == nullptr) return nullptr;
  }
  return sole_producer(first, kind);
}

}  // namespace aneext::transforms
