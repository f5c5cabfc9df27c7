#include "backends/ane/cache/content_hash.hpp"

#include <bit>
#include <cstring>

namespace aneext::backends::ane {
namespace {

// For either argument fixed, a bijection of the other: one changed word always changes its state.
std::uint64_t stir(std::uint64_t state, std::uint64_t word) {
  return std::rotl(state + word * 0xbf58476d1ce4e5b9U, 29) * 0x9e3779b97f4a7c15U;
}

}  // namespace

void ContentHash::absorb(const Block& block) {
  for (std::size_t i = 0; i < words_.size(); ++i) words_[i] = stir(words_[i], block[i]);
}

void ContentHash::add(std::string_view part) {
  absorb({part.size()});
  for (; part.size() >= sizeof(Block); part.remove_prefix(sizeof(Block))) {
    Block block;
    std::memcpy(block.data(), part.data(), sizeof block);
    absorb(block);
  }
  Block tail{};
  if (!part.empty()) std::memcpy(tail.data(), part.data(), part.size());
  absorb(tail);
}

std::string ContentHash::hex() const {
  std::string digits;
  for (const std::uint64_t seed : {std::uint64_t{5}, std::uint64_t{6}}) {
    std::uint64_t half = seed;
    for (const std::uint64_t word : words_) half = stir(half ^ (half >> 32), word ^ (word >> 31));
    half = stir(half ^ (half >> 32), seed);
    for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(half >> shift) & 15];
  }
  return digits;
}

}  // namespace aneext::backends::ane
