#include "runtime/guard/envelope.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace aneext::runtime {
namespace {

using Kind = compiler::Watch::Kind;

// Bit 0 stands for a peak of zero, and the next ones for octaves from 2^-42 up.
constexpr int kOctaveOfOne = 43;
constexpr int kTopOctave = 61;
constexpr std::uint64_t kZeroPeak = 1;
constexpr std::uint64_t kMinusInfinity = std::uint64_t{1} << 62;
constexpr std::uint64_t kOverflow = std::uint64_t{1} << 63;  // It is never admitted.

int octave_of(float peak) {
  const int exponent = static_cast<int>(std::bit_cast<std::uint32_t>(peak) >> 23) - 127;
  return std::clamp(exponent + kOctaveOfOne, 1, kTopOctave);
}

std::uint64_t octaves_between(int low, int high) {
  return (std::uint64_t{2} << std::min(high, kTopOctave)) - (std::uint64_t{1} << std::max(low, 1));
}

// An error can grow with the square of a change in size: in the scores of an attention upwards, and
// in a square downwards. So a run with a small error vouches for more octaves.
int reach_for(double error) {
  return error <= 2e-4 ? 3 : error <= 1e-3 ? 2 : error <= 1e-2 ? 1 : 0;
}

}  // namespace

Envelope::Envelope(const compiler::GuardPlan& plan, std::size_t inputs)
    : plan_(plan), octaves_(plan.watches.size()), inputs_seen_(inputs) {}

void Envelope::admit_samples() {
  if (!plan_.room) return;
  for (std::size_t i = 0; i < octaves_.size(); ++i) {
    const compiler::PlanWatch& watch = plan_.watches[i];
    if (watch.planned) {
      admit(i, watch.planned->lowest_peak, watch.planned->peak, 1, *plan_.room);
    } else {
      // It was zeros in every sample, or it is an exponent.
      octaves_[i] |=
          watch.kind == Kind::Ceiling ? kZeroPeak | octaves_between(1, kTopOctave) : kZeroPeak;
    }
  }
  for (std::atomic<bool>& seen : inputs_seen_) seen.store(true);
  mark_checked();
}

void Envelope::clear() {
  is_empty_.store(true);
  admits_zeros_.store(false);
  for (std::atomic<std::uint64_t>& octaves : octaves_) octaves.store(0);
  for (std::atomic<bool>& seen : inputs_seen_) seen.store(false);
}

bool Envelope::admits(std::size_t watch, Extremes extremes) const {
  const float peak = extremes.peak();
  const std::uint64_t needed = (extremes.overflows() ? kOverflow : 0) |
                               (extremes.has_minus_infinity() ? kMinusInfinity : 0) |
                               (peak == 0 ? kZeroPeak : std::uint64_t{1} << octave_of(peak));
  return (needed & ~octaves_[watch].load(std::memory_order_relaxed)) == 0;
}

void Envelope::widen(std::size_t watch, Extremes extremes, double error, double room) {
  if (extremes.overflows()) return;
  if (extremes.has_minus_infinity()) octaves_[watch] |= kMinusInfinity;
  if (const float peak = extremes.peak(); peak > 0) {
    admit(watch, peak, peak, reach_for(error), room);
  } else {
    octaves_[watch] |= kZeroPeak;
  }
}

void Envelope::admit(std::size_t watch, double lowest, double highest, int reach, double room) {
  // An unseen risk may grow with the square of a watched value, and should keep 4 times its size.
  const int headroom =
      static_cast<int>(std::clamp(std::log2(room) / 2 - 2, 0.0, double{kTopOctave}));
  const Kind kind = plan_.watches[watch].kind;
  const int rise = kind == Kind::Input ? reach : plan_.minds_growth ? reach + 1 : kTopOctave;
  const int top = octave_of(static_cast<float>(highest)) + std::min(rise, headroom);
  const int bottom =
      octave_of(static_cast<float>(lowest)) - (kind == Kind::Input ? reach : reach + 3);
  octaves_[watch] |=
      kind == Kind::Ceiling ? kZeroPeak | octaves_between(1, top) : octaves_between(bottom, top);
}

}  // namespace aneext::runtime
