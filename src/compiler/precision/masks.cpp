#include "compiler/precision/masks.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/dtype.hpp"
#include "core/half.hpp"
#include "core/limits.hpp"
#include "mil/composite.hpp"

namespace aneext::compiler {
namespace {

// Where a product becomes infinite (R29). Adding fp16's lowest value hides any score within it.
constexpr double kProductLimit = 32768;

// Hands the scores of an expansion to `mask` before their softmax.
class ScoreHook final : public mil::Emitter {
 public:
  ScoreHook(Rewriter& rewriter, std::function<ValuePtr(const ValuePtr&)> mask)
      : rewriter_(rewriter), mask_(std::move(mask)) {}

  ValuePtr emit(std::string kind, std::vector<mil::Argument> args) override {
    Op op{std::move(kind), std::move(args)};
    if (op.kind == "softmax") op.set({"x", mask_(op.input("x"))});
    return rewriter_.emit(op.kind, op.args);
  }

 private:
  Rewriter& rewriter_;
  std::function<ValuePtr(const ValuePtr&)> mask_;
};

// The heads that share a key become more rows of one head, so that no key or value is repeated.
ValuePtr with_heads_as_rows(Rewriter& rewriter, const ValuePtr& query, const Shape& key,
                            const Target& target) {
  const Shape& shape = shape_of(query);
  if (shape.size() != 4 || key.size() != 4 || key[1] == 1 || key[1] >= shape[1]) return query;
  const std::int64_t rows = shape[1] / key[1] * shape[2];
  return rows > target.extent ? query : rewriter.reshape(query, {shape[0], key[1], rows, shape[3]});
}

// The readers that a mask of unknown origin gets, as bits.
enum MaskReader : std::uint8_t { Saturates = 1, FindsDeep = 2, FindsInfinite = 4, Other = 8 };

unsigned reader_kind(const Op& op) {
  const double y = op.has("y") ? scalar_of(op.input("y")).value_or(0) : 0;
  if (op.kind == "maximum" && y == -kHalfMax) return Saturates;
  if (op.kind == "less_equal" && y == limits::kAbsorbingHalf) return FindsDeep;
  return op.kind == "less" && y == std::numeric_limits<float>::lowest() ? FindsInfinite : Other;
}

}  // namespace

bool zeroes_masked_rows(const Op& op) {
  return op.has("zero_masked_rows") && op.flag("zero_masked_rows");
}

bool tests_for_nan(const Op& op) {
  return (op.kind == "not_equal" || op.kind == "equal") && op.input("x") == op.input("y");
}

MaskLowering::MaskLowering(Rewriter& rewriter, const Values& inputs, const ValueSet& activations,
                           PassContext& context)
    : rewriter_(rewriter),
      context_(context),
      ranges_(rewriter),
      splitter_(rewriter, inputs, activations, ranges_) {}

// A product past its limit is an overflow, and no part of a mask.
void MaskLowering::learn(const Op& op, const ValuePtr& result) {
  if (has_trait(op, Trait::Contracts))
    ranges_.assume(result, transforms::Range::between(-kProductLimit, kProductLimit));
}

ValuePtr MaskLowering::unless_always(const ValuePtr& flags, bool expected) {
  return ranges_.of(flags).holds(expected ? 0 : 1) ? flags : nullptr;
}

ValuePtr MaskLowering::only_where(const ValuePtr& flags, const ValuePtr& x) {
  return flags ? splitter_.select(flags, x, splitter_.scalar(x, 0)) : x;
}

// A softmax ignores what is added to a whole row, so a row that is low throughout is raised.
ValuePtr MaskLowering::saturate_offsets(Values offsets, const Saturated& mask, std::int64_t axis) {
  MaskSplitter& e = splitter_;
  const auto raised = [&](ValuePtr x) {
    if (ranges_.of(x).low >= limits::kSmallMask) return x;
    // What is known is raised in fp32, before it saturates.
    if (!x->constant || (mask.hidden && !mask.hidden->constant)) x = e.saturated(x);
    const ValuePtr lowest = e.scalar(x, std::min<double>(ranges_.of(x).low, -kHalfMax));
    const ValuePtr seen = mask.hidden ? e.select(mask.hidden, lowest, x) : x;
    const ValuePtr highest = e.reduce("reduce_max", seen, {axis});
    return e.saturated(e.sub(x, e.apply("minimum", highest, 0)));
  };
  std::ranges::transform(offsets, offsets.begin(), raised);
  const ValuePtr term =
      only_where(mask.is_live, offsets.size() == 1 ? offsets[0] : raised(e.total(offsets)));
  return mask.hidden ? e.select(mask.hidden, e.scalar(term, -kHalfMax), term) : term;
}

// All this is done once, at the size of the mask.
const MaskLowering::Saturated& MaskLowering::saturate(const MaskParts& parts, std::size_t rank,
                                                      std::int64_t axis) {
  const auto [entry, is_new] = saturated_.try_emplace({parts.offsets, parts.depth, rank, axis});
  Saturated& mask = entry->second;
  if (!is_new) return mask;
  MaskSplitter& e = splitter_;
  const auto aligned = [&](const ValuePtr& x) {
    return e.reshape(x, with_rank(shape_of(x), rank));
  };
  if (parts.depth) {
    const bool may_be_blind = ranges_.of(parts.depth).high >= kInfiniteDepth;
    ValuePtr depth = aligned(parts.depth);
    const ValuePtr least = e.reduce("reduce_min", depth, {axis});
    mask.hidden = unless_always(e.apply("greater", depth, least), false);
    if (may_be_blind) mask.sees = unless_always(e.apply("less", least, kInfiniteDepth), true);
    if (parts.absorbs) mask.is_live = unless_always(e.apply("equal", least, 0), true);
    if (parts.offsets.empty() && mask.is_live) {
      mask.counts = e.apply("equal", e.add(e.sub(depth, least), e.apply("abs", least)), 0);
      mask.term = mask.hidden ? e.scale(e.widened(mask.hidden), -kHalfMax) : e.scalar(depth, 0);
    }
  }
  Values offsets = parts.offsets;
  std::ranges::transform(offsets, offsets.begin(), aligned);
  if (!offsets.empty()) mask.term = saturate_offsets(std::move(offsets), mask, axis);
  return mask;
}

// One pass over the scores, unless they or the mask's rows can be extreme.
ValuePtr MaskLowering::mask_scores(ValuePtr scores, const Saturated& mask, const Shape& shape) {
  MaskSplitter& e = splitter_;
  if (!scores) scores = mil::scalar_value(DType::Float32, 0);
  const bool is_bounded = ranges_.of(scores).peak() <= kProductLimit;
  scores = e.widened(scores);
  if (mask.counts) return e.broadcast(e.select(mask.counts, scores, mask.term), shape);
  if (mask.term) scores = e.add(only_where(mask.is_live, scores), mask.term);
  if (mask.hidden && !(mask.term && is_bounded))
    scores = e.select(mask.hidden, e.scalar(scores, -kHalfMax), scores);
  return e.broadcast(scores, shape);
}

void MaskLowering::doubt_guard(const Op& op, const ValuePtr& scores) {
  if (!zeroes_masked_rows(op)) return;
  context_.note(op, Rule::NoNan, "the engine makes no NaN, so its guard looks at the mask");
  if (scores && ranges_.of(scores).low == -std::numeric_limits<double>::infinity()) {
    context_.note(op, Rule::NoNan,
                  "a row that its scores make -inf, and not its mask, will not be zeros",
                  Verdict::Uncertain);
  }
}

ValuePtr MaskLowering::lower_softmax(const Op& op) {
  const Shape& shape = op.shape("x");
  const std::int64_t axis = axes_of(op)[0];
  const Dims rows = Dims(shape).subspan(axis);
  // A mask that was added before the heads were merged is smaller there.
  ValuePtr x = op.input("x");
  if (const ValuePtr inner = transforms::before_reshapes(rewriter_, x);
      !op.has("mask") && rank_of(inner) >= rows.size() &&
      std::ranges::equal(Dims(shape_of(inner)).last(rows.size()), rows)) {
    x = inner;
  }
  const std::optional<MaskParts> found = splitter_.split_scores(x);
  if (!found && op.kind == "softmax") return nullptr;
  MaskParts parts = found.value_or(MaskParts{.scores = splitter_.widened(x)});
  if (op.has("mask")) parts = splitter_.sum(parts, splitter_.split_mask(op.input("mask")));
  doubt_guard(op, parts.scores);
  if (!parts.offsets.empty() || parts.depth)
    context_.note(op, Rule::AttentionMask, "its mask is brought within the range of fp16");

  const auto own_axis = static_cast<std::int64_t>(rank_of(x) - rows.size());
  const Saturated& mask = saturate(parts, rank_of(x), own_axis);
  const ValuePtr logits = mask_scores(parts.scores, mask, shape_of(x));
  ValuePtr weights = rewriter_.emit("softmax", {{"x", logits}, {"axis", mil::int_value(own_axis)}});
  if (zeroes_masked_rows(op)) weights = only_where(mask.sees, weights);
  return rewriter_.reshape(weights, shape);
}

ValuePtr MaskLowering::lower_attention(const Op& op) {
  const MaskParts parts = op.has("mask") ? splitter_.split_mask(op.input("mask")) : MaskParts{};
  doubt_guard(op, parts.scores);
  const std::size_t rank = rank_of(op.results[0]);
  Saturated mask = saturate(parts, rank, static_cast<std::int64_t>(rank) - 1);
  Op plain = op;
  plain.erase("mask");
  plain.set({"zero_masked_rows", mil::bool_value(false)});
  // The queries are fewer than the scores.
  if (!mask.counts && !parts.scores)
    plain.set({"query", only_where(std::exchange(mask.is_live, nullptr), op.input("query"))});
  const double reach = kProductLimit * std::abs(mil::attention_scale(op));
  plain.set({"query", with_heads_as_rows(rewriter_, plain.input("query"), op.shape("key"),
                                         context_.target)});
  const Shape& query = op.shape("query");
  ScoreHook hook(rewriter_, [&](const ValuePtr& grouped) {
    if (!op.has("mask")) return grouped;
    Shape by_head = shape_of(grouped);
    if (plain.shape("query") != query) std::copy_n(query.begin() + 1, 2, by_head.begin() + 1);
    const ValuePtr scores = rewriter_.reshape(grouped, by_head);
    ranges_.assume(scores, transforms::Range::between(-reach, reach));
    const ValuePtr sum = splitter_.sum({.scores = splitter_.widened(scores)}, parts).scores;
    return rewriter_.reshape(mask_scores(sum, mask, by_head), shape_of(grouped));
  });
  const ValuePtr result = rewriter_.reshape(mil::expand(hook, plain), shape_of(op.results[0]));
  return zeroes_masked_rows(op) ? only_where(mask.sees, result) : result;
}

ValuePtr MaskLowering::lower(const Op& op) {
  const ValuePtr result = op.kind == "attention" ? lower_attention(op) : lower_softmax(op);
  return result ? rewriter_.cast(result, op.results[0]->type.dtype) : nullptr;
}

bool keeps_its_rows(const mil::Block& body, const ValuePtr& mask) {
  ValueSet derived{mask.get()};
  for (const Op& op : body.ops) {
    const mil::Value* read = nullptr;
    mil::for_each_operand(op, [&](const ValuePtr& x) {
      if (derived.contains(x.get())) read = x.get();
    });
    if (read == nullptr || read->type.shape.empty()) continue;
    if (op.kind == "softmax" && axes_of(op)[0] + 1 != std::ssize(op.shape("x"))) return false;
    const bool moves = has_trait(op, Trait::MovesData) && !has_trait(op, Trait::Elementwise);
    if (!moves && !has_trait(op, Trait::Elementwise)) continue;
    for (const ValuePtr& result : op.results) {
      if (moves && (op.kind == "transpose" || rank_of(result) == 0 ||
                    shape_of(result).back() != read->type.shape.back()))
        return false;
      derived.insert(result.get());
    }
  }
  return true;
}

ValueSet find_masks(const mil::Block& body) {
  std::unordered_map<const mil::Value*, unsigned> readers;
  for (const ValuePtr& result : body.results) readers[result.get()] = Other;
  for (auto op = body.ops.rbegin(); op != body.ops.rend(); ++op) {
    unsigned kinds = 0;
    if (has_trait(*op, Trait::MovesData)) {
      for (const ValuePtr& result : op->results) kinds |= readers[result.get()];
    } else {
      kinds = reader_kind(*op);
    }
    mil::for_each_operand(*op, [&](const ValuePtr& value) {
      if (!value->constant) readers[value.get()] |= kinds;
    });
  }
  ValueSet masks;
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): they go into a set.
  for (const auto& [value, kinds] : readers) {
    if (kinds == (Saturates | FindsDeep | FindsInfinite)) masks.insert(value);
  }
  return masks;
}

}  // namespace aneext::compiler
