#include "compiler/precision/streams.hpp"

#include <algorithm>
#include <unordered_map>

#include "compiler/precision/homogeneity.hpp"

namespace aneext::compiler {
namespace {

// A stream is scaled up only as far as its products need, and only if it then has room to grow.
constexpr int kSharedOctaves = 4;
constexpr int kMinOctaves = 8;

bool joins(const Op& op) { return op.kind == "add" || has_trait(op, Trait::MovesData); }

/// Disjoint sets of values.
class Streams {
 public:
  const mil::Value* of(const mil::Value* value) {
    const mil::Value* root = value;
    while (parents_.contains(root)) root = parents_.at(root);
    while (value != root) value = std::exchange(parents_.at(value), root);
    return root;
  }

  void join(const mil::Value* a, const mil::Value* b) {
    a = of(a);
    b = of(b);
    if (a != b) parents_[a] = b;
  }

 private:
  std::unordered_map<const mil::Value*, const mil::Value*> parents_;
};

struct Stream {
  ScaleWindow window = {};
  int saved = 0;  ///< The multiplications that one scale saves, less those that it costs.
};

}  // namespace

void share_scales_along_sums(const mil::Block& body, WindowMap& windows) {
  const auto is_ranged = [&](const ValuePtr& value) {
    return !value->constant && windows.contains(value.get());
  };
  Streams sets;
  Values members;
  std::ranges::copy_if(body.params, std::back_inserter(members), is_ranged);
  for (const Op& op : body.ops) {
    for (const ValuePtr& result : op.results) {
      if (!is_ranged(result)) continue;
      members.push_back(result);
      for (const ValuePtr& operand : joins(op) ? operands_in_role(op, Role::Data) : Values{}) {
        if (is_ranged(operand)) sets.join(result.get(), operand.get());
      }
    }
  }

  std::unordered_map<const mil::Value*, Stream> streams;
  const auto count = [&](const Values& values, int saved) {
    for (const ValuePtr& value : values) {
      if (is_ranged(value)) streams[sets.of(value.get())].saved += saved;
    }
  };
  count(body.params, -1);
  count(body.results, -1);
  for (const Op& op : body.ops) {
    if (joins(op) || op.results.empty()) continue;
    const Law law = homogeneity_of(op).law;
    if (law == Law::None || law == Law::Saturates) count(operands_in_role(op, Role::Data), -1);
    if (has_trait(op, Trait::Contracts)) {
      const ValuePtr& sums = op.results[0];
      count({sums}, is_ranged(sums) && windows.at(sums.get()).low > 0 ? 1 : 0);
    } else if (!op.has("gamma")) {
      count(op.results, -1);
    }
  }
  for (const ValuePtr& value : members) {
    ScaleWindow& shared = streams[sets.of(value.get())].window;
    const ScaleWindow own = windows.at(value.get());
    shared = {std::max(shared.low, own.low), std::min(shared.high, own.high)};
  }
  for (const ValuePtr& value : members) {
    const auto [shared, saved] = streams.at(sets.of(value.get()));
    if (saved > 0 && shared.high - shared.low >= kMinOctaves)
      windows.at(value.get()) = {shared.low, shared.low + kSharedOctaves};
  }
}

}  // namespace aneext::compiler
