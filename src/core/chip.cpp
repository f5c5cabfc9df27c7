#include "core/chip.hpp"

#include <cstdlib>

#include "core/text.hpp"

namespace aneext {

Chip chip_of_generation(long generation) {
  constexpr long kLastGeneration = 99;
  return generation >= 1 && generation <= kLastGeneration ? static_cast<Chip>(generation - 1)
                                                          : Chip::M1;
}

std::string chip_name(Chip chip) { return cat("M", static_cast<int>(chip) + 1); }

std::string chip_caveat(Chip chip) {
  return chip == treated_as(chip) ? "" : cat(" (treated as ", chip_name(treated_as(chip)), ")");
}

Chip parse_chip(std::string_view name) {
  std::string family(name.substr(0, name.find(' ')));
  if (family.starts_with('m')) family[0] = 'M';
  const Chip chip =
      chip_of_generation(family.empty() ? 0 : std::strtol(family.c_str() + 1, nullptr, 10));
  if (family != chip_name(chip)) {
    fail<InputError>("unknown chip ", quote(name), ": expected M1, M2, M3, M4, M5, M6 or later");
  }
  return chip;
}

}  // namespace aneext
