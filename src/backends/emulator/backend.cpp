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

/// Runs `kernels` in turn, and then rounds the op's fp16 results, which a run holds as fp32.
template <cpu::Kernel... kernels>
void rounded(OpContext& context) {
  (kernels(context), ...);
  for (const mil::ValuePtr& value : context.planner().allocated_results()) {
    const std::int64_t count = element_count(value->type.shape);
    if (value->type.dtype != DType::Float16 || count == 0) continue;
    context.emit([count, slot = context.planner().locate(value).slot,
                  round = cpu::convert_kernels().round_to_half](const Frame& frame) {
      round(frame.at(slot), count);
    });
  }
}

void plan_as_cpu(OpContext& context) { cpu::kernel_table().at(context.op().kind)(context); }

cpu::KernelTable kernels_of(Chip chip) {
  cpu::KernelTable table = cpu::kernel_table();
  for (auto& entry : table) entry.second = rounded<plan_as_cpu>;
  table[kEngineEffect] = rounded<plan_effect>;
  // Winograd's transform rounds otherwise, and spreads an infinity over a tile.
  table["conv"] = rounded<cpu::plan_conv_as_sums>;
  if (chip == Chip::M1) {
    table["conv"] = rounded<cpu::plan_conv_as_sums, saturate_partial_sums>;
    table["linear"] = table["matmul"] = rounded<plan_as_cpu, saturate_partial_sums>;
  }
  return table;
}

class EmulatorBackend final : public Backend {
 public:
  explicit EmulatorBackend(Chip chip) : chip_(chip), kernels_(kernels_of(chip)) {}

  BackendInfo describe() const override {
    return {{Device::Cpu, true, false, cat("emulates the ", chip_name(chip_), " engine"), ""},
            chip_};
  }

  Loaded load(mil::Function function, const LoadOptions& options) const override {
    mil::expand_composites(function.body);
    if (options.emulate_refusals) reproduce_engine_failures(function, chip_);
    const auto passes = [&](mil::Block& body) {
      apply_engine_numerics(body, chip_);
      cpu::mark_state_updates(body);
    };
    return cpu::load(std::move(function), options, passes, kernels_);
  }

 private:
  Chip chip_;
  cpu::KernelTable kernels_;
};

}  // namespace

const Backend& backend(Chip chip) {
  static const auto* const all = [] {
    auto* made = new std::deque<EmulatorBackend>;
    for (int i = 0; i <= static_cast<int>(kNewestChip); ++i)
      made->emplace_back(static_cast<Chip>(i));
    return made;
  }();
  return all->at(static_cast<std::size_t>(chip));
}

}  // namespace aneext::backends::emulator
