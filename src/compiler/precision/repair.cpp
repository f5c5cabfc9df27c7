#include "compiler/precision/repair.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>

#include "backends/layout.hpp"
#include "backends/registry.hpp"
#include "compiler/report/numerics.hpp"
#include "compiler/work.hpp"
#include "core/text.hpp"
#include "transforms/specialize.hpp"

namespace aneext::compiler {
namespace {

// The relative L2 error that an output may have.
constexpr double kOutputTolerance = 0.02;
// Each is a compile and an emulated run of the samples.
constexpr int kMaxPruningTrials = 24;

using Reasons = std::map<std::string, std::string>;

/// An op that amplifies errors, as a difference of near numbers does, needs exact operands. So each
/// attempt takes more of the ops before those that stray, or minds smaller errors.
struct Attempt {
  double tolerance;
  int depth;
};
constexpr Attempt kAttempts[] = {{kOutputTolerance, 0},     {kOutputTolerance, 1},
                                 {kOutputTolerance, 2},     {kOutputTolerance / 2, 4},
                                 {kOutputTolerance / 4, 8}, {kOutputTolerance / 16, 32}};

class Repair {
 public:
  Repair(const mil::Calibration& given, std::span<const Sample> samples, Chip chip)
      : given_(given), samples_(samples), chip_(chip) {}

  Reasons run() {
    Reasons moved;
    const Sample* failing = first_failure(moved);
    if (failing == nullptr) return moved;
    // Samples can fail in different places, so an attempt is repeated for the next one.
    for (const Attempt& attempt : kAttempts) {
      for (const Sample* tried = nullptr; failing != nullptr && failing != tried;) {
        tried = failing;
        if (blame(*failing, attempt, moved)) failing = first_failure(moved);
      }
    }
    if (failing != nullptr) {
      for (const Sample& sample : samples_) {
        for (const Op& op : sample.function.body.ops)
          add(moved, op, "on the samples the outputs stray from fp32 unless the CPU runs it");
      }
    }
    prune(moved);
    return moved;
  }

 private:
  mil::Calibration with(const Reasons& moved) const {
    mil::Calibration calibration = given_;
    calibration.cpu_ops.insert(moved.begin(), moved.end());
    return calibration;
  }

  const Sample* first_failure(const Reasons& moved) const {
    const mil::Calibration calibration = with(moved);
    for (const Sample& sample : samples_) {
      Compilation compilation(sample.function, chip_, calibration);
      if (!outputs_hold(compilation, sample.arguments, kOutputTolerance)) return &sample;
    }
    return nullptr;
  }

  bool add(Reasons& moved, const Op& op, std::string reason) {
    if (op.results.empty() || given_.cpu_ops.contains(op.results[0]->name)) return false;
    work_[op.results[0]->name] = multiply_adds(op);
    return moved.emplace(op.results[0]->name, std::move(reason)).second;
  }

  /// False if it finds nothing new.
  bool blame(const Sample& sample, Attempt attempt, Reasons& moved) {
    Compilation compilation(sample.function, chip_, with(moved));
    const mil::Block& body = sample.function.body;
    const UseDef ir(body);
    bool grew = false;
    for (const Divergence& stray : find_strays(compilation, sample.arguments, attempt.tolerance)) {
      const Op& op = body.ops[stray.op];
      grew = add(moved, op, stray.note.message) || grew;
      ValueSet seen;
      std::vector<std::pair<const Op*, int>> pending = {{&op, attempt.depth}};
      for (std::size_t i = 0; i < pending.size(); ++i) {
        const Op* reader = pending[i].first;
        const int depth = pending[i].second;
        if (depth == 0) continue;
        mil::for_each_operand(*reader, [&](const ValuePtr& value) {
          const Op* before = ir.producer(value);
          if (before == nullptr || !seen.insert(value.get()).second) return;
          grew = add(moved, *before, cat(op.describe(), " needs its result in fp32")) || grew;
          pending.emplace_back(before, depth - (has_trait(*before, Trait::MovesData) ? 0 : 1));
        });
      }
    }
    return grew;
  }

  // A value can stray without harm. Ever smaller groups of ops go back, the most work first.
  void prune(Reasons& moved) const {
    std::vector<std::string> names;
    for (const auto& entry : moved) names.push_back(entry.first);
    std::ranges::stable_sort(names, std::greater(),
                             [&](const std::string& name) { return work_.at(name); });
    std::vector<std::span<const std::string>> groups = {names};
    for (std::size_t i = 0; i < groups.size() && i <= kMaxPruningTrials; ++i) {
      const std::span<const std::string> group = groups[i];
      Reasons fewer = moved;
      for (const std::string& name : group) fewer.erase(name);
      if (!fewer.empty() && first_failure(fewer) == nullptr) {
        moved = std::move(fewer);
      } else if (group.size() > 1) {
        groups.push_back(group.first(group.size() / 2));
        groups.push_back(group.subspan(group.size() / 2));
      }
    }
  }

  const mil::Calibration& given_;
  std::span<const Sample> samples_;
  Chip chip_;
  std::map<std::string, std::int64_t> work_;
};

}  // namespace

mil::Function specialize_for(const mil::Function& function, std::map<std::string, Shape> shapes,
                             const NamedInputs& inputs) {
  for (const auto& [name, value] : inputs) shapes[name] = value->type.shape;
  if (shapes.empty()) shapes = transforms::default_shapes(function);
  transforms::ConstantPool pool(backends::evaluate);
  mil::Function shaped = transforms::specialize(function, {std::move(shapes)}, pool);
  transforms::Specialization fixed;
  for (const std::string& name : transforms::shape_inputs(shaped)) {
    if (inputs.contains(name)) fixed.values[name] = inputs.at(name);
  }
  return fixed.values.empty() ? shaped : transforms::specialize(shaped, fixed, pool);
}

std::vector<mil::ConstantPtr> complete_arguments(const mil::Function& function,
                                                 const NamedInputs& given) {
  std::vector<mil::ConstantPtr> arguments;
  for (const mil::Input& input : function.inputs) {
    const mil::Type& type = function.body.params[arguments.size()]->type;
    if (given.contains(input.name)) {
      arguments.push_back(given.at(input.name));
    } else if (input.initial) {
      arguments.push_back(input.initial);
    } else if (type.is_state() && is_static(type.shape)) {
      arguments.push_back(backends::constant_of(
          backends::allocate_view(backends::Layout::dense(type.dtype, type.shape))));
    } else {
      fail<InputError>("input ", quote(input.name), " is missing");
    }
  }
  return arguments;
}

mil::MeasuredRanges measure(const Sample& sample, Chip chip) {
  require_static_shapes(sample.function);
  const Prepared prepared = prepare_to_measure(sample.function, target_for(chip));
  return measure_ranges(sample.function, prepared.body, sample.arguments);
}

void keep_strays_on_cpu(mil::Calibration& calibration, std::span<const Sample> samples, Chip chip) {
  calibration.cpu_ops.merge(Repair(calibration, samples, chip).run());
}

}  // namespace aneext::compiler
