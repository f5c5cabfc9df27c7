#pragma once

#include "backends/cpu/kernel.hpp"

// The kernels that map, move or reduce the elements of tensors, and those of control flow.
namespace aneext::backends::cpu {

void add_elementwise_kernels(KernelTable& table);
void add_view_kernels(KernelTable& table);
void add_slice_kernels(KernelTable& table);
void add_joining_kernels(KernelTable& table);
void add_reduction_kernels(KernelTable& table);
void add_normalization_kernels(KernelTable& table);
void add_state_kernels(KernelTable& table);
void add_control_flow_kernels(KernelTable& table);
void add_list_kernels(KernelTable& table);

}  // namespace aneext::backends::cpu
