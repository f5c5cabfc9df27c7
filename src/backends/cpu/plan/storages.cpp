#include "backends/cpu/plan/storages.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/plan/arena_pool.hpp"

namespace aneext::backends::cpu {

Slot Storages::allocate(std::int64_t bytes) {
  const Slot slot = add({Storage::Kind::Arena});
  entries_.back().lifetime = {bytes, time_, time_};
  use(slot);
  return slot;
}

Slot Storages::add(const Storage& outside_arena) {
  entries_.push_back({outside_arena, {}});
  return {static_cast<std::uint32_t>(entries_.size() - 1)};
}

void Storages::begin_op() { open_.push_back({++time_, uses_.size()}); }

void Storages::end_op() {
  const OpenOp op = open_.back();
  if (time_ != op.time) {
    ++time_;
    for (std::size_t index = op.first_use; index < uses_.size(); ++index) {
      Lifetime& lifetime = entries_[uses_[index].storage].lifetime;
      if (uses_[index].depth == open_.size() || lifetime.first <= op.time) lifetime.last = time_;
    }
  }
  open_.pop_back();
  if (open_.empty()) uses_.clear();
}

Slot Storages::use(Slot slot) {
  Entry& entry = entries_[slot.storage];
  entry.uses = entry.lifetime.last == time_ ? entry.uses + 1 : 1;
  entry.lifetime.last = time_;
  uses_.push_back({slot.storage, open_.size()});
  return slot;
}

void Storages::allow_in_place(Slot output, Slot input) {
  if (output.offset == 0 && input.offset == 0 && (*this)[input].kind == Storage::Kind::Arena) {
    takeovers_.push_back({output.storage, input.storage, time_});
  }
}

void Storages::allow_over_input(Slot output, Slot input) {
  if (input.offset == 0) port_takeovers_.push_back({output.storage, input.storage, time_});
}

bool Storages::move_to_output(Slot slot, std::int64_t bytes, std::size_t port) {
  Entry& entry = entries_[slot.storage];
  if (entry.storage.kind != Storage::Kind::Arena || slot.offset != 0 ||
      entry.lifetime.bytes != bytes) {
    return false;
  }
  entry.storage = {Storage::Kind::Output, static_cast<std::int64_t>(port)};
  return true;
}

void Storages::lay_out(Schedule& schedule, std::shared_ptr<ScratchPool> scratch) {
  // A chain of takeovers lies where its last member does. Going backwards finds that in one pass.
  std::vector<std::uint32_t> heir(entries_.size());
  std::vector<Lifetime> lifetimes(entries_.size());
  std::vector<bool> inherits(entries_.size());
  for (std::uint32_t index = 0; index < entries_.size(); ++index) {
    heir[index] = index;
    if (entries_[index].storage.kind == Storage::Kind::Arena) {
      lifetimes[index] = entries_[index].lifetime;
    }
  }
  for (auto takeover = takeovers_.rbegin(); takeover != takeovers_.rend(); ++takeover) {
    const Entry& input = entries_[takeover->input];
    const Lifetime& output = entries_[takeover->output].lifetime;
    // A copy that the op made for itself was also allocated and filled.
    const int own_uses = input.lifetime.first == takeover->time ? 3 : 1;
    if (input.storage.kind != Storage::Kind::Arena || input.lifetime.last != takeover->time ||
        input.uses > own_uses || output.first != takeover->time ||
        input.lifetime.bytes != output.bytes || inherits[takeover->output] ||
        heir[takeover->input] != takeover->input) {
      continue;
    }
    inherits[takeover->output] = true;
    const std::uint32_t last = heir[takeover->input] = heir[takeover->output];
    lifetimes[last].first = std::min(lifetimes[last].first, input.lifetime.first);
    lifetimes[takeover->input] = {};
  }

  for (const Takeover& takeover : port_takeovers_) {
    const Entry& input = entries_[takeover.input];
    const Storage& output = entries_[heir[takeover.output]].storage;
    if (output.kind == Storage::Kind::Output && input.lifetime.last == takeover.time &&
        input.uses == 1) {
      schedule.in_place[static_cast<std::size_t>(output.position)] =
          static_cast<std::size_t>(input.storage.position);
    }
  }

  const ArenaLayout arena = lay_out_arena(lifetimes);
  schedule.arenas =
      std::make_shared<ArenaPool>(static_cast<std::size_t>(arena.bytes), std::move(scratch));
  schedule.storages.reserve(heir.size());
  for (const std::uint32_t index : heir) {
    Storage& storage = schedule.storages.emplace_back(entries_[index].storage);
    if (storage.kind == Storage::Kind::Arena) storage.position = arena.offsets[index];
  }
}

}  // namespace aneext::backends::cpu
