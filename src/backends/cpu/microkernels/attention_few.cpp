#include "backends/cpu/microkernels/attention_few.hpp"

namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

/// The queries whose sums fit in registers together.
constexpr int kQueriesAtOnce = 3;

using Quad = float __attribute__((vector_size(16)));

/// The sum of each vector's lanes.
ANEEXT_INLINE Quad sum_each(const Vec (&v)[4]) {
#if defined(ANEEXT_ISA_AVX2)
  const Vec halves = _mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3]));
  return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
#else
  const auto pairs = [](Vec a, Vec b) {
    return __builtin_shufflevector(a, b, 0, 2, 4, 6) + __builtin_shufflevector(a, b, 1, 3, 5, 7);
  };
  return pairs(pairs(v[0], v[1]), pairs(v[2], v[3]));
#endif
}

template <int kQueries, class Element>
void score_queries(const Attention& given, std::int64_t first, Range keys, float* scores,
                   std::int64_t stride) {
  const Attention op = given;
  const float* const query = op.query + first * op.query_stride;
  const std::int64_t value_bytes = op.value.half ? 2 : 4;
  for (std::int64_t key = keys.begin; key < keys.end; key += 4, scores += 4) {
    const Element* rows[4];
    ANEEXT_UNROLL for (int i = 0; i < 4; ++i) {
      const std::int64_t row = lesser(key + i, keys.end - 1);
      rows[i] = static_cast<const Element*>(op.key.data) + row * op.key.column_stride;
      // Later keys, and the values, arrive meanwhile.
      const auto value = reinterpret_cast<std::uintptr_t>(corner(op.value, row, 0).data);
      for (std::int64_t at = 0; first == 0 && at < op.depth * std::int64_t{sizeof(Element)};
           at += 64) {
        prefetch(reinterpret_cast<std::uintptr_t>(rows[i]) + at +
                 32 * op.key.column_stride * sizeof(Element));
      }
      for (std::int64_t at = 0; first == 0 && at < op.value_depth * value_bytes; at += 64) {
        prefetch(value + at);
      }
    }
    Vec sums[kQueries][4] = {};
    for (std::int64_t k = 0; k < op.depth; k += kLanes) {
      Vec features[kQueries];
      ANEEXT_UNROLL for (int q = 0; q < kQueries; ++q) features[q] =
          load(query + q * op.query_stride + k);
      ANEEXT_UNROLL for (int i = 0; i < 4; ++i) {
        const Vec x = load(rows[i] + k);
        ANEEXT_UNROLL for (int q = 0; q < kQueries; ++q) sums[q][i] =
            accumulate(x, features[q], sums[q][i]);
      }
    }
    ANEEXT_UNROLL for (int i = 0; i < 4 * kQueries; ++i) detach(sums[i / 4][i % 4]);
    ANEEXT_UNROLL for (int q = 0; q < kQueries; ++q) {
      const Quad four = sum_each(sums[q]);
      __builtin_memcpy(scores + (first + q) * stride, &four, sizeof four);
    }
  }
}

template <int kQueries, class Element>
void gather_queries(const Attention& op, std::int64_t first, Range keys, const float* scores,
                    std::int64_t stride) {
  scores += first * stride;
  const std::int64_t value_stride = op.value.depth_stride;
  for (std::int64_t column = 0; column < op.value_depth;
       column += std::int64_t{kGatherVecs} * kLanes) {
    const auto* row = static_cast<const Element*>(corner(op.value, keys.begin, column).data);
    Vec sums[kQueries][kGatherVecs] = {};
    for (std::int64_t i = 0; i < keys.size(); ++i, row += value_stride) {
      Vec weights[kQueries];
      ANEEXT_UNROLL for (int q = 0; q < kQueries; ++q) weights[q] = splat(scores[q * stride + i]);
      ANEEXT_UNROLL for (std::int64_t v = 0; v < kGatherVecs; ++v) {
        const Vec x = load(row + v * kLanes);
        ANEEXT_UNROLL for (int q = 0; q < kQueries; ++q) sums[q][v] =
            accumulate(x, weights[q], sums[q][v]);
      }
    }
    ANEEXT_UNROLL for (int q = 0; q < kQueries; ++q) {
      float* const to = op.result + (first + q) * op.result_stride + column;
      ANEEXT_UNROLL for (std::int64_t v = 0; v < kGatherVecs; ++v) {
        store(to + v * kLanes, load(to + v * kLanes) + sums[q][v]);
      }
    }
  }
}

template <class Element>
constexpr decltype(&score_queries<1, Element>) kScorers[kQueriesAtOnce] = {
    score_queries<1, Element>, score_queries<2, Element>, score_queries<3, Element>};

template <class Element>
constexpr decltype(&gather_queries<1, Element>) kGatherers[kQueriesAtOnce] = {
    gather_queries<1, Element>, gather_queries<2, Element>, gather_queries<3, Element>};

/// Calls `visit(first, count)` for even sets of queries.
template <class Visit>
ANEEXT_INLINE void for_each_set(const Attention& op, Visit visit) {
  for (std::int64_t first = 0, count = 0; first < op.queries; first += count) {
    count = pieces_of(op.queries - first, pieces_of(op.queries - first, kQueriesAtOnce));
    visit(first, count);
  }
}

}  // namespace

void score_few(const Attention& op, Range keys, float* scores, std::int64_t stride) {
  for_each_set(op, [&](std::int64_t first, std::int64_t count) {
    (op.key.half ? kScorers<Half> : kScorers<float>)[count - 1](op, first, keys, scores, stride);
  });
}

void gather_few(const Attention& op, Range keys, const float* scores, std::int64_t stride) {
  for_each_set(op, [&](std::int64_t first, std::int64_t count) {
    (op.value.half ? kGatherers<Half> : kGatherers<float>)[count - 1](op, first, keys, scores,
                                                                      stride);
  });
}

}  // namespace aneext::backends::cpu::ANEEXT_ISA
