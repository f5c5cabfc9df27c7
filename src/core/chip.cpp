#include "core/chip.hpp"

#include <array>

#include "core/text.hpp"

namespace aneext {

std::string_view chip_name(Chip chip) {
  constexpr std::array<std::string_view, 5> kNames{"M1", "M2", "M3", "M4", "M5"};
  return kNames[static_cast<std::size_t>(chip)];
}

Chip parse_chip(std::string_view name) {
  const std::string_view family = name.substr(0, name.find(' '));
  if (family.size() != 2 || (family[0] != 'M' && family[0] != 'm') || family[1] < '1' ||
      family[1] > '5') {
    fail<InputError>("unknown chip ", quote(name), ": expected M1, M2, M3, M4 or M5");
  }
  return static_cast<Chip>(family[1] - '1');
}

}  // namespace aneext
