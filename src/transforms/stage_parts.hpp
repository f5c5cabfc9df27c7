#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "mil/op_table.hpp"
#include "transforms/stages.hpp"
#include "transforms/use_def.hpp"

namespace aneext::transforms {

/// The middle waits for values. The foot has fixed shapes again, and so can be compiled ahead. The
/// prologue is what the CPU takes of the head, so that shapes are exact where that is cheap. The
/// late part waits for the middle's last cut, and is spared being specialised at each earlier one.
enum class Part : std::uint8_t { Prologue, Head, Middle, Late, Foot };

/// Whether it neither draws random numbers nor touches a state.
bool is_pure(const mil::Op& op);

/// Which stage each op of a function belongs to, and which values decide shapes. The function must
/// outlive it. Throws as `cut_into_stages` does.
class StageParts {
 public:
  StageParts(const mil::Function& function, const CutOptions& options);

  /// If not, there is nothing else to ask.
  bool needs_cut() const { return first_ != nullptr; }

  Part part_of_op(std::size_t index) const { return parts_[index]; }
  Part part_of(const mil::ValuePtr& value) const;
  /// Whether the stage that has its op gives it to the others.
  bool is_handed_on(const mil::ValuePtr& value) const {
    return producers_.contains(value.get()) && !is_remade(value);
  }
  /// Each stage makes its own weights, and its own lists, which no port takes.
  bool is_remade(const mil::ValuePtr& value) const;

  /// Whether its elements fix a shape.
  bool is_deciding(const mil::ValuePtr& value) const { return deciding_.contains(value.get()); }
  /// That, or their count does.
  bool is_passed(const mil::ValuePtr& value) const { return passed_.contains(value.get()); }
  /// The operand and the result of each `non_zero` at a cut.
  const std::vector<std::pair<mil::ValuePtr, mil::ValuePtr>>& counted() const { return counted_; }

  /// As in `Stage`.
  std::string cause(Part part) const;
  std::string cpu_reason(Part part) const;

 private:
  bool waits(const mil::Op& op) const;
  void index_values();
  void find_middle();
  void pass(const mil::Op& op, const mil::ValuePtr& value);
  void find_deciding_values();
  void trace_back(ValueSet& needed, const std::function<void(std::size_t)>& visit) const;
  ValueSet passed_without(mil::Trait traits) const;
  void find_prologue();
  bool fold_inputs();
  void find_foot();
  std::vector<int> count_cuts(ValueSet& data) const;
  void find_late();

  const mil::Function& function_;
  const std::vector<mil::Op>& ops_;
  const CutOptions options_;
  std::vector<Part> parts_;
  std::unordered_map<const mil::Value*, std::size_t> producers_;
  ValueSet settings_;
  ValueSet weights_;  ///< What follows from constants alone, but is not folded.
  ValueSet deciding_;
  std::vector<std::pair<mil::ValuePtr, mil::ValuePtr>> counted_;
  ValueSet passed_;
  bool has_few_variants_ = true;  ///< Only settings and branches decide.
  // The first op that waits, and the first of the late part.
  const mil::Op* first_ = nullptr;
  const mil::Op* first_late_ = nullptr;
};

}  // namespace aneext::transforms
