#include "compiler/rules/target.hpp"

#include <array>

namespace aneext::compiler {

const Target& target_for(Chip chip) {
  // clang-format off
  static constexpr std::array<Target, 5> kTargets = {{
      //         extents   kernel  sine   resize scales slices int8   operand dispatch
      {Chip::M1, 16384, 16384, 13, false, false, false, false, false, 2e6,    0.22e-3},
      {Chip::M2, 16384, 16384, 13, false, true,  false, false, true,  2e6,    0.10e-3},
      {Chip::M3, 16384, 16384, 13, true,  true,  false, false, true,  2e6,    0.10e-3},
      {Chip::M4, 16384, 65536, 13, true,  true,  true,  true,  true,  4.72e6, 0.10e-3},
      {Chip::M5, 65536, 65536, 15, true,  true,  true,  true,  true,  4.72e6, 0.08e-3},
  }};
  // clang-format on
  return kTargets[static_cast<std::size_t>(treated_as(chip))];
}

bool fits(Dims shape, std::int64_t extent) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > (axis == 1 && shape.size() >= 4 ? kEngineChannels : extent)) return false;
  }
  return shape.size() <= kEngineRank;
}

Shape at_rank_4(const Shape& shape) {
  Shape result = with_rank(shape, 4);
  const auto inner = result.end() - 3;
  return {element_count(Dims(result.begin(), inner)), inner[0], inner[1], inner[2]};
}

}  // namespace aneext::compiler
