#pragma once

#include <cstdint>
#include <span>

// Chooses a language model's next token. A step leaves the caches cold, and NumPy's few calls would
// then take longer than a small model's layer.
namespace aneext::runtime {

/// The index of the first highest, or -1 if that is not finite or any is NaN.
std::int64_t best_token(std::span<const float> logits);

/// A draw from softmax(rate * logits), or -1 as above.
std::int64_t draw_token(std::span<const float> logits, double rate, std::uint64_t seed);

}  // namespace aneext::runtime
