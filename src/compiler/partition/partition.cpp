#include "compiler/partition/partition.hpp"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "compiler/work.hpp"

// Each unit is given a level, and the levels run in order: the even ones on the CPU, the odd ones
// on the engine. No unit has a lower level than one that it needs.
namespace aneext::compiler {
namespace {

using Indices = std::vector<std::size_t>;

// For each unit, the earlier ones that it needs.
std::vector<Indices> find_needs(const std::vector<Unit>& units) {
  std::vector<Indices> needs(units.size());
  std::unordered_map<const mil::Value*, std::size_t> latest;
  for (std::size_t i = 0; i < units.size(); ++i) {
    if (units[i].is_weight) continue;
    mil::for_each_operand(units[i].op(), [&](const ValuePtr& value) {
      if (value->constant) return;
      const auto found = latest.find(value.get());
      if (found != latest.end() && found->second != i) needs[i].push_back(found->second);
      if (value->type.is_state()) latest[value.get()] = i;
    });
    for (const ValuePtr& result : units[i].op().results) latest[result.get()] = i;
  }
  return needs;
}

// No port holds a list, so all that lies between its making and its last use shares one level.
void keep_lists_together(std::vector<Unit>& units, std::vector<Indices>& needs) {
  Indices last_use(units.size(), 0);
  for (std::size_t i = 0; i < units.size(); ++i) {
    for (const std::size_t need : needs[i]) {
      const Values& results = units[need].op().results;
      const auto is_list = [](const ValuePtr& value) { return !value->type.is_tensor(); };
      if (std::ranges::any_of(results, is_list)) last_use[need] = i;
    }
  }
  for (std::size_t first = 0; first < units.size(); ++first) {
    std::size_t last = last_use[first];
    for (std::size_t i = first + 1; i <= last; ++i) {
      last = std::max(last, last_use[i]);
      if (units[i].is_weight) continue;
      units[i].send_to_cpu(Rule::MissingOps,
                           "it runs while a list is in use, which only the CPU has");
      for (const std::size_t need : needs[i]) {
        if (need < first) needs[first].push_back(need);
      }
      needs[i].push_back(first);
    }
    first = std::max(first, last);
  }
}

// What only renames or converts a result of the CPU stays there.
void keep_views_with_their_source(std::vector<Unit>& units, const std::vector<Indices>& needs) {
  for (std::size_t i = 0; i < units.size(); ++i) {
    const Op& op = units[i].op();
    if ((has_trait(op, Trait::Reshapes) || op.kind == "cast") && !needs[i].empty() &&
        !units[needs[i][0]].suits_engine()) {
      units[i].send_to_cpu(Rule::DispatchCost, "it only reshapes or converts a result of the CPU");
    }
  }
}

class Scheduler {
 public:
  Scheduler(std::vector<Unit>& units, const Target& target)
      : units_(units), needs_(find_needs(units)), target_(target) {
    keep_lists_together(units_, needs_);
  }

  Indices run() {
    keep_views_with_their_source(units_, needs_);
    Indices levels = best_levels();
    if (!drop_levels_that_do_not_pay(levels)) return levels;
    keep_views_with_their_source(units_, needs_);
    return best_levels();
  }

 private:
  std::size_t parity_of(std::size_t unit) const { return units_[unit].suits_engine() ? 1 : 0; }

  // Schedules each unit as early as possible from level `first` on, and then the engine's units as
  // late as possible, so that an early level keeps only what the CPU is waiting for.
  Indices levels_from(std::size_t first) const {
    Indices levels(units_.size(), first);
    for (std::size_t i = 0; i < units_.size(); ++i) {
      for (const std::size_t need : needs_[i]) levels[i] = std::max(levels[i], levels[need]);
      if (levels[i] % 2 != parity_of(i)) ++levels[i];
    }
    constexpr std::size_t kNone = std::numeric_limits<std::size_t>::max();
    Indices first_use(units_.size(), kNone);
    for (std::size_t i = units_.size(); i-- > 0;) {
      if (parity_of(i) == 1 && first_use[i] != kNone)
        levels[i] = first_use[i] - (first_use[i] + 1) % 2;
      for (const std::size_t need : needs_[i])
        first_use[need] = std::min(first_use[need], levels[i]);
    }
    return levels;
  }

  // How many levels the engine uses, and how many the CPU.
  std::pair<std::size_t, std::size_t> count_levels(const Indices& levels) const {
    std::vector<bool> used(units_.size() + 3);
    for (std::size_t i = 0; i < units_.size(); ++i) {
      if (!units_[i].is_weight) used[levels[i]] = true;
    }
    std::size_t counts[2] = {0, 0};
    for (std::size_t level = 0; level < used.size(); ++level)
      counts[level % 2] += used[level] ? 1 : 0;
    return {counts[1], counts[0]};
  }

  Indices best_levels() const {
    Indices cpu_first = levels_from(0);
    Indices engine_first = levels_from(1);
    return count_levels(engine_first) < count_levels(cpu_first) ? engine_first : cpu_first;
  }

  // A guess, for one core, that only has to tell much work from little.
  static double seconds_on_cpu(const Unit& unit) {
    constexpr double kMultiplyAddsPerSecond = 20e9;
    constexpr double kElementsPerSecond = 1e9;
    if (has_trait(unit.op(), Trait::MovesData)) return 0;
    return static_cast<double>(unit.multiply_adds) / kMultiplyAddsPerSecond +
           static_cast<double>(count_of(unit.op().results[0])) / kElementsPerSecond;
  }

  // The user asked for the engine, so its busiest level stays however small it is.
  bool drop_levels_that_do_not_pay(const Indices& levels) {
    if (count_levels(levels).second == 0) return false;
    std::vector<double> seconds(units_.size() + 3);
    for (std::size_t i = 0; i < units_.size(); ++i) {
      if (!units_[i].is_weight && units_[i].suits_engine())
        seconds[levels[i]] += seconds_on_cpu(units_[i]);
    }
    const auto busiest =
        static_cast<std::size_t>(std::ranges::max_element(seconds) - seconds.begin());
    bool dropped = false;
    for (std::size_t i = 0; i < units_.size(); ++i) {
      if (units_[i].is_weight || !units_[i].suits_engine()) continue;
      if (levels[i] == busiest || seconds[levels[i]] >= target_.dispatch_seconds) continue;
      units_[i].send_to_cpu(Rule::DispatchCost,
                            "there is too little work around it to pay for a dispatch");
      dropped = true;
    }
    return dropped;
  }

  std::vector<Unit>& units_;
  std::vector<Indices> needs_;
  const Target& target_;
};

// The bytes of the weights of `unit` that are not among `counted`, to which they are added.
std::int64_t count_new_weights(const Unit& unit, ValueSet& counted) {
  std::int64_t bytes = 0;
  for (const Op& op : unit.lowered.ops) {
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (value->constant && rank_of(value) > 0 && counted.insert(value.get()).second)
        bytes += stored_bytes(value);
    });
  }
  return bytes;
}

}  // namespace

std::vector<Cluster> partition(const mil::Block& body, std::vector<Unit>& units,
                               const Target& target) {
  const Indices levels = Scheduler(units, target).run();
  std::vector<Indices> by_level(units.size() + 3);
  for (std::size_t i = 0; i < units.size(); ++i) {
    if (!units[i].is_weight) by_level[levels[i]].push_back(i);
  }
  std::vector<Cluster> clusters;
  ValueSet counted;
  std::int64_t weight_bytes = 0;
  for (std::size_t level = 0; level < by_level.size(); ++level) {
    const Device device = level % 2 == 1 ? Device::Ane : Device::Cpu;
    for (const std::size_t index : by_level[level]) {
      weight_bytes += count_new_weights(units[index], counted);
      const bool is_full = device == Device::Ane && weight_bytes > kEngineWeightBytes;
      if (clusters.empty() || clusters.back().device != device || is_full) {
        clusters.push_back({device});
        counted = {};
        weight_bytes = count_new_weights(units[index], counted);
      }
      clusters.back().units.push_back(index);
      clusters.back().multiply_adds += units[index].multiply_adds;
    }
  }
  connect(clusters, units, body.results);
  split_at_port_limit(clusters, units, body.results);
  return clusters;
}

}  // namespace aneext::compiler
