#include "mil/op_table.hpp"
#include "mil/rearrange.hpp"
#include "transforms/match.hpp"
#include "transforms/passes.hpp"
#include "transforms/rewriter.hpp"

namespace aneext::transforms {
namespace {

// linear(x, weight) + bias
ValuePtr absorb_bias(Rewriter& rewriter, const Op& op) {
  for (const auto& [product, bias] : operand_orders(op)) {
    const Op* linear = rewriter.sole_producer(product, "linear");
    if (linear == nullptr || product->type != op.results[0]->type || rank_of(bias) == 0 ||
        shape_of(bias).back() != count_of(bias) || count_of(bias) != shape_of(product).back() ||
        (linear->has("bias") &&
         !(linear->known("bias") && is_all_zero(linear->constant("bias")))) ||
        !is_bias(bias)) {
      continue;
    }
    Op fused{linear->kind, linear->args};
    fused.set({"bias", mil::make_value(reshaped(bias->constant, {count_of(bias)}), bias->name)});
    rewriter.set_origin(linear->origin);
    return rewriter.emit(fused.kind, fused.args);
  }
  return nullptr;
}

ValuePtr canonical_form(Rewriter& rewriter, const Op& op) {
  if (op.results.size() != 1 || !op.results[0]->type.is_tensor()) return nullptr;
  const ValuePtr& result = op.results[0];
  // A bias needs only the last dimension.
  if (op.kind == "add" && has_float_result(op)) return absorb_bias(rewriter, op);
  if (!is_static(shape_of(result))) return nullptr;
  if ((op.kind == "cast" || has_trait(op, mil::Trait::Reshapes)) && op.type("x") == result->type) {
    return op.input("x");
  }
  if (op.kind == "reshape_like" && count_of(result) > 0) {
    return rewriter.reshape(op.input("x"), shape_of(result));
  }
  return nullptr;
}

}  // namespace

void canonicalize(mil::Block& block) {
  mil::for_each_block(block, [](mil::Block& each) {
    Rewriter::run(each, canonical_form);
    zero_infinite_mask_factors(each);
  });
}

}  // namespace aneext::transforms
