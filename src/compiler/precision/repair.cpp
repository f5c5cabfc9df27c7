#include "compiler/precision/repair.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <utility>

#include "backends/layout.hpp"
#include "backends/registry.hpp"
#include "compiler/precision/emulation.hpp"
#include "compiler/precision/judge.hpp"
#include "compiler/precision/rehearsal.hpp"
#include "compiler/precision/tables.hpp"
#include "compiler/report/numerics.hpp"
#include "compiler/work.hpp"
#include "core/text.hpp"
#include "transforms/specialize.hpp"

namespace aneext::compiler {
namespace {

// What an output may be off by on an input that nobody gave.
constexpr double kVariationTolerance = 0.03;
// Each is a compile and an emulated run of the samples.
constexpr int kMaxPruningTrials = 24;

using Reasons = std::map<std::string, std::string>;

/// An op that amplifies errors, as a difference of near numbers does, needs exact operands. So each
/// attempt takes more of the ops before those that stray, or minds smaller errors.
struct Attempt {
  double tolerance;
  int depth;
};
constexpr Attempt kAttempts[] = {{0.02, 0}, {0.02, 1},  {0.02, 2},
                                 {0.01, 4}, {0.005, 8}, {0.00125, 32}};

/// Arguments for a function, and all that it gives for them in fp32: outputs, and then what goes
/// into states.
struct Case {
  const mil::Function* function;
  Constants arguments;
  Constants expected;
  double tolerance;
};

/// The samples, each followed by its variations.
class Trials {
 public:
  Trials(std::span<const Sample> samples, Chip chip, bool rehearses) : chip_(chip) {
    for (const Sample& sample : samples) {
      add_cases(sample, rehearses
                            ? plan_rehearsal(sample.function, target_for(chip), sample.arguments)
                            : Rehearsal{});
    }
  }

  Trials(const Sample& sample, Chip chip, const Rehearsal& rehearsal) : chip_(chip) {
    add_cases(sample, rehearsal);
  }

  /// Null if the outputs hold in every case.
  const Case* first_failure(const mil::Calibration& calibration) const {
    for (auto first = cases_.begin(); first != cases_.end();) {
      Compilation compilation(*first->function, chip_, {.calibration = calibration});
      const auto last = std::find_if(first, cases_.end(), [&](const Case& other) {
        return other.function != first->function;
      });
      if (std::ranges::count(compilation.clusters(), Device::Ane, &Cluster::device) > 0) {
        const Emulation emulation(compilation);
        const auto failure = std::find_if_not(
            first, last, [&](const Case& one) { return holds(compilation, emulation, one); });
        if (failure != last) return &*failure;
      }
      first = last;
    }
    return nullptr;
  }

  /// The error of each case, which is infinite where it strays or tells nothing.
  std::vector<double> errors(const mil::Calibration& calibration) const {
    std::vector<double> found;
    std::optional<Compilation> compilation;
    std::optional<Emulation> emulation;
    for (const Case& one : cases_) {
      if (!compilation || &compilation->source() != one.function) {
        emulation.reset();
        compilation.emplace(*one.function, chip_, CompilationOptions{.calibration = calibration});
        if (!compilation->clusters().empty()) emulation.emplace(*compilation);
      }
      found.push_back(emulation ? error_of(*emulation, one) : 0);
    }
    return found;
  }

  std::vector<const Op*> near_ties;

 private:
  void add_cases(const Sample& sample, const Rehearsal& rehearsal) {
    for (const std::size_t index : rehearsal.near_ties)
      near_ties.push_back(&sample.function.body.ops[index]);
    Prepared unfolded{sample.function.body};
    unfold_states(unfolded);
    const Runner exact(function_of(sample.function, std::move(unfolded.body)));
    const auto add = [&](const Constants& arguments, double allowed) {
      Constants overwritten = arguments;
      cases_.push_back({&sample.function, arguments, exact.run(overwritten), allowed});
    };
    const double tolerance = tolerance_for(sample.function);
    add(sample.arguments, tolerance);
    for (const Constants& variation : rehearsal.variations) {
      add(variation, std::max(tolerance, kVariationTolerance));
      // It has left the inputs that the model is made for.
      if (!std::ranges::all_of(cases_.back().expected, is_finite)) cases_.pop_back();
    }
  }

  static bool is_finite(const mil::ConstantPtr& constant) {
    return std::ranges::all_of(constant->floats(), [](float x) { return std::isfinite(x); });
  }

  static double error_of(const Emulation& emulation, const Case& one) {
    if (!emulation.inputs_fit(one.arguments) || draws_random_numbers(*one.function))
      return HUGE_VAL;
    try {
      const Judgement judgement = judge(*one.function, one.arguments, one.expected,
                                        emulation.run(one.arguments), one.tolerance);
      return judgement.stray || judgement.choices_differ ? HUGE_VAL : judgement.error;
    } catch (const InputError&) {
      return HUGE_VAL;
    }
  }

  static bool holds(Compilation& compilation, const Emulation& emulation, const Case& one) {
    if (!emulation.inputs_fit(one.arguments)) return false;
    // Two runs of a random op differ, and a near tie may fall either way. Then each op is judged.
    if (!draws_random_numbers(*one.function)) {
      try {
        const Judgement judgement = judge(*one.function, one.arguments, one.expected,
                                          emulation.run(one.arguments), one.tolerance);
        if (judgement.stray) return false;
        if (!judgement.choices_differ) return true;
      } catch (const InputError&) {
        return false;  // The engine's values made an index invalid.
      }
    }
    return find_strays(compilation, one.arguments, one.tolerance).empty();
  }

  Chip chip_;
  std::vector<Case> cases_;
};

class Repair {
 public:
  Repair(mil::Calibration given, std::span<const Sample> samples, Chip chip, bool rehearses)
      : given_(std::move(given)),
        samples_(samples),
        chip_(chip),
        trials_(samples, chip, rehearses) {}

  mil::Calibration run() {
    Reasons ties;
    for (const Op* op : trials_.near_ties)
      add(ties, *op,
          "it leads to a softmax of scores so large that fp16 cannot tell near ones apart");
    given_.cpu_ops.insert(ties.begin(), ties.end());
    const TrialErrors errors = [&](const mil::Calibration& tried) { return trials_.errors(tried); };
    given_.least_tabled = choose_tables(given_, samples_, chip_, errors);
    // Tables are chosen only if all outputs hold.
    return given_.least_tabled > 0 ? given_ : with(mend());
  }

 private:
  Reasons mend() {
    Reasons moved;
    const Case* failing = first_failure(moved);
    if (failing == nullptr) return moved;
    // Samples can fail in different places, so an attempt is repeated for the next one.
    for (const Attempt& attempt : kAttempts) {
      for (const Case* tried = nullptr; failing != nullptr && failing != tried;) {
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

  mil::Calibration with(const Reasons& moved) const {
    mil::Calibration calibration = given_;
    calibration.cpu_ops.insert(moved.begin(), moved.end());
    return calibration;
  }

  const Case* first_failure(const Reasons& moved) const {
    return trials_.first_failure(with(moved));
  }

  bool add(Reasons& moved, const Op& op, std::string reason) {
    if (op.results.empty() || given_.cpu_ops.contains(op.results[0]->name)) return false;
    work_[op.results[0]->name] = multiply_adds(op);
    return moved.emplace(op.results[0]->name, std::move(reason)).second;
  }

  /// False if it finds nothing new.
  bool blame(const Case& sample, Attempt attempt, Reasons& moved) {
    Compilation compilation(*sample.function, chip_, {.calibration = with(moved)});
    const mil::Block& body = sample.function->body;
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

  mil::Calibration given_;
  std::span<const Sample> samples_;
  Chip chip_;
  Trials trials_;
  std::map<std::string, std::int64_t> work_;
};

}  // namespace

mil::Function specialize_for(const mil::Function& function, std::map<std::string, Shape> shapes,
                             const NamedInputs& inputs) {
  if (shapes.empty() && inputs.empty()) shapes = transforms::default_shapes(function);
  for (const auto& entry : inputs) shapes.erase(entry.first);
  transforms::ConstantPool pool(backends::evaluate);
  const mil::Function shaped = transforms::specialize(function, {std::move(shapes)}, pool);
  transforms::Specialization fixed;
  for (const auto& [name, value] : inputs) fixed.shapes[name] = value->type.shape;
  return inputs.empty() ? shaped : transforms::specialize(shaped, fixed, pool);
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

bool outputs_hold(const mil::Calibration& calibration, std::span<const Sample> samples, Chip chip) {
  return Trials(samples, chip, false).first_failure(calibration) == nullptr;
}

std::string rehearse(const Sample& sample, Chip chip) {
  const mil::Function& function = sample.function;
  const Rehearsal rehearsal = plan_rehearsal(function, target_for(chip), sample.arguments);
  if (rehearsal.variations.empty()) return {};
  const Trials trials(sample, chip, rehearsal);
  const mil::Calibration calibration = mil::calibration_in(function.attributes);
  for (const Op* op : trials.near_ties) {
    if (op->results.empty() || calibration.cpu_ops.contains(op->results[0]->name)) continue;
    return cat(trials.near_ties[0]->describe(),
               " has scores above 1,024, of which fp16 cannot tell near ones apart");
  }
  return trials.first_failure(calibration) == nullptr
             ? ""
             : "the outputs stray from fp32 on inputs much like those given";
}

void keep_strays_on_cpu(mil::Calibration& calibration, std::span<const Sample> samples, Chip chip,
                        bool rehearses) {
  calibration = Repair(calibration, samples, chip, rehearses).run();
}

}  // namespace aneext::compiler
