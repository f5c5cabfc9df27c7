#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace aneext {

/// A map from addresses, none of them null, in one array. Passes keep an entry for each value, and
/// `std::unordered_map` would allocate each. Adding a key invalidates references to the others.
template <class Key, class Mapped>
class PointerMap {
 public:
  bool empty() const { return count_ == 0; }

  void reserve(std::size_t count) {
    if (2 * count <= slots_.size()) return;
    const std::size_t size = std::bit_ceil(std::max<std::size_t>(2 * count, 16));
    for (Slot& slot : std::exchange(slots_, std::vector<Slot>(size))) {
      if (slot.key != nullptr) slots_[index_of(slot.key)] = std::move(slot);
    }
  }

  /// Null if it is absent.
  const Mapped* find(const Key* key) const {
    if (empty()) return nullptr;
    const Slot& slot = slots_[index_of(key)];
    return slot.key != nullptr ? &slot.mapped : nullptr;
  }
  Mapped* find(const Key* key) { return const_cast<Mapped*>(std::as_const(*this).find(key)); }

  Mapped& operator[](const Key* key) {
    if (Mapped* found = find(key)) return *found;
    reserve(count_ + 1);
    ++count_;
    Slot& slot = slots_[index_of(key)];
    slot.key = key;
    return slot.mapped;
  }

 private:
  struct Slot {
    const Key* key = nullptr;
    Mapped mapped = {};
  };

  /// The key's slot, or the empty one that it would get.
  std::size_t index_of(const Key* key) const {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const std::size_t mask = slots_.size() - 1;
    std::size_t index = (reinterpret_cast<std::uintptr_t>(key) * kGoldenRatio >> 32) & mask;
    while (slots_[index].key != nullptr && slots_[index].key != key) index = (index + 1) & mask;
    return index;
  }

  std::vector<Slot> slots_;
  std::size_t count_ = 0;
};

}  // namespace aneext
