#include "backends/cpu/ops/families.hpp"

namespace aneext::backends::cpu {

void add_general_kernels(KernelTable& table) {
  for (const auto add : {add_generator_kernels, add_grid_sampling_kernels, add_indexing_kernels,
                         add_quantization_kernels, add_random_kernels, add_rearranging_kernels,
                         add_resizing_kernels, add_scan_kernels, add_suppression_kernels}) {
    add(table);
  }
}

}  // namespace aneext::backends::cpu
