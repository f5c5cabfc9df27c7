#include "backends/cpu/kernels/registry.hpp"

namespace aneext::backends::cpu {
namespace {

KernelTable all_kernels() {
  KernelTable table = {{"linear", plan_linear},
                       {"matmul", plan_matmul},
                       {"einsum", plan_einsum},
                       {"conv", plan_conv},
                       {"conv_transpose", plan_conv_transpose},
                       {"non_maximum_suppression", plan_suppression},
                       {"scaled_dot_product_attention", plan_attention}};
  table["avg_pool"] = table["max_pool"] = table["l2_pool"] = plan_pool;
  table["lstm"] = table["gru"] = table["rnn"] = plan_recurrent;
  for (const auto add :
       {add_control_flow_kernels, add_elementwise_kernels, add_generator_kernels,
        add_grid_sampling_kernels, add_indexing_kernels, add_joining_kernels, add_list_kernels,
        add_normalization_kernels, add_quantization_kernels, add_random_kernels,
        add_rearranging_kernels, add_reduction_kernels, add_resizing_kernels, add_scan_kernels,
        add_slice_kernels, add_state_kernels, add_view_kernels}) {
    add(table);
  }
  return table;
}

}  // namespace

const KernelTable& kernel_table() {
  // Never destroyed: another thread can still be planning while the process exits.
  static const KernelTable* const table = new KernelTable(all_kernels());
  return *table;
}

}  // namespace aneext::backends::cpu
