#include "runtime/guard/envelope.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace aneext::runtime {
namespace {

using Kind = compiler::Watch::Kind;

// A band is a quarter of an octave: the top bits of a float. The first is a peak of zero.
constexpr int kZeroPeak = 0;
constexpr int kMinusInfinity = 1023;

// Samples were judged, and their values scaled to leave this much room.
constexpr double kReachOfSamples = 3;
// An activation's table may have used half of the allowed error, which grows as its values shrink.
constexpr double kFallWithTables = 1.5;
// The scores of a softmax have no measured range, and are safe up to here.
constexpr double kSafeExponent = 512;

bool is_mask(Kind kind) { return kind == Kind::Mask || kind == Kind::CutMask; }

int band_of(double peak) {
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(std::min(peak, 3e38)));
  return static_cast<int>(bits >> 21 & 1023U);
}

// An error can grow with the square of a change in size: in the scores of an attention upwards, and
// in a square downwards. So a run with a small error vouches for a wider range.
double reach_for(double error) { return std::clamp(std::sqrt(0.03 / error), 1.25, 12.0); }

}  // namespace

bool Envelope::Bands::has(int band) const {
  return (words[static_cast<std::size_t>(band / 64)].load(std::memory_order_relaxed) >>
              (band % 64) &
          1U) != 0;
}

void Envelope::Bands::add(int first, int last) {
  for (int band = first; band <= last; ++band)
    words[static_cast<std::size_t>(band / 64)] |= std::uint64_t{1} << (band % 64);
}

Envelope::Envelope(const compiler::GuardPlan& plan, std::size_t inputs)
    : plan_(plan), bands_(plan.watches.size()), inputs_seen_(inputs) {}

void Envelope::admit_samples() {
  if (!plan_.room) return;
  for (std::size_t i = 0; i < bands_.size(); ++i) {
    const compiler::PlanWatch& watch = plan_.watches[i];
    if (watch.planned) {
      const double spared = plan_.minds_shrinking ? kReachOfSamples / kFallWithTables : 1;
      admit(i, spared * watch.planned->lowest_peak, watch.planned->peak, kReachOfSamples,
            *plan_.room);
    } else {
      // It was zeros in every sample, or it is an exponent.
      bands_[i].add(kZeroPeak, watch.kind == Kind::Ceiling ? band_of(kSafeExponent) : kZeroPeak);
    }
  }
  for (std::atomic<float>& seen : inputs_seen_) seen.store(1);
  mark_checked();
}

void Envelope::clear() {
  is_empty_.store(true);
  admits_zeros_.store(false);
  for (Bands& bands : bands_) {
    for (std::atomic<std::uint64_t>& word : bands.words) word.store(0);
  }
  for (std::atomic<float>& seen : inputs_seen_) seen.store(0);
}

bool Envelope::admits(std::size_t watch, Extremes extremes) const {
  const Kind kind = plan_.watches[watch].kind;
  if (kind == Kind::Step && extremes.is_finite()) return true;
  if (kind == Kind::Output && extremes.peak() >= compiler::kSoundPeak) return true;
  if ((kind == Kind::Floor || is_mask(kind)) && extremes.is_zero()) return true;
  const Bands& bands = bands_[watch];
  return !extremes.overflows() && bands.has(band_of(extremes.peak())) &&
         (!extremes.has_minus_infinity() || bands.has(kMinusInfinity));
}

void Envelope::widen(std::size_t watch, Extremes extremes, double error, double room) {
  if (extremes.overflows()) return;
  if (extremes.has_minus_infinity()) bands_[watch].add(kMinusInfinity, kMinusInfinity);
  if (const float peak = extremes.peak(); band_of(peak) != kZeroPeak) {
    admit(watch, peak, peak, reach_for(error), room);
  } else {
    bands_[watch].add(kZeroPeak, kZeroPeak);
  }
}

void Envelope::admit(std::size_t watch, double lowest, double highest, double reach, double room) {
  if (plan_.watches[watch].kind == Kind::Bulk)
    return bands_[watch].add(std::max(band_of(lowest / reach), 1), band_of(HUGE_VAL));
  if (is_mask(plan_.watches[watch].kind))
    return bands_[watch].add(kZeroPeak, band_of(highest * reach));
  // An unseen risk may grow with the square of a watched value, and should keep 4 times its size.
  const double headroom = std::sqrt(room / 4);
  const Kind kind = plan_.watches[watch].kind;
  const bool is_input = kind == Kind::Input;
  // The error of a logarithm grows with the root of what its floor reports.
  const double rise = kind == Kind::Floor ? reach * reach
                                          : std::min(headroom, is_input             ? reach
                                                               : plan_.minds_growth ? 2 * reach
                                                                                    : HUGE_VAL);
  const double fall = is_input || kind == Kind::Output ? reach
                      : plan_.minds_shrinking          ? 2 * reach
                                                       : 8 * reach;
  const bool minds_only_growth = kind == Kind::Ceiling || kind == Kind::Floor;
  bands_[watch].add(minds_only_growth ? kZeroPeak : std::max(band_of(lowest / fall), 1),
                    band_of(highest * rise));
}

}  // namespace aneext::runtime
