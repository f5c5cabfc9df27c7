#pragma once

#include <cstdint>
#include <string_view>

namespace aneext {

/// Engine generations, oldest first.
enum class Chip : std::uint8_t { M1, M2, M3, M4, M5 };
inline constexpr Chip kNewestChip = Chip::M5;

std::string_view chip_name(Chip chip);

/// Reads "M4", "m4" or "M4 Pro". Throws `InputError`, listing the chips, for anything else.
Chip parse_chip(std::string_view name);

}  // namespace aneext
