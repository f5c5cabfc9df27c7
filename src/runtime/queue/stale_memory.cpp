#include "runtime/queue/stale_memory.hpp"

#include <utility>

#include "aneext/error.hpp"

namespace aneext::runtime {

namespace {

// By address, since two buffers can wrap the same memory.
bool memory_overlaps(const std::byte* data, std::size_t size, const backends::Buffer& buffer) {
  const auto a = reinterpret_cast<std::uintptr_t>(data);
  const auto b = reinterpret_cast<std::uintptr_t>(buffer.data());
  return a < b + buffer.size() && b < a + size;
}

}  // namespace

bool conflict(const Footprint& a, const Footprint& b) {
  for (const auto& x : a.uses) {
    for (const auto& y : b.uses) {
      if ((x.writes || y.writes) &&
          memory_overlaps(x.buffer->data(), x.buffer->size(), *y.buffer)) {
        return true;
      }
    }
  }
  return false;
}

bool StaleMemory::Mark::overlaps(const Footprint::Use& use) const {
  return memory_overlaps(data, size, *use.buffer);
}

void StaleMemory::mark(const Footprint& failed, std::uint64_t position, bool started,
                       bool overtakes) {
  for (const auto& use : failed.uses) {
    if (!use.writes || (use.reads && !started)) continue;
    if (!overtakes) forget(use, position);
    add(use.buffer, use.buffer->data(), use.size, position);
  }
}

void StaleMemory::add(std::weak_ptr<backends::Buffer> buffer, const std::byte* data,
                      std::size_t size, std::uint64_t position) {
  const Access written{data, size, true};
  marks_.push_back({std::move(buffer), data, size, position, Claims({&written, 1})});
  marks_.back().claims.set_scheduled(true);
}

void StaleMemory::forget_freed() {
  std::erase_if(marks_, [](const Mark& mark) { return mark.buffer.expired(); });
}

void StaleMemory::check(Footprint& footprint, std::uint64_t position) {
  forget_freed();
  for (const Mark& mark : marks_) {
    for (const auto& use : footprint.uses) {
      if (!use.reads || mark.position > position || !mark.overlaps(use)) continue;
      if (use.writes) {
        throw DeviceError(
            "a request failed while it was writing a state of this one: call reset()");
      }
      if (mark.position > footprint.known_failure) {
        footprint.known_failure = position;
        throw DeviceError(
            "an input is stale: the request that should have written it failed or was "
            "cancelled");
      }
    }
  }
  for (const auto& use : footprint.uses) {
    if (use.writes) forget(use, position);
  }
}

void StaleMemory::forget(const Footprint::Use& use, std::uint64_t before) {
  const auto refreshed = [&](const Mark& mark) {
    return mark.position < before && mark.overlaps(use);
  };
  // What lies on either side of a partial write stays stale.
  const std::byte* const begin = use.buffer->data();
  const std::byte* const end = begin + use.buffer->size();
  for (std::size_t i = marks_.size(); i-- > 0;) {
    if (!refreshed(marks_[i])) continue;
    const auto keep = [&](const std::byte* from, const std::byte* to) {
      if (from >= to) return;
      add(marks_[i].buffer, from, static_cast<std::size_t>(to - from), marks_[i].position);
    };
    keep(marks_[i].data, begin);
    keep(end, marks_[i].data + marks_[i].size);
  }
  std::erase_if(marks_, refreshed);
}

}  // namespace aneext::runtime
