#pragma once

#include "backends/cpu/kernel.hpp"

// The ops that do most of a network's arithmetic. The loops themselves are behind linalg/.
namespace aneext::backends::cpu {

void plan_linear(OpContext& context);
void plan_matmul(OpContext& context);
void plan_einsum(OpContext& context);
void plan_conv(OpContext& context);
void plan_conv_transpose(OpContext& context);
void plan_pool(OpContext& context);
void plan_attention(OpContext& context);
void plan_recurrent(OpContext& context);

inline void add_layer_kernels(KernelTable& table) {
  table["linear"] = plan_linear;
  table["matmul"] = plan_matmul;
  table["einsum"] = plan_einsum;
  table["conv"] = plan_conv;
  table["conv_transpose"] = plan_conv_transpose;
  table["avg_pool"] = table["max_pool"] = table["l2_pool"] = plan_pool;
  table["scaled_dot_product_attention"] = plan_attention;
  table["lstm"] = table["gru"] = table["rnn"] = plan_recurrent;
}

}  // namespace aneext::backends::cpu
