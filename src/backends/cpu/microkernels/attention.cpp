#include "backends/cpu/microkernels/attention.hpp"

#include "backends/cpu/microkernels/attention_few.hpp"
#include "backends/cpu/microkernels/math.hpp"
#include "core/limits.hpp"

// Keys come in blocks. Each query keeps its highest score and its sum of exponentials so far, and
// what it has gathered is rescaled when the highest score rises.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

constexpr std::int64_t kBlockKeys = 320;
constexpr std::int64_t kBandRows = 24;

/// A whole number of panels and of `Wide`s.
std::int64_t block_keys(const Attention& op) {
  const std::int64_t keys = greater<std::int64_t>(op.keys, 1);
  return pieces_of(pieces_of(keys, pieces_of(keys, kBlockKeys)), 32) * 32;
}

/// Offsets into the scratch, in floats. The scores come first.
struct AttentionScratch {
  std::int64_t highest;
  std::int64_t totals;
  std::int64_t keys;
  std::int64_t values;
  std::int64_t end;
};

AttentionScratch lay_out_scratch(const Attention& op) {
  const std::int64_t keys = block_keys(op);
  AttentionScratch at{};
  at.highest = kBandRows * keys;
  at.totals = at.highest + whole_panels(op.queries);
  at.keys = at.totals + whole_panels(op.queries);
  at.values = at.keys + keys * whole_panels(op.depth);
  // Products that read in place use the room of the packed blocks as their own scratch.
  at.end = at.values + keys * whole_panels(op.value_depth) + 2 * (keys + kPanelWidth);
  return at;
}

std::size_t attention_scratch_bytes(const Attention& op) {
  return lay_out_scratch(op).end * sizeof(float);
}

/// The mask's entries for `count` keys, as raw bits.
ANEEXT_INLINE Vec load_mask(const Attention& op, std::int64_t query, std::int64_t key,
                            std::int64_t count) {
  const auto* const row = static_cast<const float*>(op.mask) + query * op.mask_query_stride;
  if (op.mask_key_stride == 0) return from_bits(splat_int(load_as<std::int32_t>(row)));
  return load_up_to(row + key, count);
}

/// How many of these keys are left when those at the end that no query sees are dropped.
std::int64_t visible_keys(const Attention& op, Range queries, Range keys) {
  if (op.mask == nullptr) return keys.size();
  const IVec hidden = op.boolean_mask ? IVec{} : as_bits(splat(-kInfinity));
  std::int64_t visible = 0;
  if (op.mask_query_stride == 0) queries.end = queries.begin + 1;
  for (std::int64_t query = queries.end - 1; query >= queries.begin; --query) {
    for (std::int64_t end = keys.size(); end > visible;) {
      const std::int64_t count = lesser<std::int64_t>(kLanes, end - visible);
      const Vec mask = load_mask(op, query, keys.begin + end - count, count);
      const IVec seen = (as_bits(mask) != hidden) & first_lanes(count);
      if (!any(seen)) {
        end -= count;
        continue;
      }
      for (int lane = 0; lane < kLanes; ++lane) {
        if (seen[lane] != 0) visible = end - count + lane + 1;
      }
      break;
    }
  }
  return visible;
}

void scale_and_mask(const Attention& op, std::int64_t query, Range keys, float* scores) {
  const Attention own = op;  // The stores cannot change a copy, so it stays in registers.
  for (std::int64_t i = 0; i < keys.size(); i += kLanes) {
    Vec score = load(scores + i) * own.scale;
    if (own.mask != nullptr) {
      const Vec mask = load_mask(own, query, keys.begin + i, keys.size() - i);
      score = own.boolean_mask ? select(as_bits(mask) == 0, splat(-kInfinity), score)
                               : select(mask <= limits::kAbsorbingScore, mask, score + mask);
    }
    store(scores + i, score);
  }
}

/// Also fills the row up to a whole `Wide` with scores that count for nothing.
float highest_score(float* scores, std::int64_t count) {
  const std::int64_t whole = count / kLanes * kLanes;
  if (whole < count) {
    store(scores + whole,
          select(first_lanes(count - whole), load(scores + whole), splat(-kInfinity)));
  }
  for (std::int64_t i = pieces_of(count, kLanes) * kLanes; i % Wide::kSize != 0; i += kLanes) {
    store(scores + i, splat(-kInfinity));
  }
  Wide highest = -kInfinity;
  for (std::int64_t i = 0; i < count; i += Wide::kSize) highest = max(Wide(scores + i), highest);
  const Vec* const parts = highest.parts;
  return max_lanes(max(max(parts[0], parts[1]), max(parts[2], parts[3])));
}

/// How many of the scores are left, and at least `least`, when those at the end are dropped whose
/// weights would be exactly 0. Masks often hide keys with a large number rather than with -inf.
std::int64_t weighty_scores(const float* scores, std::int64_t count, std::int64_t least,
                            float highest, float rate) {
  while (count > least) {
    const std::int64_t last = (count - 1) / kLanes * kLanes;
    if (any(~((load(scores + last) - highest) * rate < -127.0F))) break;
    count = last;
  }
  return greater(count, least);
}

/// 2^(rate * difference), for a difference up to 0.
template <class V>
ANEEXT_INLINE V weight_of(V difference, float rate) {
  return exp2_bounded(max(splat(-127.0F), difference * rate));
}

/// Replaces scores with their weights relative to `highest`, and gives the sum.
float weigh_scores(float* scores, std::int64_t count, float highest, float rate) {
  Vec total = {};
  for (std::int64_t i = 0; i < count; i += Wide::kSize) {
    const Wide weights = weight_of(Wide(scores + i) - highest, rate);
    store(scores + i, weights);
    total += (weights.parts[0] + weights.parts[1]) + (weights.parts[2] + weights.parts[3]);
  }
  return sum_lanes(total);
}

void scale_gathered(float* row, std::int64_t count, float factor) {
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const std::int64_t lanes = lesser<std::int64_t>(kLanes, count - i);
    store(row + i, load_up_to(row + i, lanes) * factor, lanes);
  }
}

void attend(const Attention& op, float* scratch) {
  const AttentionScratch at = lay_out_scratch(op);
  const std::int64_t width = block_keys(op);
  float* const highest = scratch + at.highest;
  float* const totals = scratch + at.totals;
  for (std::int64_t query = 0; query < op.queries; ++query) {
    highest[query] = -kInfinity;
    totals[query] = 0;
    __builtin_memset(op.result + query * op.result_stride, 0, op.value_depth * sizeof(float));
  }

  // Without a mask, a positive scale can wait for the exponential.
  const bool plain = op.mask == nullptr && op.scale > 0;
  const float rate = plain ? op.scale * kLog2E : kLog2E;
  const bool is_few = has_few_queries(op);
  const bool packed = !is_few && op.queries > kStridedRows;
  Gemm score = {.depth = op.depth,
                .left = {.stride = op.query_stride},
                .packed = packed,
                .result = scratch,
                .result_stride = width};
  Gemm gather = {.columns = op.value_depth,
                 .left = {.data = scratch, .stride = width},
                 .packed = packed,
                 .result_stride = op.result_stride};
  for (std::int64_t first = 0; first < op.keys; first += width) {
    const Range block = {first, lesser(first + width, op.keys)};
    score.matrix = corner(op.key, 0, first);
    gather.matrix = corner(op.value, first, 0);
    if (packed) {
      pack_panels(score.matrix, op.depth, block.size(), 1, false, scratch + at.keys);
      pack_panels(gather.matrix, block.size(), op.value_depth, 1, false, scratch + at.values);
      score.panels = float_panels(scratch + at.keys, op.depth);
      gather.panels = float_panels(scratch + at.values, block.size());
    }
    for (std::int64_t row = 0; row < op.queries; row += kBandRows) {
      const Range band = {row, lesser(row + kBandRows, op.queries)};
      const std::int64_t keys = visible_keys(op, band, block);
      if (keys == 0) continue;
      score.rows = gather.rows = band.size();
      score.columns = packed ? pieces_of(keys, kPanelWidth / 2) * (kPanelWidth / 2) : keys;
      score.left.data = op.query + row * op.query_stride;
      if (is_few) {
        score_few(op, {first, first + keys}, scratch, width);
      } else {
        multiply(score, {0, band.size()}, {0, score.columns}, scratch + at.keys);
      }

      float shifts[kBandRows];
      gather.depth = 0;
      for (std::int64_t r = 0, query = row; r < band.size(); ++r, ++query) {
        float* const scores = scratch + r * width;
        if (!plain) scale_and_mask(op, query, {first, first + keys}, scores);
        const float peak = highest_score(scores, keys);
        if (peak > highest[query] && highest[query] > -kInfinity) {
          const float factor = weight_of(splat(highest[query] - peak), rate)[0];
          totals[query] *= factor;
          scale_gathered(op.result + query * op.result_stride, op.value_depth, factor);
        }
        highest[query] = greater(highest[query], peak);
        shifts[r] = highest[query] > -kInfinity ? highest[query] : 0;
        gather.depth = weighty_scores(scores, keys, gather.depth, shifts[r], rate);
      }
      for (std::int64_t r = 0; r < band.size(); ++r) {
        totals[row + r] += weigh_scores(scratch + r * width, gather.depth, shifts[r], rate);
      }
      gather.residual = gather.result = op.result + row * op.result_stride;
      if (is_few) {
        gather_few(op, {first, first + gather.depth}, scratch, width);
      } else {
        multiply(gather, {0, band.size()}, {0, op.value_depth}, scratch + at.keys);
      }
    }
  }

  for (std::int64_t query = 0; query < op.queries && op.keys > 0; ++query) {
    float* const row = op.result + query * op.result_stride;
    if (op.zero_masked_rows && !(totals[query] > 0)) {
      __builtin_memset(row, 0, op.value_depth * sizeof(float));
    } else {
      scale_gathered(row, op.value_depth, totals[query] == 0 ? kNotANumber : 1 / totals[query]);
    }
  }
}

}  // namespace

const AttentionKernels attention_kernels_table = {attention_scratch_bytes, attend};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
