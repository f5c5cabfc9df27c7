#include "transforms/stages.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>
#include <unordered_map>
#include <utility>

#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/builder.hpp"
#include "mil/calibration.hpp"
#include "mil/walk.hpp"
#include "transforms/stage_parts.hpp"

namespace aneext::transforms {
namespace {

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
  Cutter(const mil::Function& function, const StageParts& parts)
      : function_(function), ops_(function.body.ops), parts_(parts) {
    for (const mil::ValuePtr& param : function.body.params) slots_[param.get()] = cut_.slots++;
  }

  Stages cut() {
    for (const mil::ValuePtr& result : function_.body.results) {
      const Part part = parts_.is_handed_on(result) ? parts_.part_of(result) : Part::Middle;
      cut_.results.push_back(is_input(result) && !parameter(result) ? slots_.at(result.get())
                                                                    : slot_for(result, part));
    }
    // From the last, since what a stage reads is what the earlier ones must give.
    for (const Part part : {Part::Foot, Part::Late, Part::Middle, Part::Head, Part::Prologue}) {
      Stage stage = extract(part);
      stage.cause = parts_.cause(part);
      stage.cpu_reason = parts_.cpu_reason(part);
      if (stage.is_free() || !stage.function.body.ops.empty() || !stage.outputs.empty())
        cut_.stages.insert(cut_.stages.begin(), std::move(stage));
    }
    return std::move(cut_);
  }

 private:
  bool is_input(const mil::ValuePtr& value) const { return slots_.contains(value.get()); }

  mil::ConstantPtr parameter(const mil::ValuePtr& value) const {
    return is_input(value) ? function_.inputs[slots_.at(value.get())].initial : nullptr;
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
      if (is_input(value) || (parts_.part_of(value) != part && !parts_.is_remade(value)))
        read.push_back(value);
    };
    for (const Port& port : given_[static_cast<std::size_t>(part)]) need(port.first);
    std::vector<mil::Op> kept;
    for (std::size_t i = ops_.size(); i-- > 0;) {
      const bool is_own = parts_.part_of_op(i) == part;
      const auto is_made_here = [&](const mil::ValuePtr& value) {
        return needed.contains(value.get()) && (is_own || parts_.is_remade(value));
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
    const bool decides = (part == Part::Middle || part == Part::Late) && parts_.is_passed(value);
    // Only a stage can hand a parameter's present value on.
    if (is_input(value) && !(decides && parameter(value))) {
      stage.inputs.push_back(slots_.at(value.get()));
      const mil::Input& input = function_.inputs[stage.inputs.back()];
      function.inputs.push_back({input.name, input.initial});
      function.body.params.push_back(value);
    } else {
      stage.inputs.push_back(slot_for(value, parts_.part_of(value)));
      const mil::ValuePtr& port = function.body.params.emplace_back(widened(value));
      function.inputs.push_back({unique_name(port->name, names)});
      if (port != value) function.body.ops.push_back(cast_between(port, value));
    }
    if (!decides) return;
    if (parts_.is_deciding(value)) stage.deciding.push_back(stage.inputs.size() - 1);
    for (const auto& [mask, result] : parts_.counted()) {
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
  const StageParts& parts_;
  std::unordered_map<const mil::Value*, std::size_t> slots_;  ///< Of the inputs.
  std::array<std::vector<Port>, 5> given_;                    ///< By each part.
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
  const StageParts parts(function, options);
  if (!parts.needs_cut()) return {};
  return Cutter(function, parts).cut();
}

}  // namespace aneext::transforms
