#pragma once

#include "backends/cpu/kernel.hpp"

// The kernels that are neither layers nor in tensor/.
namespace aneext::backends::cpu {

void add_generator_kernels(KernelTable& table);
void add_grid_sampling_kernels(KernelTable& table);
void add_indexing_kernels(KernelTable& table);
void add_quantization_kernels(KernelTable& table);
void add_random_kernels(KernelTable& table);
void add_rearranging_kernels(KernelTable& table);
void add_resizing_kernels(KernelTable& table);
void add_scan_kernels(KernelTable& table);
void add_suppression_kernels(KernelTable& table);

}  // namespace aneext::backends::cpu
