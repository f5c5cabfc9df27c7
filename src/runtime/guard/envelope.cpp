#include "runtime/guard/envelope.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace aneext::runtime {
namespace {

using Kind = compiler::Watch::Kind;

// An octave is a float's exponent field, of which the first is a peak of zero. The last is free.
constexpr int kZeroPeak = 0;
constexpr int kTopOctave = 254;
constexpr int kMinusInfinity = 255;

int octave_of(double peak) {
  return static_cast<int>(std::bit_cast<std::uint32_t>(static_cast<float>(peak)) >> 23 & 255U);
}

// An error can grow with the square of a change in size: in the scores of an attention upwards, and
// in a square downwards. So a run with a small error vouches for more octaves.
int reach_for(double error) {
  return error <= 2e-4 ? 3 : error <= 1e-3 ? 2 : error <= 1e-2 ? 1 : 0;
}

}  // namespace

bool Envelope::Octaves::has(int octave) const {
  return (words[static_cast<std::size_t>(octave / 64)].load(std::memory_order_relaxed) >>
              (octave % 64) &
          1U) != 0;
}

void Envelope::Octaves::add(int first, int last) {
  for (int octave = first; octave <= last; ++octave)
    words[static_cast<std::size_t>(octave / 64)] |= std::uint64_t{1} << (octave % 64);
}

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
      octaves_[i].add(kZeroPeak, watch.kind == Kind::Ceiling ? kTopOctave : kZeroPeak);
    }
  }
  for (std::atomic<bool>& seen : inputs_seen_) seen.store(true);
  mark_checked();
}

void Envelope::clear() {
  is_empty_.store(true);
  admits_zeros_.store(false);
  for (Octaves& octaves : octaves_) {
    for (std::atomic<std::uint64_t>& word : octaves.words) word.store(0);
  }
  for (std::atomic<bool>& seen : inputs_seen_) seen.store(false);
}

bool Envelope::admits(std::size_t watch, Extremes extremes) const {
  if (plan_.watches[watch].kind == Kind::Step && extremes.is_finite()) return true;
  const Octaves& octaves = octaves_[watch];
  return !extremes.overflows() && octaves.has(octave_of(extremes.peak())) &&
         (!extremes.has_minus_infinity() || octaves.has(kMinusInfinity));
}

void Envelope::widen(std::size_t watch, Extremes extremes, double error, double room) {
  if (extremes.overflows()) return;
  if (extremes.has_minus_infinity()) octaves_[watch].add(kMinusInfinity, kMinusInfinity);
  if (const float peak = extremes.peak(); octave_of(peak) != kZeroPeak) {
    admit(watch, peak, peak, reach_for(error), room);
  } else {
    octaves_[watch].add(kZeroPeak, kZeroPeak);
  }
}

void Envelope::admit(std::size_t watch, double lowest, double highest, int reach, double room) {
  // An unseen risk may grow with the square of a watched value, and should keep 4 times its size.
  const int headroom =
      static_cast<int>(std::clamp(std::log2(room) / 2 - 2, 0.0, double{kTopOctave}));
  const Kind kind = plan_.watches[watch].kind;
  const int rise = kind == Kind::Input ? reach : plan_.minds_growth ? reach + 1 : kTopOctave;
  const int fall = kind == Kind::Input ? reach : reach + 3;
  octaves_[watch].add(kind == Kind::Ceiling ? kZeroPeak : std::max(octave_of(lowest) - fall, 1),
                      std::min(octave_of(highest) + std::min(rise, headroom), kTopOctave));
}

}  // namespace aneext::runtime
