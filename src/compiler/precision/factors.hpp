#pragma once

#include <cstddef>
#include <utility>

#include "compiler/ir.hpp"
#include "mil/emitter.hpp"

// One view of `matmul`, `linear`, `einsum` and `conv`, for the passes that scale their operands.
namespace aneext::compiler {

inline Values factors_of_product(const Op& product) {
  if (product.has("values")) return product.inputs("values");
  return {product.input("x"), product.input(product.has("y") ? "y" : "weight")};
}

/// The axis along which factor `side` is summed. Not for `conv`, which has several.
inline std::size_t summed_axis(const Op& product, std::size_t side) {
  const std::size_t last = rank_of(factors_of_product(product)[side]) - 1;
  if (product.kind == "einsum") return side == 0 ? last : last - 2;
  if (product.kind == "linear" || last == 0) return last;
  const bool is_last = side == 0 ? !product.flag("transpose_x") : product.flag("transpose_y");
  return is_last ? last : last - 1;
}

inline ValuePtr multiply_without_bias(mil::Emitter& emitter, Op product, const Values& factors) {
  if (product.kind == "einsum") {
    product.set({"values", factors});
  } else {
    product.set({"x", factors[0]});
    product.set({product.has("y") ? "y" : "weight", factors[1]});
  }
  product.erase("bias");
  return emitter.emit(product.kind, std::move(product.args));
}

/// `sums` plus `factor` times the bias of `product`, if it has one.
inline ValuePtr add_bias_of(mil::Emitter& emitter, const Op& product, const ValuePtr& sums,
                            double factor) {
  if (!product.has("bias")) return sums;
  const ValuePtr bias =
      emitter.scale(emitter.cast(product.input("bias"), sums->type.dtype), factor);
  return emitter.add(sums, product.kind == "conv" ? emitter.along(bias, 1, rank_of(sums)) : bias);
}

}  // namespace aneext::compiler
