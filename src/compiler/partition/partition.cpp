#include "compiler/partition/partition.hpp"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "compiler/rewrite/kinds.hpp"
#include "compiler/rewrite/work.hpp"

// Units are given stages: the CPU has the even ones and the engine the odd ones, and no unit comes
// before one that it needs.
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

// No port holds a list, so all that lies between its making and its last use shares one stage.
void keep_lists_together(std::vector<Unit>& units, std::vector<Indices>& needs) {
  Indices last_use(units.size(), 0);
  for (std::size_t i = 0; i < units.size(); ++i) {
    for (const std::size_t need : needs[i]) {
      const Values& results = units[need].op().results;
      const auto is_list = [](const ValuePtr& value) { return !value->type.is_tensor(); };
      if (std::any_of(results.begin(), results.end(), is_list)) last_use[need] = i;
    }
  }
  for (std::size_t first = 0; first < units.size(); ++first) {
    std::size_t last = last_use[first];
    for (std::size_t i = first + 1; i <= last; ++i) {
      last = std::max(last, last_use[i]);
      if (units[i].is_weight) continue;
      units[i].send_to_cpu(18, "it runs while a list is in use, which only the CPU has");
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
    if ((is_reshape(op) || op.kind == "cast") && !needs[i].empty() &&
        !units[needs[i][0]].suits_engine()) {
      units[i].send_to_cpu(51, "it only reshapes or converts a result of the CPU");
    }
  }
}

class Stager {
 public:
  Stager(std::vector<Unit>& units, const Target& target)
      : units_(units), needs_(find_needs(units)), target_(target) {
    keep_lists_together(units_, needs_);
  }

  Indices run() {
    keep_views_with_their_source(units_, needs_);
    Indices stages = best_stages();
    if (!drop_stages_that_do_not_pay(stages)) return stages;
    keep_views_with_their_source(units_, needs_);
    return best_stages();
  }

 private:
  std::size_t parity_of(std::size_t unit) const { return units_[unit].suits_engine() ? 1 : 0; }

  // Each unit as early as it can be from stage `first` on; then the engine's as late as they can
  // be, which leaves in an early stage only what the CPU is waiting for.
  Indices stages_from(std::size_t first) const {
    Indices stages(units_.size(), first);
    for (std::size_t i = 0; i < units_.size(); ++i) {
      for (const std::size_t need : needs_[i]) stages[i] = std::max(stages[i], stages[need]);
      if (stages[i] % 2 != parity_of(i)) ++stages[i];
    }
    constexpr std::size_t kNone = std::numeric_limits<std::size_t>::max();
    Indices first_use(units_.size(), kNone);
    for (std::size_t i = units_.size(); i-- > 0;) {
      if (parity_of(i) == 1 && first_use[i] != kNone)
        stages[i] = first_use[i] - (first_use[i] + 1) % 2;
      for (const std::size_t need : needs_[i])
        first_use[need] = std::min(first_use[need], stages[i]);
    }
    return stages;
  }

  // The engine's stages in use, and then the CPU's.
  std::pair<std::size_t, std::size_t> count_stages(const Indices& stages) const {
    std::vector<bool> used(units_.size() + 3);
    for (std::size_t i = 0; i < units_.size(); ++i) {
      if (!units_[i].is_weight) used[stages[i]] = true;
    }
    std::size_t counts[2] = {0, 0};
    for (std::size_t stage = 0; stage < used.size(); ++stage)
      counts[stage % 2] += used[stage] ? 1 : 0;
    return {counts[1], counts[0]};
  }

  Indices best_stages() const {
    Indices cpu_first = stages_from(0);
    Indices engine_first = stages_from(1);
    return count_stages(engine_first) < count_stages(cpu_first) ? engine_first : cpu_first;
  }

  // A guess, for one core, that only has to tell much work from little.
  static double seconds_on_cpu(const Unit& unit) {
    constexpr double kMultiplyAddsPerSecond = 20e9;
    constexpr double kElementsPerSecond = 1e9;
    if (only_moves(unit.op())) return 0;
    return static_cast<double>(unit.multiply_adds) / kMultiplyAddsPerSecond +
           static_cast<double>(count_of(unit.op().results[0])) / kElementsPerSecond;
  }

  // The user asked for the engine, so its busiest stage stays however small it is.
  bool drop_stages_that_do_not_pay(const Indices& stages) {
    if (count_stages(stages).second == 0) return false;
    std::vector<double> seconds(units_.size() + 3);
    for (std::size_t i = 0; i < units_.size(); ++i) {
      if (!units_[i].is_weight && units_[i].suits_engine())
        seconds[stages[i]] += seconds_on_cpu(units_[i]);
    }
    const auto busiest = static_cast<std::size_t>(std::max_element(seconds.begin(), seconds.end()) -
                                                  seconds.begin());
    bool dropped = false;
    for (std::size_t i = 0; i < units_.size(); ++i) {
      if (units_[i].is_weight || !units_[i].suits_engine()) continue;
      if (stages[i] == busiest || seconds[stages[i]] >= target_.dispatch_seconds) continue;
      units_[i].send_to_cpu(51, "there is too little work around it to pay for a dispatch");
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

// If it splits any part, it clears the ports of all.
bool halve_crowded_parts(std::vector<Part>& parts, const std::vector<Unit>& units) {
  const auto is_crowded = [](const Part& part) {
    return part.has_too_many_ports() && part.units.size() > 1;
  };
  if (std::none_of(parts.begin(), parts.end(), is_crowded)) return false;
  for (const Part& part : std::exchange(parts, {})) {
    const std::size_t half = is_crowded(part) ? part.units.size() / 2 : 0;
    for (std::size_t i = 0; i < part.units.size(); ++i) {
      if (i == 0 || i == half)
        parts.push_back(
            {.device = part.device, .follows_port_limit = i > 0 || part.follows_port_limit});
      parts.back().units.push_back(part.units[i]);
      parts.back().multiply_adds += units[part.units[i]].multiply_adds;
    }
  }
  return true;
}

}  // namespace

std::vector<Part> partition(const Code& code, std::vector<Unit>& units, const Target& target) {
  const Indices stages = Stager(units, target).run();
  std::vector<Indices> by_stage(units.size() + 3);
  for (std::size_t i = 0; i < units.size(); ++i) {
    if (!units[i].is_weight) by_stage[stages[i]].push_back(i);
  }
  std::vector<Part> parts;
  ValueSet counted;
  std::int64_t weight_bytes = 0;
  for (std::size_t stage = 0; stage < by_stage.size(); ++stage) {
    const Device device = stage % 2 == 1 ? Device::Ane : Device::Cpu;
    for (const std::size_t index : by_stage[stage]) {
      weight_bytes += count_new_weights(units[index], counted);
      const bool is_full = device == Device::Ane && weight_bytes > kEngineWeightBytes;
      if (parts.empty() || parts.back().device != device || is_full) {
        parts.push_back({device});
        counted = {};
        weight_bytes = count_new_weights(units[index], counted);
      }
      parts.back().units.push_back(index);
      parts.back().multiply_adds += units[index].multiply_adds;
    }
  }
  do {
    connect(parts, units, code.results);
  } while (halve_crowded_parts(parts, units));
  return parts;
}

}  // namespace aneext::compiler
