#include "compiler/precision/mask_parts.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "backends/registry.hpp"
#include "compiler/passes.hpp"
#include "core/dtype.hpp"
#include "core/half.hpp"
#include "core/limits.hpp"

namespace aneext::compiler {
namespace {

constexpr int kMaxMaskSteps = 48;
constexpr std::size_t kMaxOffsets = 4;
constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();
constexpr double kLowestFloat = std::numeric_limits<float>::lowest();
// A term that stays above this is a bias, which needs no care.
constexpr double kLowestBias = -1024;
// From this size, a factor is what makes a mask of flags.
constexpr double kLargeFactor = 4096;
// A smaller factor would bring a saturated offset within reach of the scores.
constexpr double kMildFactor = 1.0 / 32;
// With a larger factor, no number of fp16 but 0 gives one that fp16 holds.
constexpr double kVastFactor = 0x1p40;

double depth_of(double x) {
  if (x == kMinusInfinity) return kInfiniteDepth;
  if (x < kLowestFloat / 2) return kInfiniteDepth / 2;
  // Only the order of the others matters.
  return x < limits::kAbsorbingMask ? 1 + std::log2(x / limits::kAbsorbingMask) / 16 : 0;
}

double lowest_of(const transforms::Range& range, double factor) {
  return std::min(range.low * factor, range.high * factor);
}

// A `tile` that only repeats axes of length 1.
bool only_broadcasts(const Op& op) {
  return op.kind == "tile" && std::ranges::equal(op.shape("x"), shape_of(op.results[0]),
                                                 [](std::int64_t from, std::int64_t to) {
                                                   return from == 1 || from == to;
                                                 });
}

}  // namespace

MaskSplitter::MaskSplitter(Rewriter& rewriter, const Values& inputs, const ValueSet& activations,
                           transforms::Ranges& ranges)
    : rewriter_(rewriter),
      activations_(activations),
      ranges_(ranges),
      if_flags_(rewriter),
      pool_(backends::evaluate) {
  for (const ValuePtr& input : inputs) {
    if (input->type.is_tensor()) if_flags_.assume(input, transforms::Range::between(0, 1));
  }
}

ValuePtr MaskSplitter::emit(std::string kind, std::vector<mil::Argument> args) {
  const Op op = mil::with_results({std::move(kind), std::move(args)});
  const std::vector<mil::ConstantPtr> folded = folder_.fold(op);
  return folded.empty() ? rewriter_.insert(op) : mil::make_value(folded[0]);
}

ValuePtr MaskSplitter::saturated(const ValuePtr& x) {
  return ranges_.of(x).low < -kHalfMax ? apply("maximum", x, -kHalfMax) : x;
}

ValuePtr MaskSplitter::total(const Values& offsets) {
  ValuePtr all;
  for (const ValuePtr& offset : offsets)
    all = saturated(all ? add(all, saturated(offset)) : offset);
  return all;
}

MaskParts MaskSplitter::split_mask(const ValuePtr& mask) {
  if (const auto known = masks_.find(mask); known != masks_.end()) return known->second;
  if (mask->type.dtype == DType::Bool) {
    return masks_[mask] = {.depth = scale(apply("sub", 1, widened(mask)), kInfiniteDepth)};
  }
  const std::optional<MaskParts> parts = find(mask, 1, true, 0);
  return masks_[mask] = parts ? *parts : plain(mask, 1, true);
}

MaskParts MaskSplitter::plain(const ValuePtr& value, double factor, bool is_mask) {
  const transforms::Range range = ranges_.of(value);
  if (range.peak() == 0 && !range.may_be_nan) return {};
  const ValuePtr term = scale(widened(value), factor);
  return is_mask && !is_activation(value) ? MaskParts{.offsets = {term}}
                                          : MaskParts{.scores = term};
}

// Whether a term is a huge positive number for some flags, and so may cancel a mask beside it.
bool MaskSplitter::rises(const ValuePtr& value, double factor) {
  if (is_activation(value)) return false;
  const double highest = -lowest_of(if_flags_.of(value), -factor);
  return highest > kHalfMax && std::isfinite(highest);
}

std::optional<MaskParts> MaskSplitter::find(const ValuePtr& value, double factor, bool is_mask,
                                            int steps) {
  is_mask = is_mask && !is_activation(value);
  const std::tuple key{value, factor, is_mask};
  if (const auto known = found_.find(key); known != found_.end()) return known->second;
  std::optional<MaskParts> parts;
  if (value->constant && value->constant->has_data()) {
    if (lowest_of(ranges_.of(value), factor) < kLowestBias)
      parts = of_constant(*value->constant, factor);
    return found_[key] = parts;
  }
  const Op* op = rewriter_.producer(value);
  if (op != nullptr && op->results.size() == 1 && steps < kMaxMaskSteps)
    parts = look_into(*op, factor, is_mask, steps + 1);
  if (!parts && is_mask) parts = of_any(value, factor);
  return found_[key] = parts;
}

std::optional<MaskParts> MaskSplitter::look_into(const Op& op, double factor, bool is_mask,
                                                 int steps) {
  if (op.kind == "add" || op.kind == "sub") return of_sum(op, factor, is_mask, steps);
  if (const auto scaled = as_scaled(&op)) {
    factor *= scaled->factor;
    if (std::abs(factor) >= kLargeFactor) return of_flags(scaled->value, factor, is_mask);
    return std::abs(factor) > 0 ? find(scaled->value, factor, is_mask, steps) : std::nullopt;
  }
  if (op.kind == "mul") return of_gated(op, factor, steps);
  if (op.kind == "maximum" && factor > 0) {
    // A floor under the sum of scores and a mask, against overflow.
    for (const auto& [x, floor] : transforms::operand_orders(op)) {
      const double deepest = depth_of(scalar_of(floor).value_or(0) * factor);
      std::optional<MaskParts> parts = deepest > 0 ? find(x, factor, is_mask, steps) : std::nullopt;
      if (!parts) continue;
      if (parts->depth) parts->depth = apply("minimum", parts->depth, deepest);
      parts->absorbs = parts->depth != nullptr;
      return parts;
    }
  }
  if (op.kind == "select" || has_trait(op, Trait::MovesData))
    return of_choice(op, factor, is_mask, steps);
  return {};
}

MaskParts MaskSplitter::of_constant(const mil::Constant& constant, double factor) {
  std::vector<float> offsets = constant.floats();
  std::vector<float> depths(offsets.size());
  MaskParts parts;
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    const float x = offsets[i] * static_cast<float>(factor);
    depths[i] = static_cast<float>(depth_of(x));
    offsets[i] = depths[i] > 0 ? 0 : x;
    parts.absorbs = parts.absorbs || (depths[i] > 0 && std::isfinite(x));
  }
  const auto part = [&](const std::vector<float>& numbers) -> ValuePtr {
    if (std::ranges::all_of(numbers, [](float x) { return x == 0; })) return nullptr;
    return mil::make_value(mil::make_constant(DType::Float32, constant.type.shape, numbers));
  };
  if (const ValuePtr offset = part(offsets)) parts.offsets = {offset};
  parts.depth = part(depths);
  return parts;
}

// A value of which only the range is known, such as a mask that is fed. `find_masks` knows it by
// these readers.
std::optional<MaskParts> MaskSplitter::of_any(const ValuePtr& value, double factor) {
  const double lowest = lowest_of(ranges_.of(value), factor);
  if (lowest >= kLowestBias) return {};
  ValuePtr x = widened(value);
  if (factor < kMildFactor) x = scale(x, std::exchange(factor, 1));
  MaskParts parts{.offsets = {scale(saturated(x), factor)}};
  if (lowest == kMinusInfinity)
    parts.depth = scale(widened(apply("less", x, kLowestFloat)), kInfiniteDepth);
  if (lowest < limits::kAbsorbingMask && value->type.dtype == DType::Float32) {
    // A port keeps this number for what absorbs.
    const ValuePtr deep = widened(apply("less_equal", x, limits::kAbsorbingHalf));
    parts.depth = parts.depth ? apply("maximum", parts.depth, deep) : deep;
    parts.absorbs = true;
  }
  return parts;
}

// x * factor, as in (1 - keep) * -1e9.
std::optional<MaskParts> MaskSplitter::of_flags(const ValuePtr& x, double factor, bool is_mask) {
  const double size = std::abs(factor);
  if (is_activation(x) || rises(x, factor) || (!is_mask && size <= kHalfMax)) return {};
  const ValuePtr flags = widened(x);
  const double depth = depth_of(-size);
  const bool is_whole = ranges_.of(x).is_whole;
  MaskParts parts{.absorbs = depth > 0 && std::isfinite(size)};
  if (depth == 0 || !(is_whole || size > kVastFactor)) {
    // In two steps, each of which the engine can take.
    const double step = size > kHalfMax ? 0x1p14 : 1;
    parts.offsets = {saturated(scale(scale(flags, step), factor / step))};
  }
  if (depth == 0) return parts;
  ValuePtr levels = std::isinf(size) ? apply("sign", flags) : flags;
  if (!parts.offsets.empty()) {
    const ValuePtr is_deep =
        apply("greater_equal", apply("abs", flags), -limits::kAbsorbingMask / size);
    levels = mul(flags, widened(is_deep));
  }
  parts.depth = scale(levels, std::copysign(depth, -factor));
  if (parts.absorbs && ranges_.of(parts.depth).peak() >= kInfiniteDepth)
    parts.depth = clip(parts.depth, 1 - kInfiniteDepth, kInfiniteDepth - 1);
  return parts;
}

// A constant mask times flags that switch it on and off.
std::optional<MaskParts> MaskSplitter::of_gated(const Op& op, double factor, int steps) {
  if (is_activation(op.results[0])) return {};
  for (const auto& [mask, gate] : transforms::operand_orders(op)) {
    const transforms::Range flags = if_flags_.of(gate);
    if (flags.low < 0 || flags.high > 1 || rises(mask, factor)) continue;
    std::optional<MaskParts> parts = find(mask, factor, false, steps);
    if (!parts || !parts->depth || parts->scores) continue;
    for (ValuePtr& offset : parts->offsets) offset = mul(saturated(offset), widened(gate));
    parts->depth = mul(parts->depth, widened(gate));
    return parts;
  }
  return {};
}

MaskParts MaskSplitter::sum(const MaskParts& a, const MaskParts& b) {
  const auto both = [&](const ValuePtr& x, const ValuePtr& y) {
    return x && y ? add(x, y) : x ? x : y;
  };
  MaskParts parts{both(a.scores, b.scores), a.offsets, both(a.depth, b.depth),
                  a.absorbs || b.absorbs};
  // These may cancel or saturate, so they meet in fp32.
  const auto is_low_constant = [&](const ValuePtr& x) {
    return x->constant && ranges_.of(x).low < kLowestBias;
  };
  for (const ValuePtr& offset : b.offsets) {
    const auto known = std::ranges::find_if(parts.offsets, is_low_constant);
    if (is_low_constant(offset) && known != parts.offsets.end()) {
      *known = add(*known, offset);
    } else {
      parts.offsets.push_back(offset);
    }
  }
  if (parts.offsets.size() > kMaxOffsets) parts.offsets = {total(parts.offsets)};
  return parts;
}

std::optional<MaskParts> MaskSplitter::of_sum(const Op& op, double factor, bool is_mask,
                                              int steps) {
  const std::pair<ValuePtr, double> terms[] = {
      {op.input("x"), factor}, {op.input("y"), op.kind == "sub" ? -factor : factor}};
  const bool has_scores = is_activation(op.results[0]);
  for (const int side : {0, 1}) {
    const auto& [term, own] = terms[side];
    if (has_scores || !rises(term, own)) continue;
    // keep * 1e9 - 1e9 is (keep - 1) * 1e9. Any other such sum is computed whole.
    const auto scaled = as_scaled(rewriter_.source(term));
    const auto shift = scalar_of(terms[1 - side].first);
    if (!scaled || !shift) return {};
    const double large = own * scaled->factor;
    const double start = *shift * terms[1 - side].second / large;
    return of_flags(apply("add", widened(scaled->value), start), large, is_mask);
  }
  is_mask = is_mask || has_scores;
  const auto x = find(terms[0].first, terms[0].second, is_mask, steps);
  const auto y = find(terms[1].first, terms[1].second, is_mask, steps);
  if (!x && !y) return {};
  const MaskParts first = x ? *x : plain(terms[0].first, terms[0].second, is_mask);
  return sum(first, y ? *y : plain(terms[1].first, terms[1].second, is_mask));
}

// Each element of the result is one of the data's.
std::optional<MaskParts> MaskSplitter::of_choice(const Op& op, double factor, bool is_mask,
                                                 int steps) {
  const Values data = operands_in_role(op, Role::Data);
  if (!is_float(data[0]->type.dtype) || !data[0]->type.is_tensor()) return {};
  std::vector<std::optional<MaskParts>> found;
  bool is_needed = false;
  for (const ValuePtr& value : data) {
    const auto& parts = found.emplace_back(find(value, factor, is_mask, steps));
    // A constant that fp16 holds can take the place of a score as it is.
    const bool fits = value->constant && lowest_of(ranges_.of(value), factor) >= -kHalfMax;
    is_needed = is_needed || (parts && !fits);
  }
  if (!is_needed) return {};
  std::vector<MaskParts> operands;
  operands.reserve(data.size());
  for (std::size_t i = 0; i < data.size(); ++i) {
    const std::optional<MaskParts>& parts = found[i];
    operands.push_back(parts ? *parts : plain(data[i], factor, is_mask));
  }
  if (op.kind == "cast" || only_broadcasts(op)) return operands[0];
  return each_part(op, operands);
}

MaskParts MaskSplitter::each_part(const Op& op, const std::vector<MaskParts>& operands) {
  const bool broadcasts = has_trait(op, Trait::Elementwise);
  const auto apply_to = [&](const auto& part) -> ValuePtr {
    Values own_parts;
    for (const MaskParts& each : operands) own_parts.push_back(std::invoke(part, each));
    if (std::ranges::count(own_parts, nullptr) == std::ssize(own_parts)) return nullptr;
    std::vector<mil::Argument> args = op.args;
    auto operand = own_parts.begin();
    for (mil::Argument& argument : args) {
      if (parameter_of(op, argument.name).role != Role::Data) continue;
      for (ValuePtr& value : argument.values) {
        ValuePtr own = *operand++;
        if (!own) own = mil::scalar_value(DType::Float32, 0);
        value = broadcasts ? own : broadcast(own, shape_of(value));
      }
    }
    return emit(op.kind, std::move(args));
  };
  MaskParts parts{.depth = apply_to(&MaskParts::depth),
                  .absorbs = std::ranges::any_of(operands, &MaskParts::absorbs)};
  if (const ValuePtr offset = apply_to([&](const MaskParts& each) { return total(each.offsets); }))
    parts.offsets = {offset};
  // Scores that a `select` replaces by a huge number count for nothing, so they can stay.
  for (std::size_t side = 0; broadcasts && side < 2; ++side) {
    const MaskParts& other = operands[1 - side];
    if (!other.scores && other.depth && ranges_.of(other.depth).low > 0) {
      parts.scores = operands[side].scores;
      return parts;
    }
  }
  parts.scores = apply_to(&MaskParts::scores);
  return parts;
}

}  // namespace aneext::compiler
