#include "transforms/stage_parts.hpp"

#include <algorithm>

#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/walk.hpp"
#include "transforms/shape_sources.hpp"

namespace aneext::transforms {
namespace {

using mil::Trait;

bool fits_a_port(const mil::ValuePtr& value) {
  return value->type.is_tensor() && value->type.dtype <= DType::Float32;
}

std::string describe_wait(const mil::Op& op) {
  return cat(op.kind == "cond" ? "the branch of " : "the shape of ", op.describe(),
             " depends on the values of a run");
}

[[noreturn]] void refuse(const mil::Op& op) {
  for (const mil::Block& block : op.blocks) {
    const auto inner = std::ranges::find_if(block.ops, has_free_results);
    if (inner != block.ops.end()) refuse(*inner);
  }
  const auto free = std::ranges::find_if_not(
      op.results, [](const mil::ValuePtr& value) { return is_static(value->type.shape); });
  fail(op.describe(), ": its shape ", (*free)->type.shape, " is known only while it runs");
}

}  // namespace

bool is_pure(const mil::Op& op) {
  return !contains_trait(op, Trait::Random | Trait::ReadsState | Trait::WritesState);
}

StageParts::StageParts(const mil::Function& function, const CutOptions& options)
    : function_(function), ops_(function.body.ops), options_(options) {
  if (options.for_engine) settings_ = find_settings(function);
  const auto first = std::ranges::find_if(ops_, [&](const mil::Op& op) { return waits(op); });
  if (first == ops_.end()) return;
  first_ = &*first;
  parts_.assign(ops_.size(), Part::Head);
  index_values();
  find_middle();
  find_deciding_values();
  if (passed_.empty()) refuse(*first);
  if (options.for_engine && options.allow_cpu) find_prologue();
  if (!options.allow_cpu && fold_inputs()) has_few_variants_ = true;
  if (has_few_variants_) return;
  if (options.for_engine) find_foot();
  find_late();
}

std::string StageParts::cause(Part part) const {
  const mil::Op* op = part == Part::Middle ? first_ : part == Part::Late ? first_late_ : nullptr;
  return op != nullptr ? describe_wait(*op) : "";
}

std::string StageParts::cpu_reason(Part part) const {
  if (!options_.for_engine) return {};
  if (part == Part::Prologue) return cat(describe_wait(*first_), ", which these ops give exactly");
  if (const mil::Op* op = part == Part::Head ? find_rounded_size(function_.body) : nullptr)
    return cat("a length comes from what ", op->describe(),
               " rounds, and fp16 would often change it");
  return has_few_variants_ ? "" : cause(part);
}

// The engine has no `cond`, so it gets a branch's products only once the branch is chosen.
bool StageParts::waits(const mil::Op& op) const {
  return has_free_results(op) || (op.kind == "cond" && settings_.contains(op.input("pred").get()) &&
                                  (contains_trait(op, Trait::Contracts) || !options_.allow_cpu));
}

void StageParts::index_values() {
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

Part StageParts::part_of(const mil::ValuePtr& value) const {
  const auto producer = producers_.find(value.get());
  return producer == producers_.end() ? Part::Prologue : parts_[producer->second];
}

bool StageParts::is_remade(const mil::ValuePtr& value) const {
  return producers_.contains(value.get()) && part_of(value) < Part::Middle &&
         !passed_.contains(value.get()) && (weights_.contains(value.get()) || !fits_a_port(value));
}

void StageParts::find_middle() {
  ValueSet held_states;  // The ops on a state keep their order.
  for (std::size_t i = 0; i < ops_.size(); ++i) {
    bool follows = waits(ops_[i]);
    mil::for_each_outer_operand(ops_[i], [&](const mil::ValuePtr& value) {
      follows = follows || part_of(value) == Part::Middle || held_states.contains(value.get());
    });
    if (!follows) continue;
    parts_[i] = Part::Middle;
    mil::for_each_outer_operand(ops_[i], [&](const mil::ValuePtr& value) {
      if (value->type.is_state()) held_states.insert(value.get());
    });
  }
}

void StageParts::pass(const mil::Op& op, const mil::ValuePtr& value) {
  passed_.insert(value.get());
  if (op.kind == "non_zero") {
    counted_.emplace_back(value, op.results[0]);
  } else {
    deciding_.insert(value.get());
  }
}

void StageParts::find_deciding_values() {
  for (const mil::Op& op : ops_) {
    if (!waits(op)) continue;
    for (const mil::ValuePtr& value : deciding_operands(op)) {
      if (part_of(value) >= Part::Middle || !fits_a_port(value)) continue;
      pass(op, value);
      if (op.kind == "non_zero" || (op.kind != "cond" && !settings_.contains(value.get())))
        has_few_variants_ = false;
    }
  }
}

// Calls `visit` for the ops that `needed` follows from, and leaves in it what none of them
// makes.
void StageParts::trace_back(ValueSet& needed, const std::function<void(std::size_t)>& visit) const {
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

ValueSet StageParts::passed_without(Trait traits) const {
  const ValueSet dependants = find_dependants(function_.body, traits);
  ValueSet kept = passed_;
  std::erase_if(kept, [&](const mil::Value* value) { return dependants.contains(value); });
  return kept;
}

void StageParts::find_prologue() {
  ValueSet needed = passed_without(Trait::Contracts | Trait::ReadsState | Trait::WritesState);
  trace_back(needed, [&](std::size_t op) { parts_[op] = Part::Prologue; });
}

// With no CPU to compute from them, the inputs that decide become constants of the whole.
bool StageParts::fold_inputs() {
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

void StageParts::find_foot() {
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

// How many cuts come before each op, and in `data` the values that follow from more than shapes.
std::vector<int> StageParts::count_cuts(ValueSet& data) const {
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

void StageParts::find_late() {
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

}  // namespace aneext::transforms
