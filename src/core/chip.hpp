#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace aneext {

/// Engine generations, oldest first. Those after M6 have the values that follow, and no name here.
enum class Chip : std::uint8_t { M1, M2, M3, M4, M5, M6 };
inline constexpr Chip kNewestChip = Chip::M6;

/// The chip whose rules are applied to `chip`. No limits or faults are published for any after M5.
constexpr Chip treated_as(Chip chip) { return std::min(chip, Chip::M5); }

/// M4 for 4. M1, whose rules are the safest, for a number that is no generation.
Chip chip_of_generation(long generation);

std::string chip_name(Chip chip);

/// " (treated as M5)" for a chip that has no rules of its own, and otherwise empty.
std::string chip_caveat(Chip chip);

/// Reads "M4", "m4" or "M4 Pro". Throws `InputError`, listing the chips, for anything else.
Chip parse_chip(std::string_view name);

}  // namespace aneext
