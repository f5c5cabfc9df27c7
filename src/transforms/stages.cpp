#include "transforms/stages.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <ranges>
#include <set>
#include <unordered_map>
#include <utility>

#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/builder.hpp"
#include "mil/calibration.hpp"
#include "mil/op_table.hpp"
#include "mil/walk.hpp"
#include "transforms/shape_sources.hpp"

namespace aneext::transforms {
namespace {

using mil::Trait;

/// The middle waits for values. The foot has fixed shapes again, and so can be compiled ahead. The
/// prologue is what the CPU takes of the head, so that shapes are exact where that is cheap. The
/// late part waits for the middle's last cut, and is spared being specialised at each earlier one.
enum class Part : std::uint8_t { Prologue, Head, Middle, Late, Foot };

bool is_pure(const mil::Op& op) {
  return !contains_trait(op, Trait::Random | Trait::ReadsState | Trait::WritesState);
}

bool fits_a_port(const mil::ValuePtr& value) {
  return value->type.is_tensor() && value->type.dtype <= DType::Float32;
}

mil::Op cast_between(const mil::ValuePtr& from, const mil::ValuePtr& to) {
  const mil::ValuePtr dtype = mil::text_value(std::string(mil_name(to->type.dtype)));
  return {"cast", {{"x", from}, {"dtype", dtype}}, {to}};
}

// The CPU holds every float in fp32, and a cut must not round it.
mil::ValuePtr widened(const mil::ValuePtr& value) {
  if (!value->type.is_tensor() || value->type.dtype != DType::Float16) return value;
  return mil::make_value(mil::Type{DType::Float32, value->type.shape}, value->name + "_fp32");
}

std::string unique_name(std::string name, std::set<std::string>& taken) {
  while (!taken.insert(name).second) name += cat('_', taken.size());
  return name;
}

class Cutter {
 public:
  Cutter(const mil::Function& function, const CutOptions& options)
      : function_(function),
        ops_(function.body.ops),
        options_(options),
        parts_(ops_.size(), Part::Head) {
    if (options.for_engine) settings_ = find_settings(function);
  }

  std::optional<Stages> cut() {
    const auto first = std::ranges::find_if(ops_, [&](const mil::Op& op) { return waits(op); });
    if (first == ops_.end()) return {};
    index_values();
    find_middle();
    find_deciding_values();
    if (deciding_.empty() && counted_.empty()) refuse(*first);
    bool has_few_variants = counted_.empty() && varies_with_data_ == 0;
    if (options_.for_engine && options_.allow_cpu) find_prologue();
    if (!options_.allow_cpu && fold_inputs()) has_few_variants = true;
    if (options_.for_engine && !has_few_variants) find_foot();
    if (!has_few_variants) find_late();

    for (const mil::ValuePtr& result : function_.body.results) {
      const auto producer = producers_.find(result.get());
      const bool is_own = producer != producers_.end() && !is_remade(result);
      cut_.results.push_back(is_input(result) && !parameter(result)
                                 ? slots_.at(result.get())
                                 : slot_for(result, is_own ? part_of(result) : Part::Middle));
    }
    // From the last, since what a stage reads is what the earlier ones must give.
    for (const Part part : {Part::Foot, Part::Late, Part::Middle, Part::Head, Part::Prologue}) {
      Stage stage = extract(part);
      if (part == Part::Middle || (part == Part::Late && first_late_ != nullptr)) {
        stage.cause = cause(part == Part::Late ? *first_late_ : *first);
        if (options_.for_engine && !has_few_variants) stage.cpu_reason = stage.cause;
      }
      if (part == Part::Prologue && options_.for_engine)
        stage.cpu_reason = cat(cause(*first), ", which these ops give exactly");
      if (part == Part::Head && options_.for_engine) {
        if (const mil::Op* op = find_rounded_size(function_.body)) {
          stage.cpu_reason = cat("a length comes from what ", op->describe(),
                                 " rounds, and fp16 would often change it");
        }
      }
      if (stage.is_free() || !stage.function.body.ops.empty() || !stage.outputs.empty())
        cut_.stages.insert(cut_.stages.begin(), std::move(stage));
    }
    return std::move(cut_);
  }

 private:
  // The engine has no `cond`, so it gets a branch's products only once the branch is chosen.
  bool waits(const mil::Op& op) const {
    return has_free_results(op) ||
           (op.kind == "cond" && settings_.contains(op.input("pred").get()) &&
            (contains_trait(op, Trait::Contracts) || !options_.allow_cpu));
  }

  static std::string cause(const mil::Op& op) {
    return cat(op.kind == "cond" ? "the branch of " : "the shape of ", op.describe(),
               " depends on the values of a run");
  }

  [[noreturn]] static void refuse(const mil::Op& op) {
    for (const mil::Block& block : op.blocks) {
      const auto inner = std::ranges::find_if(block.ops, has_free_results);
      if (inner != block.ops.end()) refuse(*inner);
    }
    const auto free = std::ranges::find_if_not(
        op.results, [](const mil::ValuePtr& value) { return is_static(value->type.shape); });
    fail(op.describe(), ": its shape ", (*free)->type.shape, " is known only while it runs");
  }

  void index_values() {
    for (const mil::ValuePtr& param : function_.body.params) slots_[param.get()] = cut_.slots++;
    for (std::size_t i = 0; i < ops_.size(); ++i) {
      bool is_weight = is_pure(ops_[i]);
      mil::for_each_outer_operand(ops_[i], [&](const mil::ValuePtr& value) {
        is_weight = is_weight && (value->constant || weights_.contains(value.get()));
      });
      for (const mil::ValuePtr& result : ops_[i].results) {
        producers_[result.get()] = i;
        if (is_weight) weights_.insert(result.get());
      }
    }
  }

  bool is_input(const mil::ValuePtr& value) const {
    const auto slot = slots_.find(value.get());
    return slot != slots_.end() && slot->second < function_.inputs.size();
  }

  mil::ConstantPtr parameter(const mil::ValuePtr& value) const {
    return is_input(value) ? function_.inputs[slots_.at(value.get())].initial : nullptr;
  }

  Part part_of(const mil::ValuePtr& value) const {
    const auto producer = producers_.find(value.get());
    return producer == producers_.end() ? Part::Prologue : parts_[producer->second];
  }

  // Each stage makes its own weights, and its own lists, which no port takes.
  bool is_remade(const mil::ValuePtr& value) const {
    return producers_.contains(value.get()) && part_of(value) < Part::Middle &&
           !passed_.contains(value.get()) &&
           (weights_.contains(value.get()) || !fits_a_port(value));
  }

  void find_middle() {
    ValueSet late_states;  // The ops on a state keep their order.
    for (std::size_t i = 0; i < ops_.size(); ++i) {
      bool is_late = waits(ops_[i]);
      mil::for_each_outer_operand(ops_[i], [&](const mil::ValuePtr& value) {
        is_late = is_late || part_of(value) == Part::Middle || late_states.contains(value.get());
      });
      if (!is_late) continue;
      parts_[i] = Part::Middle;
      mil::for_each_outer_operand(ops_[i], [&](const mil::ValuePtr& value) {
        if (value->type.is_state()) late_states.insert(value.get());
      });
    }
  }

  void pass(const mil::Op& op, const mil::ValuePtr& value) {
    passed_.insert(value.get());
    if (op.kind == "non_zero") {
      counted_.emplace_back(value, op.results[0]);
    } else {
      deciding_.insert(value.get());
    }
  }

  void find_deciding_values() {
    for (const mil::Op& op : ops_) {
      if (!waits(op)) continue;
      for (const mil::ValuePtr& value : deciding_operands(op)) {
        if (part_of(value) >= Part::Middle || !fits_a_port(value)) continue;
        pass(op, value);
        varies_with_data_ += op.kind != "cond" && !settings_.contains(value.get());
      }
    }
  }

  /// Calls `visit` for the ops that `needed` follows from, and leaves in it what none of them
  /// makes.
  void trace_back(ValueSet& needed, const std::function<void(std::size_t)>& visit) const {
    for (std::size_t i = ops_.size(); i-- > 0;) {
      std::size_t results = 0;
      for (const mil::ValuePtr& result : ops_[i].results) results += needed.erase(result.get());
      if (results == 0) continue;
      visit(i);
      mil::for_each_outer_operand(ops_[i], [&](const mil::ValuePtr& value) {
        if (!value->constant) needed.insert(value.get());
      });
    }
  }

  ValueSet passed_without(Trait traits) const {
    const ValueSet dependants = find_dependants(function_.body, traits);
    ValueSet kept = passed_;
    std::erase_if(kept, [&](const mil::Value* value) { return dependants.contains(value); });
    return kept;
  }

  void find_prologue() {
    ValueSet needed = passed_without(Trait::Contracts | Trait::ReadsState | Trait::WritesState);
    trace_back(needed, [&](std::size_t op) { parts_[op] = Part::Prologue; });
  }

  // With no CPU to compute from them, the inputs that decide become constants of the whole.
  bool fold_inputs() {
    ValueSet needed =
        passed_without(Trait::Contracts | Trait::Random | Trait::ReadsState | Trait::WritesState);
    if (needed.size() < passed_.size()) return false;
    trace_back(needed, [](std::size_t) {});
    if (needed.empty()) return false;
    passed_ = deciding_ = std::move(needed);
    counted_.clear();
    std::ranges::fill(parts_, Part::Middle);
    return true;
  }

  void find_foot() {
    std::vector<Part> parts = parts_;
    ValueSet read_by_middle;
    bool is_worth_it = false;
    for (std::size_t i = ops_.size(); i-- > 0;) {
      const mil::Op& op = ops_[i];
      if (parts[i] != Part::Middle) continue;
      bool fits = op.blocks.empty() && is_pure(op) && !has_free_results(op) &&
                  std::ranges::none_of(op.results, [&](const mil::ValuePtr& result) {
                    return read_by_middle.contains(result.get());
                  });
      mil::for_each_operand(op, [&](const mil::ValuePtr& value) {
        fits = fits && (value->constant || (fits_a_port(value) && is_static(value->type.shape)));
      });
      if (fits) {
        parts[i] = Part::Foot;
        is_worth_it = is_worth_it || has_trait(op, Trait::Contracts);
      } else {
        mil::for_each_operand(
            op, [&](const mil::ValuePtr& value) { read_by_middle.insert(value.get()); });
      }
    }
    if (is_worth_it) parts_ = std::move(parts);
  }

  /// How many cuts come before each op, and in `data` the values that follow from more than shapes.
  std::vector<int> count_cuts(ValueSet& data) const {
    for (const mil::ValuePtr& param : function_.body.params) data.insert(param.get());
    std::vector<int> cuts(ops_.size());
    const auto cuts_before = [&](const mil::ValuePtr& value) {
      const auto producer = producers_.find(value.get());
      return producer == producers_.end() ? 0 : cuts[producer->second];
    };
    for (std::size_t i = 0; i < ops_.size(); ++i) {
      bool reads_data = !is_pure(ops_[i]);
      mil::for_each_outer_operand(ops_[i], [&](const mil::ValuePtr& value) {
        if (value->constant) return;
        cuts[i] = std::max(cuts[i], cuts_before(value));
        reads_data = reads_data || data.contains(value.get());
      });
      if (waits(ops_[i])) {
        for (const mil::ValuePtr& value : deciding_operands(ops_[i])) {
          if (data.contains(value.get())) cuts[i] = std::max(cuts[i], cuts_before(value) + 1);
        }
      }
      if (!reads_data || ops_[i].kind == "shape") continue;
      for (const mil::ValuePtr& result : ops_[i].results) data.insert(result.get());
    }
    return cuts;
  }

  void find_late() {
    ValueSet data;
    const std::vector<int> cuts = count_cuts(data);
    const int last = std::ranges::max(cuts);
    if (last < 3) return;
    std::vector<std::size_t> late;
    mil::Values given;
    for (std::size_t i = 0; i < ops_.size(); ++i) {
      if (cuts[i] < last || parts_[i] != Part::Middle) continue;
      late.push_back(i);
      mil::for_each_outer_operand(ops_[i], [&](const mil::ValuePtr& value) {
        if (value->type.is_state() ||
            (part_of(value) == Part::Middle && cuts[producers_.at(value.get())] < last))
          given.push_back(value);
      });
    }
    if (late.empty() || !std::ranges::all_of(given, fits_a_port)) return;
    first_late_ = &ops_[late[0]];
    for (const std::size_t i : late) parts_[i] = Part::Late;
    for (const std::size_t i : late) {
      if (!waits(ops_[i])) continue;
      for (const mil::ValuePtr& value : deciding_operands(ops_[i])) {
        if (part_of(value) == Part::Middle) pass(ops_[i], value);
      }
    }
    // Sizes from the middle would otherwise be data here, and need a cut of their own.
    for (const mil::ValuePtr& value : given) {
      if (data.contains(value.get()) || !is_static(value->type.shape) || value->type.rank() > 1)
        continue;
      passed_.insert(value.get());
      deciding_.insert(value.get());
    }
  }

  /// The slot in which the stage of `part` leaves `value`.
  std::size_t slot_for(const mil::ValuePtr& value, Part part) {
    auto& given = given_[static_cast<std::size_t>(part)];
    const auto found = std::ranges::find(given, value, &Port::first);
    return (found != given.end() ? *found : given.emplace_back(value, cut_.slots++)).second;
  }

  /// The ops of `part`, with those that remake what it needs, and in `read` what else they read.
  std::vector<mil::Op> ops_of(Part part, mil::Values& read) const {
    ValueSet needed;
    const auto need = [&](const mil::ValuePtr& value) {
      if (value->constant || !needed.insert(value.get()).second) return;
      if (is_input(value) || (part_of(value) != part && !is_remade(value))) read.push_back(value);
    };
    for (const Port& port : given_[static_cast<std::size_t>(part)]) need(port.first);
    std::vector<mil::Op> kept;
    for (std::size_t i = ops_.size(); i-- > 0;) {
      const bool is_own = parts_[i] == part;
      const auto is_made_here = [&](const mil::ValuePtr& value) {
        return needed.contains(value.get()) && (is_own || is_remade(value));
      };
      if (std::ranges::none_of(ops_[i].results, is_made_here) &&
          !(is_own && mil::writes_state(ops_[i])))
        continue;
      mil::Op& op = kept.emplace_back(ops_[i]);
      mil::for_each_outer_operand(op, need);
      if (is_own) continue;
      if (!is_pure(op)) fail(op.describe(), ": its list cannot pass from one stage to the next");
      for (mil::ValuePtr& result : op.results) {
        if (!is_made_here(result)) result = mil::make_value(result->type);
      }
    }
    std::ranges::reverse(kept);
    return kept;
  }

  void add_input(Stage& stage, Part part, const mil::ValuePtr& value,
                 std::set<std::string>& names) {
    mil::Function& function = stage.function;
    const bool decides =
        (part == Part::Middle || part == Part::Late) && passed_.contains(value.get());
    // Only a stage can hand a parameter's present value on.
    if (is_input(value) && !(decides && parameter(value))) {
      stage.inputs.push_back(slots_.at(value.get()));
      const mil::Input& input = function_.inputs[stage.inputs.back()];
      function.inputs.push_back({input.name, input.initial});
      function.body.params.push_back(value);
    } else {
      stage.inputs.push_back(slot_for(value, part_of(value)));
      const mil::ValuePtr& port = function.body.params.emplace_back(widened(value));
      function.inputs.push_back({unique_name(port->name, names)});
      if (port != value) function.body.ops.push_back(cast_between(port, value));
    }
    if (!decides) return;
    if (deciding_.contains(value.get())) stage.deciding.push_back(stage.inputs.size() - 1);
    for (const auto& [mask, result] : counted_) {
      if (mask == value) stage.counted.emplace_back(stage.inputs.back(), result);
    }
  }

  Stage extract(Part part) {
    Stage stage{.function = {function_.name, function_.opset}};
    mil::Function& function = stage.function;
    mil::set_calibration(function.attributes, mil::calibration_in(function_.attributes));
    std::set<std::string> names;
    for (const mil::Input& input : function_.inputs) names.insert(input.name);

    mil::Values read;
    std::vector<mil::Op> ops = ops_of(part, read);
    for (const mil::ValuePtr& value : std::views::reverse(read))
      add_input(stage, part, value, names);
    std::ranges::move(ops, std::back_inserter(function.body.ops));
    for (const auto& [value, slot] : given_[static_cast<std::size_t>(part)]) {
      const mil::ValuePtr& port = function.body.results.emplace_back(widened(value));
      if (port != value) function.body.ops.push_back(cast_between(value, port));
      const auto output = std::ranges::find(function_.body.results, value);
      function.outputs.push_back(unique_name(
          output == function_.body.results.end()
              ? value->name
              : function_
                    .outputs[static_cast<std::size_t>(output - function_.body.results.begin())],
          names));
      stage.outputs.push_back(slot);
    }
    return stage;
  }

  using Port = std::pair<mil::ValuePtr, std::size_t>;

  const mil::Function& function_;
  const std::vector<mil::Op>& ops_;
  const CutOptions options_;
  std::vector<Part> parts_;
  std::unordered_map<const mil::Value*, std::size_t> producers_;
  std::unordered_map<const mil::Value*, std::size_t> slots_;  ///< Of the inputs.
  ValueSet settings_;
  ValueSet weights_;  ///< What follows from constants alone, but is not folded.
  ValueSet deciding_;
  std::vector<std::pair<mil::ValuePtr, mil::ValuePtr>> counted_;  ///< Of each `non_zero`.
  ValueSet passed_;  ///< All that decides or is counted.
  std::size_t varies_with_data_ = 0;
  const mil::Op* first_late_ = nullptr;
  std::array<std::vector<Port>, 5> given_;  ///< By each part.
  Stages cut_;
};

}  // namespace

Specialization Stage::fixed_by(const std::function<Shape(std::size_t)>& shape_in,
                               const std::function<mil::ConstantPtr(std::size_t)>& slot) const {
  Specialization fixed;
  for (std::size_t param = 0; param < inputs.size(); ++param) {
    if (!is_static(function.body.params[param]->type.shape))
      fixed.shapes[function.inputs[param].name] = shape_in(inputs[param]);
  }
  for (const std::size_t param : deciding) {
    const mil::Type& type = function.body.params[param]->type;
    mil::ConstantPtr value = slot(inputs[param]);
    if (value->type.dtype != type.dtype)
      value = mil::make_constant(type.dtype, value->type.shape, value->floats());
    fixed.values[function.inputs[param].name] = std::move(value);
  }
  for (const auto& [mask, result] : counted) {
    const std::vector<float> elements = slot(mask)->floats();
    fixed.counts[result] = std::ssize(elements) - std::ranges::count(elements, 0.0F);
  }
  return fixed;
}

std::optional<Stages> cut_into_stages(const mil::Function& function, const CutOptions& options) {
  return Cutter(function, options).cut();
}

}  // namespace aneext::transforms
