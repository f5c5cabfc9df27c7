#include "backends/cpu/plan/constants.hpp"

#include "core/text.hpp"
#include "mil/walk.hpp"

namespace aneext::backends::cpu {

bool Constants::defer(const mil::Op& op) {
  // Pruned, palettised and quantised at once makes three. Each level multiplies the work.
  constexpr int kMaxNestedForms = 4;
  if (!op.is_constexpr()) return false;
  for (const mil::Argument& argument : op.args) {
    for (const mil::ValuePtr& value : argument.values) {
      if (!is_constant(value)) fail("argument ", quote(argument.name), " must be a constant");
    }
  }
  lazy_.add(op, op.kind == kScaledWeight ? op.input("scale") : nullptr);
  if (lazy_.find(op.results[0])->depth > kMaxNestedForms) {
    fail("a weight can be compressed ", kMaxNestedForms, " times over, and no more");
  }
  return true;
}

const mil::Op* Constants::compressed(const mil::ValuePtr& value) const {
  const auto* found = lazy_.find(value);
  return found != nullptr && found->depth == 1 && found->op->kind != kScaledWeight ? found->op
                                                                                   : nullptr;
}

mil::ConstantPtr Constants::constant(const mil::ValuePtr& value) const {
  transforms::LazyConstants::Memo steps;
  mil::ConstantPtr result = lazy_.evaluate(value, steps);
  if (!result->has_data()) fail(quote(value->name), " is in a weight file that was not read");
  return result;
}

void Constants::release_pages(const mil::ValuePtr& value) const {
  if (value->constant) return value->constant->data.release_pages();
  mil::for_each_operand(*lazy_.find(value)->op,
                        [&](const mil::ValuePtr& operand) { release_pages(operand); });
}

std::shared_ptr<const void> Constants::cached(const std::vector<mil::ValuePtr>& operands,
                                              std::string_view tag, const Make& make) const {
  std::string key = cat(tag, ':');
  for (const mil::ValuePtr& operand : operands) key += operand ? lazy_.identity(operand) : "-";
  return pool_.derive(key, [&] {
    std::shared_ptr<const void> made = make();
    for (const mil::ValuePtr& operand : operands) {
      if (operand) release_pages(operand);
    }
    return made;
  });
}

}  // namespace aneext::backends::cpu
