#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "backends/cpu/plan/arena.hpp"
#include "backends/cpu/plan/schedule.hpp"
#include "backends/scratch_pool.hpp"

namespace aneext::backends::cpu {

/// Records which ops use which memory while a program is planned, and then decides where it lies.
class Storages {
 public:
  Storages() : entries_(1) {}

  /// Memory in the arena, which the current op uses.
  Slot allocate(std::int64_t bytes);
  Slot add(const Storage& outside_arena);
  const Storage& operator[](Slot slot) const { return entries_[slot.storage].storage; }

  /// Ops nest. What one uses lives until it ends, and so does what those inside it use of earlier
  /// memory, since they may run many times.
  void begin_op();
  void end_op();
  Slot use(Slot slot);

  /// Has effect if the current op uses `input` once, and no later op does.
  void allow_in_place(Slot output, Slot input);

  /// The same for an input port, if `output` becomes an output port and a binding joins the two.
  void allow_over_input(Slot output, Slot input);

  /// Moves the memory at `slot` to an output port, if it is a whole block of `bytes` in the arena.
  bool move_to_output(Slot slot, std::int64_t bytes, std::size_t port);

  void lay_out(Schedule& schedule, std::shared_ptr<ScratchPool> scratch);

 private:
  struct Entry {
    Storage storage;
    Lifetime lifetime;
    int uses = 0;  ///< At the time `lifetime.last`.
  };
  struct Use {
    std::uint32_t storage;
    std::size_t depth;
  };
  struct OpenOp {
    std::int64_t time;
    std::size_t first_use;
  };
  struct Takeover {
    std::uint32_t output;
    std::uint32_t input;
    std::int64_t time;
  };

  std::vector<Entry> entries_;
  std::vector<OpenOp> open_;
  std::vector<Use> uses_;
  std::vector<Takeover> takeovers_;
  std::vector<Takeover> port_takeovers_;
  std::int64_t time_ = 0;
};

}  // namespace aneext::backends::cpu
