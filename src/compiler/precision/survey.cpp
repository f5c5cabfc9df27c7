#include "compiler/precision/survey.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <vector>

#include "compiler/precision/factors.hpp"
#include "compiler/precision/homogeneity.hpp"
#include "compiler/precision/judge.hpp"
#include "compiler/precision/measure.hpp"
#include "compiler/prepare.hpp"
#include "compiler/work.hpp"
#include "core/half.hpp"
#include "core/text.hpp"

namespace aneext::compiler {
namespace {

// Below these peaks, a tensor's terms in a product come near R64's grid, and most of it is
// subnormal.
constexpr double kSmallPeak = 0x1p-8;
constexpr double kTinyPeak = 0x1p-12;

using Peaks = std::unordered_map<const mil::Value*, double>;

/// `wanted` says whether the lowest element counts. What is infinite in fp32 too does not. A weight
/// that is tiled or compressed gives its mean magnitude, as `room_of` takes that of a constant.
Peaks measure_peaks(const mil::Function& function, const mil::Block& body,
                    const std::unordered_map<const mil::Value*, bool>& wanted,
                    const Constants& arguments, const backends::LoadOptions& options) {
  std::vector<const mil::Value*> order;
  const ValueSet varying = find_varying(body);
  const mil::Block probe = observed(body, [&](mil::Emitter& e, const ValuePtr& value) {
    const auto found = wanted.find(value.get());
    if (found == wanted.end()) return ValuePtr{};
    order.push_back(value.get());
    const ValuePtr x = rank_of(value) == 0 ? e.reshape(value, {1}) : value;
    if (!varying.contains(value.get()))
      return e.reduce("reduce_mean", e.apply("abs", x), first_axes(rank_of(x)));
    Values ends = {e.reduce("reduce_max", x, first_axes(rank_of(x)))};
    if (found->second) ends.push_back(e.reduce("reduce_min", x, first_axes(rank_of(x))));
    return e.concat(ends, 0);
  });
  const Constants results = run_body(function, probe, arguments, options);
  Peaks peaks;
  for (std::size_t i = 0; i < order.size(); ++i) {
    const std::vector<float> ends = results[i]->floats();
    double& peak = peaks[order[i]];
    if (std::isfinite(ends[0])) peak = std::max(ends[0], 0.0F);
    if (ends.size() > 1 && ends[1] > kLowestNumber) peak = std::max<double>(peak, -ends[1]);
  }
  return peaks;
}

Values summed_operands(const Op& op) {
  if (homogeneity_of(op).law == Law::Product) return factors_of_product(op);
  return has_trait(op, Trait::Reduces) ? Values{op.input("x")} : Values{};
}

}  // namespace

double two_digits(double number) {
  if (!(number > 0) || std::isinf(number)) return number;
  const int shift = 1 - static_cast<int>(std::floor(std::log10(number)));
  const double unit = std::pow(10.0, std::abs(shift));
  return shift > 0 ? std::round(number * unit) / unit : std::round(number / unit) * unit;
}

double limit_of(const Op& op) { return multiply_adds(op) > 0 ? 32768 : kHalfMax; }

double room_of(const Op& op, const Risk& risk,
               const std::function<double(const ValuePtr&)>& peak_of) {
  double reach = peak_of(op.results[risk.result]);
  if (const Values operands = summed_operands(op); risk.sums_input && !operands.empty()) {
    // What the sum is if no term cancels. That is no typical size, so it needs less room.
    double bound = terms_summed(op);
    for (const ValuePtr& x : operands)
      bound *= x->constant ? magnitudes_of(*x->constant).typical : peak_of(x);
    reach = std::max(reach, 2 * bound / kLeastRoom);
  }
  return limit_of(op) / reach;
}

Survey survey(const mil::Function& function, Chip chip, std::span<const Risk> risks,
              const Constants& arguments, const backends::LoadOptions& options) {
  const Prepared prepared =
      prepare(function, target_for(chip), mil::calibration_in(function.attributes).ranges);
  const mil::Block& body = prepared.body;
  const ValueSet masks = find_masks(body);
  std::unordered_map<const mil::Value*, bool> wanted;
  for (const ValuePtr& param : body.params) {
    if (is_float_tensor(param) && count_of(param) > 0 && !masks.contains(param.get()))
      wanted[param.get()] = true;
  }
  for (const Risk& risk : risks) {
    const Op& op = body.ops[risk.op];
    wanted[op.results[risk.result].get()] = risk.has_low;
    if (!risk.sums_input) continue;
    for (const ValuePtr& operand : summed_operands(op)) wanted.emplace(operand.get(), true);
  }
  Peaks peaks = measure_peaks(function, body, wanted, arguments, options);

  Survey found;
  std::string beyond;  // The first that is past either end,
  std::string near;    // and the first that is near one.
  const auto weigh = [&](const ValuePtr& value, double limit, double room, const auto& name) {
    const double peak = peaks[value.get()];
    const auto planned = prepared.planned.find(value);
    const int exponent = planned == prepared.planned.end() ? 0 : planned->second.exponent;
    const bool is_telling =
        count_of(value) >= kManyElements || std::ranges::count(body.params, value) > 0;
    const bool is_small = is_telling && peak > 0 && peak < kSmallPeak;
    std::string& text = peak > limit || (is_small && peak < kTinyPeak) ? beyond : near;
    if (text.empty() && (is_small || peak > limit || room < kLeastRoom)) {
      text = cat(name(), is_small ? " reaches only " : " reaches ",
                 two_digits(std::ldexp(peak, -exponent)),
                 exponent != 0 ? ", which is far from what it was scaled for"
                 : is_small    ? ", where fp16 loses its digits"
                               : cat(", and its limit is ", limit));
    }
    found.overflows = found.overflows || peak > limit;
    found.room = std::min(found.room, room);
  };
  constexpr double kAnyRoom = std::numeric_limits<double>::infinity();
  for (std::size_t i = 0; i < body.params.size(); ++i) {
    weigh(body.params[i], kHalfMax, kAnyRoom,
          [&] { return cat("input ", quote(function.inputs[i].name)); });
  }
  for (const Risk& risk : risks) {
    const Op& op = body.ops[risk.op];
    const double room = risk.is_seen
                            ? kAnyRoom
                            : room_of(op, risk, [&](const ValuePtr& x) { return peaks[x.get()]; });
    weigh(op.results[risk.result], limit_of(op), room, [&] {
      return (op.origin.source == kNoSource ? op : function.body.ops[op.origin.source]).describe();
    });
  }
  found.cause = beyond.empty() ? near : beyond;
  return found;
}

}  // namespace aneext::compiler
