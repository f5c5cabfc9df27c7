#include "mil/unrounded.hpp"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "mil/emitter.hpp"
#include "mil/op_table.hpp"
#include "mil/walk.hpp"

namespace aneext::mil {
namespace {

bool is_rounded(const ValuePtr& value) { return value->constant && value->constant->unrounded; }

bool argument_decides_shape(const Op& op, const Argument& argument) {
  const OpSchema* schema = find_op(op.kind);
  if (schema == nullptr) return false;
  const auto parameter = std::ranges::find(schema->parameters, argument.name, &Parameter::name);
  return has_trait(op, Trait::ValuesDecideShape) ||
         (parameter != schema->parameters.end() && parameter->role == Role::Size);
}

bool is_severely_rounded(const Op& reader, const Constant& constant) {
  if (!has_trait(reader, Trait::Elementwise) || constant.count() != 1) return false;
  const double exact = constant.unrounded->number();
  // That is a mask, which works the same.
  if (constant.number() == -HUGE_VAL) return false;
  return std::abs(constant.number() - exact) > std::abs(exact) / 64;
}

void spell_out_where(Block& body, const std::function<bool(const Op&, const Constant&)>& matters) {
  for_each_block(body, [&](Block& block) {
    std::vector<std::pair<std::size_t, Op>> casts;  // Each with the index of its first reader.
    Substitution spelled;
    for (std::size_t i = 0; i < block.ops.size(); ++i) {
      Op& op = block.ops[i];
      replace_rounded(op, [&](const ValuePtr& value) {
        if (!matters(op, *value->constant)) return value;
        ValuePtr& result = spelled[value];
        if (!result) {
          result = make_value(value->type);
          casts.emplace_back(i,
                             cast_op(make_value(value->constant->unrounded, value->name), result));
        }
        return result;
      });
    }
    if (casts.empty()) return;
    std::vector<Op> readers = std::exchange(block.ops, {});
    auto cast = casts.begin();
    for (std::size_t i = 0; i < readers.size(); ++i) {
      for (; cast != casts.end() && cast->first == i; ++cast)
        block.ops.push_back(std::move(cast->second));
      block.ops.push_back(std::move(readers[i]));
    }
  });
}

}  // namespace

void replace_rounded(Op& op, const std::function<ValuePtr(const ValuePtr&)>& replace) {
  for (Argument& argument : op.args) {
    for (ValuePtr& value : argument.values) {
      if (is_rounded(value) && !op.is_constexpr() && !argument_decides_shape(op, argument))
        value = replace(value);
    }
  }
}

void spell_out_rounding(Block& block) {
  spell_out_where(block, [](const Op&, const Constant&) { return true; });
}

void spell_out_severe_rounding(Block& block) { spell_out_where(block, is_severely_rounded); }

}  // namespace aneext::mil
