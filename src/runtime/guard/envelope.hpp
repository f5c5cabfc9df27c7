#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "compiler/plan.hpp"
#include "runtime/views.hpp"

namespace aneext::runtime {

/// The runs of one plan whose answers need no check: those in which each watched peak lies
/// near one that a sample or a checked run had. Safe from many threads, with no lock.
class Envelope {
 public:
  /// Nothing is admitted at first. `plan` must outlive this.
  Envelope(const compiler::GuardPlan& plan, std::size_t inputs);

  /// Admits what the plan's samples vouch for, if it has any.
  void admit_samples();
  void clear();

  bool is_empty() const { return is_empty_.load(std::memory_order_acquire); }
  bool admits(std::size_t watch, Extremes extremes) const;

  /// After a checked run with this error, in which unseen risks had this room.
  void widen(std::size_t watch, Extremes extremes, double error, double room);
  /// Call it once every watch has been widened.
  void mark_checked() { is_empty_.store(false, std::memory_order_release); }

  /// A run on nothing but zeros has one answer, which holds whatever its watches say.
  bool admits_zeros() const { return admits_zeros_.load(); }
  void admit_zeros() { admits_zeros_.store(true); }

  /// Zeros prove nothing, so a run is checked when an input first holds anything else, and
  /// when it fills a much larger `share` of its bucket.
  bool has_seen_input(std::size_t input, float share) const {
    return share <= mil::kReachOfSize * inputs_seen_[input].load();
  }
  void mark_input_seen(std::size_t input, float share) { inputs_seen_[input].store(share); }

 private:
  struct Bands {
    bool has(int band) const;
    void add(int first, int last);

    std::array<std::atomic<std::uint64_t>, 16> words = {};
  };

  void admit(std::size_t watch, double lowest, double highest, double reach, double room);

  const compiler::GuardPlan& plan_;
  std::vector<Bands> bands_;                     ///< For each watch.
  std::vector<std::atomic<float>> inputs_seen_;  ///< The largest share that was checked.
  std::atomic<bool> is_empty_ = true;
  std::atomic<bool> admits_zeros_ = false;
};

}  // namespace aneext::runtime
