#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "compiler/ir.hpp"
#include "compiler/lower/weights.hpp"
#include "compiler/precision/rescale.hpp"
#include "compiler/rules/note.hpp"
#include "compiler/rules/target.hpp"
#include "transforms/ranges.hpp"

// Lowers any op to those that the engine has. Each run-time value maps to an fp16 value of the same
// shape, in which a bool is 0 or 1. Layouts are assigned later, segment by segment.
namespace aneext::compiler {

/// The engine's ops for one op of the model. They read and define mapped values.
struct Lowered {
  std::vector<Op> ops = {};
  std::vector<Note> notes = {};
  std::optional<Note> refusal = {};  ///< If it is set, there are no ops.
};

class Lowering : public mil::Emitter {
 public:
  explicit Lowering(const Target& target) : target_(target) {}

  /// `planned` must outlive this. `least_tabled` is as in `mil::Calibration`.
  void use_ranges(const PlannedRanges& planned, double least_tabled);
  bool uses_tables() const { return uses_tables_; }

  /// Call it on each op of a function in order, except those that were added to `weights`. The
  /// ops must stay where they are.
  Lowered lower(const Op& op);

  Weights& weights() { return weights_; }
  const ValuePtr& mapped(const ValuePtr& value);

  // The rest is for the rewrites. Their operands are mapped values, or weights of any float type.
  // The model's own op has `results`, in the model's types; one that a rewrite emits has none.

  /// Lowers the emitted op too. One that reads only weights gives a weight.
  ValuePtr emit(std::string kind, std::vector<mil::Argument> args) override;
  ValuePtr scalar(const ValuePtr& like, double value) const override;

  /// Adds an op that the engine has, with its weights in fp16.
  ValuePtr native(std::string kind, std::vector<mil::Argument> args);
  ValuePtr native(const Op& op) { return native(op.kind, op.args); }

  /// The input and the kernel of a native convolution. The kernel is compressed if it can stay so.
  std::pair<ValuePtr, ValuePtr> with_kernel(const ValuePtr& x, const ValuePtr& weight);

  void note(Rule rule, std::string message, Verdict verdict = Verdict::Rewritten);

  const Target& target() const { return target_; }
  bool is_fixed(const ValuePtr& value) const { return weights_.is_fixed(value); }

  /// The op that is being lowered, with the model's own operands.
  const Op& source() const { return *source_; }

  /// The mean magnitude of one of the model's own values on the samples; 0 if it is not known.
  double typical_size(const ValuePtr& value) const;

  /// Whether the engine's own table is to give the activation `op`. It then counts as used.
  bool takes_table(const Op& op);

 private:
  void check_port(const Op& op, const ValuePtr& value) const;
  double peak_of_activations();
  Values rewrite(const Op& op);
  void note_change_of_kind(const std::vector<Op>& ops, Rule rule);

  const Target& target_;
  Weights weights_;
  std::unordered_map<ValuePtr, const Op*> producers_;
  transforms::Ranges ranges_{[this](const ValuePtr& value) { return producers_[value]; }};
  std::unordered_map<const mil::Value*, ValuePtr> value_map_;
  mil::Builder builder_;
  std::vector<Note> notes_;
  const Op* source_ = nullptr;
  const PlannedRanges* planned_ = nullptr;
  double least_tabled_ = 0;
  bool uses_tables_ = false;
};

using Rewrite = Values (*)(Lowering&, const Op&);

/// A row of the table of the ops that reach the engine.
struct EngineOp {
  Rule rule;  ///< The one that admits the op, or calls for its rewrite.
  Rewrite rewrite;
  /// What a rewrite that always applies makes of the op; empty if the op stays as it is.
  std::string_view becomes = {};
};
using EngineOps = std::unordered_map<std::string_view, EngineOp>;

void add_elementwise_rewrites(EngineOps& table);
void add_activation_rewrites(EngineOps& table);
void add_trigonometry_rewrites(EngineOps& table);
void add_reduction_rewrites(EngineOps& table);
void add_movement_rewrites(EngineOps& table);
void add_gather_rewrites(EngineOps& table);
void add_image_rewrites(EngineOps& table);
void add_product_rewrites(EngineOps& table);
void add_convolution_rewrites(EngineOps& table);
void add_recurrent_rewrites(EngineOps& table);

/// The rewrite of an op that the engine takes as it is.
Values keep_native(Lowering& engine, const Op& op);

/// The 1x1 convolution of the image `x` with the matrix `weight`. `bias` may be null.
ValuePtr convolve_pointwise(Lowering& engine, const ValuePtr& x, const ValuePtr& weight,
                            const ValuePtr& bias);

/// `x` with `count` positions along `axis`, each the sum of those that `is_chosen(to, from)` picks.
ValuePtr sum_chosen(Lowering& engine, const ValuePtr& x, std::size_t axis, std::int64_t count,
                    const std::function<bool(std::int64_t, std::int64_t)>& is_chosen);

}  // namespace aneext::compiler
