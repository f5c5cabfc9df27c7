#include "backends/emulator/backend.hpp"

#include <deque>
#include <utility>

#include "backends/cpu/backend.hpp"
#include "backends/cpu/kernels/control/states.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/microkernels/convert.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "backends/emulator/kernels.hpp"
#include "backends/emulator/passes.hpp"
#include "core/text.hpp"
#include "mil/composite.hpp"

namespace aneext::backends::emulator {
namespace {

/// Runs `kernel`, and then rounds the op's fp16 results, which a run holds as fp32 (R65).
template <cpu::Kernel kernel>
void rounded(OpContext& context) {
  kernel(context);
  for (const mil::ValuePtr& value : context.planner().allocated_results()) {
    const std::int64_t count = element_count(value->type.shape);
    if (value->type.dtype != DType::Float16 || count == 0) continue;
    context.emit([count, slot = context.planner().locate(value).slot,
                  round = cpu::convert_kernels().round_to_half](const Frame& frame) {
      round(frame.at(slot), count);
    });
  }
}

void plan_unrounded(OpContext& context) {
  const mil::Op& op = context.op();
  (op.has(kInEights) ? plan_blockwise : cpu::kernel_table().at(op.kind))(context);
}

cpu::KernelTable emulator_kernels() {
  cpu::KernelTable table = cpu::kernel_table();
  for (auto& entry : table) entry.second = rounded<plan_unrounded>;
  table[kEngineEffect] = rounded<plan_effect>;
  return table;
}

class EmulatorBackend final : public Backend {
 public:
  EmulatorBackend(Chip chip, Products products) : chip_(chip), products_(products) {}

  BackendInfo describe() const override {
    return {{Device::Cpu, true, false,
             cat("emulates the ", chip_name(chip_), " engine", chip_caveat(chip_)), ""},
            chip_};
  }

  Loaded load(mil::Function function, const LoadOptions& options) const override {
    mil::expand_composites(function.body);
    if (options.emulate_refusals) reproduce_engine_failures(function, chip_);
    const auto passes = [&](mil::Block& body) {
      apply_engine_numerics(body, chip_, products_);
      cpu::mark_state_updates(body);
    };
    static const auto* const kernels = new cpu::KernelTable(emulator_kernels());
    return cpu::load(std::move(function), options, passes, *kernels);
  }

 private:
  Chip chip_;
  Products products_;
};

}  // namespace

const Backend& backend(Chip chip, Products products) {
  static const auto* const all = [] {
    auto* made = new std::deque<EmulatorBackend>;
    for (int i = 0; i <= static_cast<int>(kNewestChip); ++i) {
      for (const Products each : {Products::Exact, Products::Quick})
        made->emplace_back(static_cast<Chip>(i), each);
    }
    return made;
  }();
  return all->at(2 * static_cast<std::size_t>(chip) + static_cast<std::size_t>(products));
}

}  // namespace aneext::backends::emulator
