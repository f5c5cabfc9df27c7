#include "compiler/precision/watch_choice.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "compiler/precision/homogeneity.hpp"
#include "compiler/precision/judge.hpp"
#include "compiler/precision/survey.hpp"
#include "compiler/work.hpp"
#include "core/half.hpp"
#include "transforms/ranges.hpp"

namespace aneext::compiler {
namespace {

using transforms::Range;

constexpr double kLeastNormal = 0x1p-14;
constexpr std::size_t kMostInnerWatches = 32;
// What the watches may read, in elements: a share of the segment's work. The inner ones get this at
// least.
constexpr double kShareOfWork = 0.03;
constexpr double kLeastBudget = 32768;
// A measured value with less room than this is watched whatever that costs.
constexpr double kComfortableRoom = 4 * kLeastRoom;

// Only to compare with the reading of one element, after report/fitted_costs.hpp.
double work_in_elements(const Op& op) {
  constexpr double kMultiplyAddsPerElement = 1300;
  constexpr double kWeightsPerElement = 3;
  if (has_trait(op, Trait::MovesData)) return 0;
  if (!has_trait(op, Trait::Contracts)) return static_cast<double>(count_of(op.results[0]));
  double work = static_cast<double>(multiply_adds(op)) / kMultiplyAddsPerElement;
  for (const ValuePtr& factor : operands_in_role(op, Role::Data)) {
    if (factor->constant || factor == op.input_or_null("weight"))
      work += static_cast<double>(count_of(factor)) / kWeightsPerElement;
  }
  return work;
}

}  // namespace

class WatchChoice::Choice {
 public:
  Choice(const WatchChoice& whole, const Cluster& cluster) : whole_(whole), cluster_(cluster) {
    for (const ValuePtr& input : cluster.inputs) {
      if (is_float_tensor(input)) ranges_.assume(input, Range::between(-kHalfMax, kHalfMax));
      add_input(input);
    }
    for (const std::size_t index : cluster.units) {
      find_risks(index);
      add_floor(whole.units_[index].op());
    }
    for (auto index = cluster.units.rbegin(); index != cluster.units.rend(); ++index)
      follow_infinities(whole.units_[*index].op());
  }

  Watches take(bool reports) {
    Watches watches;
    if (reports) {
      watches.reported = inputs_;
      add_inner_watches(watches.reported);
    } else {
      std::erase_if(inputs_, [&](const Watch& watch) {
        return std::ranges::count(cluster_.inputs, watch.value) == 0;
      });
      watches.scanned = std::move(inputs_);
    }
    ValueSet seen;
    for (const Watch& watch : watches.reported) seen.insert(watch.value.get());
    watches.room = std::numeric_limits<double>::infinity();
    for (Risk& risk : risks_) {
      risk.is_seen = seen.contains(witness_of(value_of(risk)).get());
      // The products that an exponent is made of are risks too.
      if (risk.is_seen || !risk.has_low || !watches.room) continue;
      const std::optional<double> room = planned_room(risk);
      watches.room = room ? std::optional(std::min(*watches.room, *room)) : std::nullopt;
    }
    if (reports) watches.reported.insert(watches.reported.end(), floors_.begin(), floors_.end());
    watches.risks = std::move(risks_);
    return watches;
  }

 private:
  const Op& op_of(const Risk& risk) const { return whole_.units_[risk.op].op(); }
  const ValuePtr& value_of(const Risk& risk) const { return op_of(risk).results[risk.result]; }

  std::optional<mil::Magnitudes> planned(const ValuePtr& value) const {
    const auto found = whole_.prepared_.planned.find(value);
    if (found == whole_.prepared_.planned.end()) return {};
    return found->second.magnitudes;
  }

  std::optional<double> planned_room(const Risk& risk) const {
    if (!planned(value_of(risk))) return {};
    return room_of(op_of(risk), risk, [&](const ValuePtr& value) {
      return planned(value).value_or(mil::Magnitudes{}).peak;
    });
  }

  bool is_step_of_rewrite(const Risk& risk) const {
    const std::vector<Unit>& units = whole_.units_;
    return units[risk.op].multiply_adds == 0 && risk.has_low && risk.op + 1 < units.size() &&
           units[risk.op + 1].source() == units[risk.op].source();
  }

  bool is_mask(const ValuePtr& value) const { return whole_.masks_.contains(value.get()); }

  Watch watch_of(const ValuePtr& value, Watch::Kind kind) {
    const bool is_exponent = kind != Watch::Kind::Input && whole_.exponents_.contains(value.get());
    if (is_exponent || (kind == Watch::Kind::Inner && count_of(value) < kManyElements))
      kind = Watch::Kind::Ceiling;
    return {value, kind, !is_exponent && ranges_.of(value).low < 0, planned(value)};
  }

  void add_input(const ValuePtr& value) {
    if (!is_float_tensor(value) || is_mask(value) || whole_.parameters_.contains(value.get()))
      return;
    if (whole_.states_.contains(value.get())) {
      states_.push_back(value);
    } else {
      inputs_.push_back(watch_of(value, Watch::Kind::Input));
      fed_.insert(value.get());
    }
  }

  void find_risks(std::size_t index) {
    const Op& op = whole_.units_[index].op();
    work_ += work_in_elements(op);
    bool reads_fed = false;
    bool reads_computed = false;
    bool reads_bytes = false;
    for (const ValuePtr& operand : operands_in_role(op, Role::Data)) {
      reads_fed = reads_fed || fed_.contains(operand.get());
      reads_computed = reads_computed || computed_.contains(operand.get());
      reads_bytes = reads_bytes || (is_integer(operand->type.dtype) &&
                                    std::ranges::count(cluster_.inputs, operand) > 0);
    }
    const bool sums = terms_summed(op) > 1;
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      const ValuePtr& value = op.results[i];
      if (!is_float_tensor(value)) continue;
      // Bounding a product would take a pass over its weights, and seldom succeed.
      const double limit = limit_of(op);
      Range range = multiply_adds(op) > 0 ? Range{} : ranges_.of(value);
      const bool has_low = multiply_adds(op) > 0 || !whole_.exponents_.contains(value.get());
      const bool may_overflow = range.high > limit || (has_low && range.low < -limit);
      if (may_overflow && !has_trait(op, Trait::MovesData | Trait::WithinData) && !is_mask(value) &&
          !whole_.fitted_.contains(value.get())) {
        risks_.push_back({index, i, has_low, false, sums && reads_fed});
        risky_.insert(value.get());
      }
      // What follows matters only in a run in which this has not overflowed.
      range.low = std::clamp(range.low, -limit, limit);
      range.high = std::clamp(range.high, -limit, limit);
      range.may_be_nan = false;
      ranges_.assume(value, range);
      const bool is_local = has_trait(op, Trait::MovesData | Trait::Elementwise);
      (reads_fed && is_local && !reads_computed ? fed_ : computed_).insert(value.get());
      if (reads_bytes) add_input(value);
    }
  }

  // Silence or padding leaves a spectrum's peak as it is, and its logarithm far off.
  void add_floor(const Op& op) {
    const ValuePtr x = steep_operand(op);
    if (!x || x->constant || (op.has("epsilon") && scalar_of(op.input("epsilon")) >= kLeastNormal))
      return;
    const Op* producer = whole_.ir_.producer(x);
    const bool is_ours = producer != nullptr && producer->origin.source == op.origin.source &&
                         homogeneity_of(op).law != Law::Logarithm;
    const Range range = ranges_.of(x);
    if (is_ours || !is_computed(x) || range.low >= kLeastNormal ||
        std::ranges::count(floors_, x, &Watch::value) > 0) {
      return;
    }
    const bool is_signed =
        range.low < 0 && (op.kind == "real_div" || op.kind == "inverse" || op.kind == "pow");
    floors_.push_back(
        {.value = x, .kind = Watch::Kind::Floor, .has_low = false, .is_signed = is_signed});
  }

  bool is_computed(const ValuePtr& value) const {
    return fed_.contains(value.get()) || computed_.contains(value.get());
  }

  /// Whether an infinity in any operand is one in the result, or else does no harm there.
  bool keeps_infinities(const Op& op) const {
    if (op.results.size() != 1 || !is_float_tensor(op.results[0]) ||
        whole_.exponents_.contains(op.results[0].get())) {
      return false;
    }
    // Two overflows can cancel (R31), so where watches are cheap each has its own.
    if (op.kind == "add") {
      return !risky_.contains(op.input("x").get()) || !risky_.contains(op.input("y").get()) ||
             static_cast<double>(count_of(op.results[0])) > kLeastBudget / kMostInnerWatches;
    }
    const auto scaled = as_scaled(&op);
    return only_rearranges(op) || op.kind == "relu" || op.kind == "abs" || op.kind == "square" ||
           (scaled && std::abs(scaled->factor) >= 0x1p-14);
  }

  static bool only_rearranges(const Op& op) {
    return has_trait(op, Trait::Reshapes) || op.kind == "transpose" || op.kind == "cast";
  }

  // For each op, from the last. A watch after a transpose could force it to be carried out.
  void follow_infinities(const Op& op) {
    if (!keeps_infinities(op)) return;
    const ValuePtr& result = op.results[0];
    if (only_rearranges(op) && !witnesses_.contains(result.get())) return;
    for (const ValuePtr& operand : operands_in_role(op, Role::Data)) {
      if (count_of(operand) == count_of(result))
        witnesses_.emplace(operand.get(), witness_of(result));
    }
  }

  /// The last value in which an overflow of `value` is sure to show.
  ValuePtr witness_of(const ValuePtr& value) const {
    const auto found = witnesses_.find(value.get());
    return found == witnesses_.end() ? value : found->second;
  }

  void add_inner_watches(std::vector<Watch>& watches) {
    struct Candidate {
      Watch watch;
      double covered = 0;  ///< The elements in which it shows an overflow.
      bool is_needed = false;
      bool tells_size = false;

      double cost() const {
        return static_cast<double>(count_of(watch.value) * (1 + watch.has_low));
      }
    };
    std::vector<Candidate> candidates;
    std::unordered_map<const mil::Value*, std::size_t> places;
    const auto candidate_for = [&](const ValuePtr& value) -> Candidate& {
      const auto [place, is_new] = places.emplace(value.get(), candidates.size());
      if (is_new) candidates.push_back({watch_of(value, Watch::Kind::Inner)});
      return candidates[place->second];
    };
    for (const ValuePtr& state : states_)
      candidate_for(state).covered += static_cast<double>(count_of(state));
    for (const Risk& risk : risks_) {
      Candidate& candidate = candidate_for(witness_of(value_of(risk)));
      candidate.covered += static_cast<double>(count_of(value_of(risk)));
      candidate.tells_size |= !is_step_of_rewrite(risk);
      candidate.is_needed |= planned_room(risk).value_or(kComfortableRoom) < kComfortableRoom;
    }
    std::vector<const Candidate*> order;
    for (const Candidate& candidate : candidates) {
      if (std::ranges::count(watches, candidate.watch.value, &Watch::value) == 0)
        order.push_back(&candidate);
    }
    std::ranges::stable_sort(order, {}, [](const Candidate* candidate) {
      return std::tuple(!candidate->is_needed,
                        static_cast<double>(count_of(candidate->watch.value)) / candidate->covered,
                        candidate->cost());
    });
    double budget = kShareOfWork * work_;
    for (const Watch& input : watches) budget -= Candidate{input}.cost();
    budget = std::max(budget, kLeastBudget);
    std::vector<const Candidate*> chosen;
    for (const Candidate* candidate : order) {
      const bool fits = candidate->cost() <= budget && chosen.size() < kMostInnerWatches;
      if (!fits && !candidate->is_needed) continue;
      budget -= candidate->cost();
      chosen.push_back(candidate);
    }
    std::ranges::sort(chosen);
    for (const Candidate* candidate : chosen) {
      Watch& watch = watches.emplace_back(candidate->watch);
      if (!candidate->tells_size && std::ranges::count(states_, watch.value) == 0)
        watch.kind = Watch::Kind::Step;
    }
  }

  const WatchChoice& whole_;
  const Cluster& cluster_;
  transforms::Ranges ranges_{whole_.ir_};
  std::vector<Watch> inputs_;
  std::vector<Watch> floors_;
  Values states_;
  std::vector<Risk> risks_;
  ValueSet risky_;
  ValueSet fed_;       ///< The inputs, and what is made of them element by element.
  ValueSet computed_;  ///< All other results.
  std::unordered_map<const mil::Value*, ValuePtr> witnesses_;
  double work_ = 0;
};

WatchChoice::WatchChoice(const mil::Function& source, const Prepared& prepared,
                         const std::vector<Unit>& units)
    : prepared_(prepared),
      units_(units),
      ir_(prepared.body),
      masks_(find_masks(prepared.body)),
      exponents_(find_exponents(prepared.body)) {
  for (const ValuePtr& value : prepared.fitted) fitted_.insert(value.get());
  for (std::size_t i = 0; i < source.inputs.size(); ++i) {
    const mil::Value* param = prepared.body.params[i].get();
    if (source.inputs[i].initial) parameters_.insert(param);
    if (source.body.params[i]->type.is_state()) states_.insert(param);
  }
}

Watches WatchChoice::choose(const Cluster& cluster, bool reports) const {
  return Choice(*this, cluster).take(reports);
}

ValuePtr emit_extremes(mil::Emitter& emitter, const std::vector<Watch>& watches,
                       const std::function<ValuePtr(const ValuePtr&)>& mapped) {
  Values parts;
  for (const Watch& watch : watches) {
    ValuePtr x = mapped(watch.value);
    const bool is_floor = watch.kind == Watch::Kind::Floor;
    if (is_floor) {
      // An element counts for up to 2^-8, so that the sum of millions stays finite.
      if (watch.is_signed) x = emitter.apply("abs", x);
      x = emitter.scale(emitter.apply("sub", kLeastNormal, emitter.clip(x, 0, kLeastNormal)), 64);
    }
    const auto report = [&](const char* kind) {
      Axes axes = first_axes(rank_of(x));
      std::erase_if(axes, [&](std::int64_t axis) { return shape_of(x)[axis] == 1; });
      parts.push_back(
          emitter.reshape(axes.empty() ? x : emitter.reduce(kind, x, axes), {1, 1, 1, 1}));
    };
    report(is_floor ? "reduce_sum" : "reduce_max");
    if (watch.has_low) report("reduce_min");
  }
  while (parts.size() > 1) {
    Values groups;
    for (std::size_t first = 0; first < parts.size(); first += kEngineBranches) {
      const auto group =
          std::span(parts).subspan(first, std::min(kEngineBranches, parts.size() - first));
      groups.push_back(emitter.concat({group.begin(), group.end()}, 1));
    }
    parts = std::move(groups);
  }
  return parts[0];
}

}  // namespace aneext::compiler
