#include "backends/cpu/registry.hpp"

#include "backends/cpu/layers/layers.hpp"

namespace aneext::backends::cpu {
namespace {

KernelTable all_kernels() {
  KernelTable table;
  add_layer_kernels(table);
  return table;
}

}  // namespace

Kernel find_kernel(std::string_view kind) {
  // Never destroyed: another thread can still be planning while the process exits.
  static const KernelTable* const table = new KernelTable(all_kernels());
  const auto found = table->find(kind);
  return found == table->end() ? nullptr : found->second;
}

}  // namespace aneext::backends::cpu
