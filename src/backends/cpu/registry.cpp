#include "backends/cpu/registry.hpp"

#include "backends/cpu/emulation/emulation.hpp"
#include "backends/cpu/layers/layers.hpp"
#include "backends/cpu/ops/families.hpp"
#include "backends/cpu/tensor/families.hpp"

namespace aneext::backends::cpu {
namespace {

KernelTable all_kernels() {
  KernelTable table;
  add_layer_kernels(table);
  add_general_kernels(table);
  add_elementwise_kernels(table);
  add_view_kernels(table);
  add_slice_kernels(table);
  add_joining_kernels(table);
  add_reduction_kernels(table);
  add_normalization_kernels(table);
  add_state_kernels(table);
  add_control_flow_kernels(table);
  add_list_kernels(table);
  return table;
}

KernelTable all_emulation_kernels() {
  KernelTable table;
  add_effect_kernels(table);
  add_partial_sum_kernels(table);
  return table;
}

Kernel kernel_in(const KernelTable& table, std::string_view kind) {
  const auto found = table.find(kind);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace

Kernel find_kernel(std::string_view kind) {
  // Never destroyed: another thread can still be planning while the process exits.
  static const KernelTable* const table = new KernelTable(all_kernels());
  return kernel_in(*table, kind);
}

Kernel find_emulation_kernel(std::string_view kind) {
  static const KernelTable* const table = new KernelTable(all_emulation_kernels());
  return kernel_in(*table, kind);
}

}  // namespace aneext::backends::cpu
