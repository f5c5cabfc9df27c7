#include "mil/unrounded.hpp"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>
#include <vector>

#include "mil/emitter.hpp"
#include "mil/op_table.hpp"
#include "mil/walk.hpp"

namespace aneext::mil {
namespace {

constexpr std::string_view kUnroundedName = "aneext_unrounded";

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
    const auto spell = [&](std::size_t place, const Op& reader, const ValuePtr& value) {
      if (!matters(reader, *value->constant)) return value;
      ValuePtr& result = spelled[value];
      if (!result) {
        result = make_value(value->type, std::string(kUnroundedName));
        casts.emplace_back(place,
                           cast_op(make_value(value->constant->unrounded, value->name), result));
      }
      return result;
    };
    for (std::size_t i = 0; i < block.ops.size(); ++i) {
      Op& op = block.ops[i];
      replace_rounded(op, [&](const ValuePtr& value) { return spell(i, op, value); });
    }
    // The function's own results go to ports, which round.
    for (ValuePtr& result : block.results) {
      if (&block != &body && is_rounded(result)) result = spell(block.ops.size(), {}, result);
    }
    if (casts.empty()) return;
    std::vector<Op> readers = std::exchange(block.ops, {});
    auto cast = casts.begin();
    for (std::size_t i = 0; i <= readers.size(); ++i) {
      for (; cast != casts.end() && cast->first == i; ++cast)
        block.ops.push_back(std::move(cast->second));
      if (i < readers.size()) block.ops.push_back(std::move(readers[i]));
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

bool spells_out_rounding(const Op& op) {
  return op.kind == "cast" && (op.results[0]->name.starts_with(kUnroundedName) ||
                               op.input("x")->name.starts_with(kUnroundedName));
}

void spell_out_rounding(Block& block) {
  spell_out_where(block, [](const Op&, const Constant&) { return true; });
}

void spell_out_severe_rounding(Block& block) { spell_out_where(block, is_severely_rounded); }

}  // namespace aneext::mil
