#include "plants.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "mil/walk.hpp"

namespace aneext_double {
namespace {

namespace mil = aneext::mil;

struct OpPattern {
  bool matches(const mil::Op& op) const {
    if (op.kind != kind) return false;
    bool found = !first_value;
    mil::for_each_operand(op, [&](const mil::ValuePtr& value) {
      const mil::ConstantPtr& constant = value->constant;
      found = found || (constant && constant->data.size() > 0 && constant->number() == first_value);
    });
    return found;
  }

  std::string kind;
  std::optional<double> first_value = {};
};

struct Planted {
  bool is_in(const mil::Function& function) const {
    return std::ranges::all_of(ops, [&](const OpPattern& pattern) {
      return std::ranges::any_of(function.body.ops,
                                 [&](const mil::Op& op) { return pattern.matches(op); });
    });
  }

  Plant fault;
  std::vector<OpPattern> ops = {};
};

struct Plants {
  std::mutex mutex;
  std::vector<Planted> all;
};

Plants& plants() {
  static auto* only = new Plants;
  return *only;
}

void spoil(mil::Block& body, const OpPattern& pattern) {
  for (mil::Op& op : std::exchange(body.ops, {})) {
    const bool is_wrong = pattern.matches(op);
    body.ops.push_back(std::move(op));
    if (!is_wrong) continue;
    mil::ValuePtr& right = body.ops.back().results[0];
    const mil::ValuePtr result = std::exchange(right, mil::make_value(right->type));
    const std::array one{1.0};
    const mil::ValuePtr minuend =
        mil::make_value(mil::make_constant(result->type.dtype, {}, std::span<const double>(one)));
    body.ops.push_back({"sub", {{"x", minuend}, {"y", right}}, {result}});
  }
}

}  // namespace

bool add_plant(std::string_view fault, std::string_view ops) {
  constexpr std::array<std::string_view, 4> kFaults{"refused", "crashes", "unloadable", "wrong"};
  const auto known = std::ranges::find(kFaults, fault);
  if (known == kFaults.end() || ops.empty()) return false;
  Planted planted{static_cast<Plant>(known - kFaults.begin())};
  for (std::size_t start = 0; start < ops.size();) {
    const std::string op(ops.substr(start, ops.find('+', start) - start));
    const std::size_t equals = op.find('=');
    OpPattern& pattern = planted.ops.emplace_back(OpPattern{op.substr(0, equals)});
    if (equals != std::string::npos) pattern.first_value = std::strtod(&op[equals + 1], nullptr);
    start += op.size() + 1;
  }
  const std::lock_guard lock(plants().mutex);
  plants().all.push_back(std::move(planted));
  return true;
}

void clear_plants() {
  const std::lock_guard lock(plants().mutex);
  plants().all.clear();
}

bool has_plant(const mil::Module& module, Plant fault) {
  const std::lock_guard lock(plants().mutex);
  for (const Planted& planted : plants().all) {
    for (const mil::Function& function : module.functions) {
      if (planted.fault == fault && planted.is_in(function)) return true;
    }
  }
  return false;
}

void spoil_wrong_ops(mil::Module& module) {
  const std::lock_guard lock(plants().mutex);
  for (const Planted& planted : plants().all) {
    for (mil::Function& function : module.functions) {
      if (planted.fault == Plant::Wrong && planted.is_in(function))
        spoil(function.body, planted.ops.back());
    }
  }
}

}  // namespace aneext_double
