#include "runtime/tokens.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

namespace aneext::runtime {
namespace {

constexpr std::size_t kTokenBlock = 64;

/// The highest of each block; empty unless the highest of all is finite and none is NaN.
std::vector<float> block_peaks(std::span<const float> logits) {
  using Four = float __attribute__((vector_size(16)));
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  std::vector<float> peaks((logits.size() + kTokenBlock - 1) / kTokenBlock);
  auto is_valid = Four{} == Four{};
  for (std::size_t block = 0; block < peaks.size(); ++block) {
    const std::span<const float> rest = logits.subspan(block * kTokenBlock);
    const float* from = rest.data();
    float padded[kTokenBlock];
    if (rest.size() < kTokenBlock) {
      std::fill(std::ranges::copy(rest, padded).out, std::end(padded), kLowest);
      from = padded;
    }
    Four peak = Four{} + kLowest;
    for (std::size_t i = 0; i < kTokenBlock; i += 4) {
      Four four;
      std::memcpy(&four, from + i, sizeof four);
      is_valid &= four < -kLowest;
      peak = four > peak ? four : peak;
    }
    peaks[block] = std::max({peak[0], peak[1], peak[2], peak[3]});
  }
  const bool has_finite = std::ranges::any_of(peaks, [](float peak) { return peak > kLowest; });
  if (!has_finite || (is_valid[0] & is_valid[1] & is_valid[2] & is_valid[3]) == 0) peaks.clear();
  return peaks;
}

}  // namespace

std::int64_t best_token(std::span<const float> logits) {
  const std::vector<float> peaks = block_peaks(logits);
  if (peaks.empty()) return -1;
  const auto peak = std::ranges::max_element(peaks);
  const auto first = logits.begin() + (peak - peaks.begin()) * std::ptrdiff_t{kTokenBlock};
  return std::find(first, logits.end(), *peak) - logits.begin();
}

// By rejection, with each block's peak as the bound for its tokens. One try in 64 at least
// succeeds, and few tokens need an exponential.
std::int64_t draw_token(std::span<const float> logits, double rate, std::uint64_t seed) {
  const std::vector<float> peaks = block_peaks(logits);
  if (peaks.empty()) return -1;
  const double highest = std::ranges::max(peaks);
  std::vector<double> sums(peaks.size());
  std::transform_inclusive_scan(
      peaks.begin(), peaks.end(), sums.begin(), std::plus(),
      [&](float peak) { return std::exp((peak - highest) * rate); }, 0.0);
  std::mt19937_64 engine(seed);
  // The standard's distributions differ between its libraries, and a seed must not.
  const auto uniform = [&] { return static_cast<double>(engine() >> 11) * 0x1p-53; };
  while (true) {
    const auto block = static_cast<std::size_t>(
        std::ranges::upper_bound(sums, uniform() * sums.back()) - sums.begin());
    const std::size_t token = block * kTokenBlock + engine() % kTokenBlock;
    if (token < logits.size() &&
        uniform() < std::exp((double{logits[token]} - peaks[block]) * rate))
      return static_cast<std::int64_t>(token);
  }
}

}  // namespace aneext::runtime
