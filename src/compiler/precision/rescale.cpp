#include "compiler/precision/rescale.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <map>
#include <numbers>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/precision/factors.hpp"
#include "compiler/precision/homogeneity.hpp"
#include "compiler/precision/lift.hpp"
#include "compiler/precision/trial.hpp"
#include "compiler/precision/windows.hpp"
#include "core/text.hpp"

// Each op in turn chooses exponents for its operands that its law allows and that put its result
// in its window. An operand is made in that scale on demand: by scaling a constant, by making its
// product again with another constant, or else by a multiplication.
namespace aneext::compiler {
namespace {

// The largest power of two that fp16 holds as a normal number, with its inverse.
constexpr int kLongestStep = 14;
// Far past where any function that saturates has done so.
constexpr double kSaturated = 4096;
// fp32 has no more octaves than this.
constexpr int kWidestSearch = 280;

ValuePtr scaled_constant(const ValuePtr& value, int exponent) {
  const DType dtype = value->type.dtype;
  const double factor = std::ldexp(1.0, exponent);
  std::vector<float> numbers = value->constant->floats();
  for (float& number : numbers) {
    if (number > kLowestNumber) number = static_cast<float>(number * factor);
  }
  // An epsilon must not become zero.
  if (numbers.size() == 1 && value->constant->number() > 0) {
    const float least = dtype == DType::Float16 ? 0x1p-24F : std::numeric_limits<float>::min();
    numbers[0] = std::max(numbers[0], least);
  }
  return mil::make_value(mil::make_constant(dtype, shape_of(value), numbers), value->name);
}

bool is_known(const ValuePtr& value) { return value->constant && value->constant->has_data(); }

/// How far up a mask's constant can be scaled before fp16 no longer holds it.
int octaves_left(const mil::Constant& mask) {
  double peak = 1;
  for (const float number : mask.floats()) {
    if (std::abs(number) <= kHalfMax) peak = std::max<double>(peak, std::abs(number));
  }
  return std::ilogb(kHalfMax / peak);
}

/// A limit that the data never reaches may lie anywhere.
bool only_limits(const Op& op, const ValuePtr& operand) {
  return operand->constant && (op.kind == "maximum" || op.kind == "minimum" || op.kind == "clip");
}

using Pair = std::array<int, 2>;

class Rescaler {
 public:
  Rescaler(const mil::Block& body, const ValueMagnitudes& ranges, PassContext& context)
      : body_(body), ir_(body), ranges_(ranges), windows_(body, ranges), context_(context) {
    for (const ValuePtr& param : body.params) define(param, param, 0);
  }

  mil::Block run() {
    for (const Op& op : body_.ops) {
      origin_ = op.origin;
      visit(op);
    }
    mil::Block block{body_.params, {}, {}};
    for (const ValuePtr& result : body_.results) {
      if (const Op* producer = ir_.producer(result)) origin_ = producer->origin;
      block.results.push_back(at(result, 0));
    }
    block.ops = list_.builder.take();
    mil::remove_dead_ops(block);
    keep_records_of(block);
    return block;
  }

  PlannedRanges take_plan() { return std::move(planned_); }

 private:
  struct Versions {
    int made = 0;  ///< The exponent that its op gives it.
    std::map<int, ValuePtr> by_exponent = {};
    Pair factors = {};  ///< Of a product: the exponents of its operands.
  };

  void visit(const Op& op) {
    bool varies = false;
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      varies = varies || !(value->constant || weights_.contains(value.get()));
    });
    if (!varies) {
      for (const ValuePtr& result : op.results) weights_.insert(result.get());
    }
    const auto [law, degree] = varies ? homogeneity_of(op) : Homogeneity{};
    if (law == Law::Product) {
      const Pair exponents = choose_factors(op, static_cast<int>(degree));
      define_results(op, emit_product(op, exponents),
                     exponents[0] + static_cast<int>(degree) * exponents[1]);
      versions_[op.results[0].get()].factors = exponents;
    } else if (law == Law::None || law == Law::Saturates) {
      mil::Substitution true_values;
      mil::for_each_operand(op, [&](const ValuePtr& value) {
        if (versions_.contains(value.get()))
          true_values[value] = law == Law::Saturates ? saturated(value) : at(value, 0);
      });
      Op copy = op;
      mil::substitute(copy, true_values);
      list_.builder.keep(std::move(copy));
      define_results(op, op.results, 0);
    } else {
      visit_homogeneous(op, law, degree);
    }
  }

  void visit_homogeneous(const Op& op, Law law, double degree) {
    const int exponent = choose_shared(op, law, degree);
    const int gain = law == Law::Norm ? choose_gain(op) : 0;
    Op scaled = op;
    for (mil::Argument& argument : scaled.args) {
      const bool is_gain = argument.name == "gamma" || argument.name == "beta";
      const int wanted =
          law == Law::Norm && is_gain ? gain : exponent * degree_of_argument(op, argument.name);
      for (ValuePtr& value : argument.values) value = at(value, wanted);
    }
    Values results = emit(op, std::move(scaled), exponent != 0 || gain != 0);
    if (law == Law::Logarithm && exponent != 0)
      results[0] = list_.apply("sub", results[0], exponent * std::numbers::ln2);
    define_results(op, results, law == Law::Power ? static_cast<int>(exponent * degree) : gain);
  }

  /// A norm's result has the scale of its gain and offset.
  int choose_gain(const Op& norm) {
    if (!norm.has("gamma")) return 0;
    ScaleWindow allowed = window(norm.results[0]);
    for (const char* name : {"gamma", "beta"}) {
      if (norm.has(name)) allowed.limit_to(window(norm.input(name)).high);
    }
    return allowed.settle(0);
  }

  /// The one exponent of the operands of an op that is no product.
  int choose_shared(const Op& op, Law law, double degree) {
    ScaleWindow allowed;
    std::vector<int> candidates;
    int low = ScaleWindow::kOpen;
    const bool may_mask = degree == 1 && !window(op.results[0]).is_bounded();
    for (const mil::Argument& argument : op.args) {
      const int power = degree_of_argument(op, argument.name);
      for (const ValuePtr& value : argument.values) {
        if (power == 0 || !is_float_tensor(value) || only_limits(op, value)) continue;
        if (may_mask && value->constant) {
          if (is_known(value)) allowed.limit_to(octaves_left(*value->constant));
          continue;
        }
        const ScaleWindow own = window(value);
        if (power == 2) {
          allowed.limit_to(std::max(own.high, 0) / 2);
          continue;
        }
        allowed.limit_to(own.high);
        // The largest operand says how small the errors must be.
        if (own.is_bounded() && !is_weight(value)) low = std::min(low, own.low);
        if (is_weight(value)) continue;
        // One that can be made in any scale at no cost follows the others.
        candidates.insert(can_absorb(value) ? candidates.end() : candidates.begin(), home(value));
      }
    }
    // Scaling a table would copy it, and moving data needs no scale of its own.
    if (candidates.empty()) return 0;
    if (has_trait(op, Trait::MovesData) && op.has("x")) return candidates[0];

    const ScaleWindow result = law == Law::Power ? window(op.results[0]) : ScaleWindow{};
    if (degree == 1 && result.is_bounded()) {
      allowed.low = result.low;
      allowed.limit_to(result.high);
    } else if (low < ScaleWindow::kOpen) {
      allowed.low = std::min(low, allowed.high);
    }
    if (degree != 0 && degree != 1) return choose_for_power(allowed, result, degree, candidates[0]);
    // With nothing known of the result, as of masked scores, true values are the safest.
    if (may_mask) return allowed.nearest(0);
    candidates.push_back(0);
    const auto fits = std::ranges::find_if(candidates, [&](int e) { return allowed.holds(e); });
    return fits != candidates.end() ? *fits : allowed.settle(0);
  }

  static int choose_for_power(ScaleWindow operand, ScaleWindow result, double degree, int given) {
    // How far outside a window, where overflow is much worse, or else how near its ends.
    const auto strain = [](ScaleWindow window, double exponent) {
      const double outside =
          8 * std::max(exponent - window.high, 0.0) + std::max(window.low - exponent, 0.0);
      const double middle = window.is_bounded() ? (window.low + window.high) / 2.0 : 0;
      return outside + std::abs(exponent - middle) / 1024;
    };
    const auto is_whole = [&](int e) { return std::fmod(e * degree, 1) == 0; };
    for (const int e : {given, 0}) {
      if (is_whole(e) && operand.holds(e) && result.holds(static_cast<int>(e * degree))) return e;
    }
    std::pair<double, int> best{std::numeric_limits<double>::infinity(), 0};
    for (int e = -kWidestSearch; e <= kWidestSearch; ++e) {
      if (is_whole(e)) best = std::min(best, {strain(operand, e) + strain(result, e * degree), e});
    }
    return best.second;
  }

  /// The exponents of the operands of a product, or with `sign` -1 of a quotient.
  Pair choose_factors(const Op& op, int sign) {
    const Values factors = factors_of_product(op);
    const Pair signs = {1, sign};
    ScaleWindow result = window(op.results[0]);
    if (op.has("bias")) result.limit_to(window(op.input("bias")).high);
    Pair exponents = {home(factors[0]), home(factors[1])};
    if (!result.is_bounded()) {
      // It may be a mask, whose constant is not to be touched.
      for (const std::size_t side : {0U, 1U}) {
        if (factors[side]->constant) exponents[side] = 0;
      }
      return exponents;
    }
    const auto total = [&] { return exponents[0] + sign * exponents[1]; };
    const auto approach = [&](std::size_t side, int wanted) {
      const int moved = exponents[side] + signs[side] * (wanted - total());
      exponents[side] = window(factors[side]).nearest(moved);
    };
    // A constant takes any scale at no cost, and so can bring back true values.
    const int target = result.settle(total());
    for (const std::size_t side : {0U, 1U}) {
      if (!takes_any_scale(factors[side])) continue;
      if (result.holds(0)) approach(side, 0);
      if (!result.holds(total())) approach(side, target);
    }
    if (result.holds(total())) return exponents;

    // The operand that is cheaper to scale moves first, or else that with the most room.
    const auto room = [&](std::size_t side) {
      const ScaleWindow own = window(factors[side]);
      const bool rises = signs[side] * (target - total()) > 0;
      if (!own.is_bounded()) return -1;
      return rises ? own.high - exponents[side] : exponents[side] - own.low;
    };
    const auto rank = [&](std::size_t side) {
      const ValuePtr& factor = factors[side];
      const bool is_free = is_weight(factor) || can_absorb(factor);
      // The weights of a long softmax need their share, or M1 flushes the small ones (R32).
      return std::pair(is_free || weighs_by_long_softmax(ir_, op) ? 0 : count_of(factor),
                       -room(side));
    };
    const std::size_t first = rank(1) < rank(0) ? 1 : 0;
    // It keeps some room of its own, unless nothing else will do.
    for (const int share : {2, 2, 1}) {
      for (const std::size_t side : {first, 1 - first}) {
        const bool is_free = !is_weight(factors[side]) || takes_any_scale(factors[side]);
        if (is_free && room(side) > 0 && !result.holds(total())) {
          const int before = exponents[side];
          const int most = std::max(room(side) / share, 1);
          approach(side, target);
          exponents[side] = std::clamp(exponents[side], before - most, before + most);
        }
      }
    }
    // Losing small numbers is better than overflowing.
    const std::size_t side = is_weight(factors[0]) ? 1 : 0;
    if (total() > result.high) exponents[side] -= signs[side] * (total() - result.high);
    return exponents;
  }

  Values emit_product(const Op& op, Pair exponents) {
    const Values factors = factors_of_product(op);
    const Values scaled = {at(factors[0], exponents[0]), at(factors[1], exponents[1])};
    Op product = op;
    if (op.has("values")) {
      product.set({"values", scaled});
    } else {
      product.set({"x", scaled[0]});
      product.set({op.has("y") ? "y" : "weight", scaled[1]});
    }
    if (op.has("bias")) product.set({"bias", at(op.input("bias"), exponents[0] + exponents[1])});
    return emit(op, std::move(product), exponents != Pair{});
  }

  Values emit(const Op& op, Op scaled, bool is_changed) {
    for (ValuePtr& result : scaled.results) result = mil::make_value(result->type, result->name);
    if (is_changed && !has_trait(op, Trait::MovesData)) changed_.insert(scaled.results[0].get());
    const Values results = scaled.results;
    list_.builder.keep(std::move(scaled));
    list_.builder.set_origin(origin_);
    return results;
  }

  /// The constant operand of the product that makes `value`, but for views, if making that again
  /// costs nothing.
  std::optional<std::size_t> can_absorb(const ValuePtr& value) {
    const Op* op = ir_.producer(value);
    if (op == nullptr || is_weight(value)) return {};
    if (is_view(*op)) return ir_.sole_producer(value) ? can_absorb(op->input("x")) : std::nullopt;
    if (homogeneity_of(*op).law != Law::Product) return {};
    if (has_trait(*op, Trait::Contracts) && ir_.sole_producer(value) == nullptr) return {};
    const Values factors = factors_of_product(*op);
    if (takes_any_scale(factors[1])) return 1;
    return takes_any_scale(factors[0]) ? std::optional<std::size_t>(0) : std::nullopt;
  }

  /// Null if the constant or the sums would leave their windows.
  ValuePtr absorbed(const ValuePtr& value, int exponent) {
    const std::optional<std::size_t> side = can_absorb(value);
    if (!side) return nullptr;
    const Op& op = *ir_.producer(value);
    if (is_view(op)) {
      Op view = op;
      const ValuePtr inner = absorbed(op.input("x"), exponent);
      if (!inner) return nullptr;
      view.set({"x", inner});
      const ValuePtr result = emit(op, std::move(view), false)[0];
      plan(value, result, exponent, false);
      return result;
    }
    const Versions& known = versions_.at(value.get());
    Pair exponents = known.factors;
    const int sign = *side == 1 ? static_cast<int>(homogeneity_of(op).degree) : 1;
    exponents[*side] += sign * (exponent - known.made);
    const bool sums = has_trait(op, Trait::Contracts);
    if (!window(factors_of_product(op)[*side]).holds(exponents[*side]) ||
        (sums && !window(value).holds(exponent))) {
      return nullptr;
    }
    const ValuePtr result = emit_product(op, exponents)[0];
    plan(value, result, exponent, false);
    return result;
  }

  /// `value` times 2^exponent.
  ValuePtr at(const ValuePtr& value, int exponent) {
    if (!is_float_tensor(value)) exponent = 0;
    Versions& known = versions_[value.get()];
    if (known.by_exponent.empty()) known.by_exponent[0] = value;
    if (const auto found = known.by_exponent.find(exponent); found != known.by_exponent.end())
      return found->second;
    ValuePtr result =
        takes_any_scale(value) ? scaled_weight(value, exponent) : absorbed(value, exponent);
    if (!result) {
      const int step = std::clamp(exponent - known.made, -kLongestStep, kLongestStep);
      const ValuePtr before = at(value, exponent - step);
      list_.builder.set_origin(origin_);
      result = list_.scale(before, std::ldexp(1.0, step));
      changed_.insert(result.get());
      plan(value, result, exponent, true);
    }
    return known.by_exponent[exponent] = result;
  }

  bool takes_any_scale(const ValuePtr& value) const {
    return is_known(value) || scales_of_compressed(ir_.producer(value)) != nullptr;
  }

  /// A compressed one stays so.
  ValuePtr scaled_weight(const ValuePtr& value, int exponent) {
    if (value->constant) return scaled_constant(value, exponent);
    const Op& op = *ir_.producer(value);
    const mil::Argument& scales = *scales_of_compressed(&op);
    Op scaled = op;
    scaled.set({scales.name, scaled_constant(scales.values[0], exponent)});
    return emit(op, std::move(scaled), false)[0];
  }

  /// The true values of `value`, clipped if fp16 could not hold them.
  ValuePtr saturated(const ValuePtr& value) {
    const int made = versions_.at(value.get()).made;
    const double limit = std::ldexp(kSaturated, made);
    if (window(value).high >= 0 || made >= 0 || limit < 0x1p-14) return at(value, 0);
    list_.builder.set_origin(origin_);
    ValuePtr result = list_.clip(at(value, made), -limit, limit);
    changed_.insert(result.get());
    for (int left = -made; left > 0; left -= kLongestStep)
      result = list_.scale(result, std::ldexp(1.0, std::min(left, kLongestStep)));
    return result;
  }

  /// The exponent with which a reader gets `value` unless it has reason to want another.
  int home(const ValuePtr& value) {
    if (is_weight(value) && !takes_any_scale(value)) return 0;
    const auto found = versions_.find(value.get());
    return window(value).settle(found == versions_.end() ? 0 : found->second.made);
  }

  ScaleWindow window(const ValuePtr& value) { return windows_.of(value); }
  bool is_weight(const ValuePtr& value) const {
    return value->constant || weights_.contains(value.get());
  }

  void define_results(const Op& op, const Values& results, int exponent) {
    for (std::size_t i = 0; i < results.size(); ++i)
      define(op.results[i], results[i], is_float_tensor(results[i]) ? exponent : 0);
  }

  void define(const ValuePtr& value, const ValuePtr& held, int exponent) {
    versions_[value.get()] = {exponent, {{exponent, held}}};
    plan(value, held, exponent, false);
  }

  void plan(const ValuePtr& value, const ValuePtr& held, int exponent, bool only_rescales) {
    const auto found = ranges_.find(value.get());
    if (found == ranges_.end()) return;
    mil::Magnitudes range = found->second;
    for (double* size : {&range.peak, &range.typical, &range.least, &range.lowest_peak})
      *size = std::ldexp(*size, exponent);
    planned_[held] = {range, exponent, only_rescales};
  }

  // Only the ops that turned out to be needed are noted.
  void keep_records_of(const mil::Block& block) {
    ValueSet living;
    for (const ValuePtr& param : block.params) living.insert(param.get());
    for (const Op& op : block.ops) {
      for (const ValuePtr& result : op.results) living.insert(result.get());
      if (op.results.empty() || !changed_.contains(op.results[0].get()) ||
          op.origin.source == kNoSource) {
        continue;
      }
      context_.note(op, has_trait(op, Trait::Contracts) ? Rule::FixedPointSums : Rule::Fp16Range,
                    "it is scaled by a power of two, to suit the range of the samples");
    }
    std::erase_if(planned_, [&](const auto& entry) { return !living.contains(entry.first.get()); });
  }

  const mil::Block& body_;
  const UseDef ir_;
  const ValueMagnitudes& ranges_;
  ScaleWindows windows_;
  PassContext& context_;
  OpList list_;
  mil::Origin origin_;
  std::unordered_map<const mil::Value*, Versions> versions_;
  ValueSet weights_;
  ValueSet changed_;
  PlannedRanges planned_;
};

}  // namespace

PlannedRanges rescale(mil::Block& body, const ValueMagnitudes& ranges, PassContext& context) {
  Rescaler rescaler(body, ranges, context);
  mil::Block rescaled = rescaler.run();
  PlannedRanges planned = rescaler.take_plan();
  body = std::move(rescaled);
  return planned;
}

}  // namespace aneext::compiler
