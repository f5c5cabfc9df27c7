#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace aneext::backends::ane {

/// A 128-bit hash that keeps up with memory. It need not resist forgery: the cache compares an
/// entry's files byte for byte before it uses them.
class ContentHash {
 public:
  /// Where one part ends and the next begins is hashed too.
  void add(std::string_view part);

  /// 32 hexadecimal digits.
  std::string hex() const;

 private:
  using Block = std::array<std::uint64_t, 4>;

  void absorb(const Block& block);

  Block words_{1, 2, 3, 4};
};

}  // namespace aneext::backends::ane
