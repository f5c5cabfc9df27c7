#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/kernels/matmul/weights.hpp"
#include "backends/cpu/microkernels/gemm.hpp"

namespace aneext::backends::cpu {

/// An axis along which a product repeats, with each operand's stride.
struct BatchAxis {
  std::int64_t size = 1;
  std::int64_t left = 0;
  std::int64_t right = 0;  ///< In matrices, if the operand is `weights`.
  std::int64_t result = 0;
  std::int64_t bias = 0;
};

/// Where each operand of product `index` starts. The last axis counts fastest.
inline BatchAxis batch_offsets(const std::vector<BatchAxis>& batch, std::int64_t index) {
  BatchAxis at;
  for (auto axis = batch.rbegin(); axis != batch.rend() && index > 0; ++axis) {
    const std::int64_t i = index % axis->size;
    index /= axis->size;
    at.left += i * axis->left;
    at.right += i * axis->right;
    at.result += i * axis->result;
    at.bias += i * axis->bias;
  }
  return at;
}

/// What an op says of a left operand that is in `Levels`.
struct LevelSlots {
  explicit LevelSlots(OpContext& context);

  Levels at(const Frame& frame) const {
    return {middle, zero ? *frame.at(zero) : 0, scale ? *frame.at(scale) : 1};
  }

  float middle = 0;
  Slot zero;
  Slot scale;
};

/// A batch of matrix products, with slots in place of addresses.
struct Product {
  Gemm gemm = {};  ///< Its sizes, strides and activation.
  std::vector<BatchAxis> batch = {};
  Slot left = {};
  std::vector<std::int64_t> run_offsets = {};
  std::optional<Weights> weights = {};
  Slot right = {};  ///< Without `weights`, the matrix.
  Slot result = {};
  Slot bias = {};
  Slot residual = {};
};

void emit_product(OpContext& context, Product product);

/// What fusion has attached to an op.
Activation fused_activation(const mil::Op& op, std::string_view name = "activation");
Summation summation_of(const mil::Op& op);

}  // namespace aneext::backends::cpu
