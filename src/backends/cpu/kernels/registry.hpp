#pragma once

#include "backends/cpu/kernel.hpp"

// The table of kernels, and what each folder here adds to it.
namespace aneext::backends::cpu {

/// The kernel of each kind of op that the CPU can run.
const KernelTable& kernel_table();

// control/
void add_control_flow_kernels(KernelTable& table);
void add_list_kernels(KernelTable& table);
void add_state_kernels(KernelTable& table);

// convolution/
void plan_conv(OpContext& context);
void plan_conv_transpose(OpContext& context);
void plan_pool(OpContext& context);

// elementwise/
void add_elementwise_kernels(KernelTable& table);
void add_generator_kernels(KernelTable& table);
void add_quantization_kernels(KernelTable& table);
void add_random_kernels(KernelTable& table);

// image/
void add_grid_sampling_kernels(KernelTable& table);
void add_resizing_kernels(KernelTable& table);
void plan_suppression(OpContext& context);

// matmul/
void plan_attention(OpContext& context);
void plan_einsum(OpContext& context);
void plan_linear(OpContext& context);
void plan_matmul(OpContext& context);
void plan_recurrent(OpContext& context);

// movement/
void add_indexing_kernels(KernelTable& table);
void add_joining_kernels(KernelTable& table);
void add_rearranging_kernels(KernelTable& table);
void add_slice_kernels(KernelTable& table);
void add_view_kernels(KernelTable& table);

// reduction/
void add_normalization_kernels(KernelTable& table);
void add_reduction_kernels(KernelTable& table);
void add_scan_kernels(KernelTable& table);

}  // namespace aneext::backends::cpu
