#include "backends/cpu/plan/arena.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "core/shape.hpp"

namespace aneext::backends::cpu {
namespace {

/// A best-fit allocator of offsets, which grows at its top.
class OffsetHeap {
 public:
  std::int64_t take(std::int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(offset);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    const std::int64_t offset = absorb_gap_before(top_);
    top_ = checked_add(offset, bytes);
    return offset;
  }

  void give(std::int64_t offset, std::int64_t bytes) {
    std::int64_t end = offset + bytes;
    if (by_offset_.contains(end)) end += remove(end);
    offset = absorb_gap_before(offset);
    insert(offset, end - offset);
  }

  std::int64_t top() const { return top_; }

 private:
  void insert(std::int64_t offset, std::int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  std::int64_t remove(std::int64_t offset) {
    const std::int64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  /// Removes the gap that ends at `end`, if there is one, and returns where it began.
  std::int64_t absorb_gap_before(std::int64_t end) {
    const auto after = by_offset_.lower_bound(end);
    if (after == by_offset_.begin()) return end;
    const auto [offset, bytes] = *std::prev(after);
    return offset + bytes == end ? end - remove(offset) : end;
  }

  std::map<std::int64_t, std::int64_t> by_offset_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
  std::int64_t top_ = 0;
};

}  // namespace

ArenaLayout lay_out_arena(const std::vector<Lifetime>& lifetimes) {
  // At each time, blocks are taken, the largest first, before any is given back.
  std::vector<std::tuple<std::int64_t, std::int64_t, std::size_t>> events;
  for (std::size_t index = 0; index < lifetimes.size(); ++index) {
    const Lifetime& block = lifetimes[index];
    if (block.bytes == 0) continue;
    const std::int64_t bytes = checked_add(block.bytes, 63) / 64 * 64;
    events.emplace_back(block.first, -bytes, index);
    events.emplace_back(block.last, bytes, index);
  }
  std::ranges::sort(events);

  ArenaLayout layout{std::vector<std::int64_t>(lifetimes.size())};
  OffsetHeap heap;
  for (const auto& [time, bytes, index] : events) {
    if (bytes < 0) {
      layout.offsets[index] = heap.take(-bytes);
    } else {
      heap.give(layout.offsets[index], bytes);
    }
  }
  layout.bytes = heap.top();
  return layout;
}

}  // namespace aneext::backends::cpu
