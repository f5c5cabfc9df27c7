#pragma once

#include <cstdint>

#include "core/chip.hpp"
#include "core/shape.hpp"

namespace aneext::compiler {

/// What the rules say of one chip.
struct Target {
  Chip chip;
  std::int64_t extent;           ///< R24: the longest axis, channels apart, that is known to work.
  std::int64_t likely_extent;    ///< R24: the longest that compiler tables give.
  std::int64_t kernel_width;     ///< R26
  bool has_sine;                 ///< R14
  bool has_resize;               ///< R15
  bool scales_between_reshapes;  ///< R19
  bool slices_rows;              ///< R41, R42: a slice may start inside the last axis.
  bool streams_int8;             ///< R56
  double operand_bytes;          ///< R53: larger operands spill out of the on-chip memory.
  double dispatch_seconds;       ///< R51
};

inline constexpr std::int64_t kNativeNorm = 10239;                 // R19
inline constexpr std::int64_t kMinFailingScales = 1024;            // R19
inline constexpr std::size_t kEngineRank = 5;                      // R23
inline constexpr std::int64_t kEngineChannels = 65536;             // R25
inline constexpr std::int64_t kConvolutionChannels = 16384;        // R25
inline constexpr std::int64_t kEngineKernelHeight = 29;            // R26
inline constexpr std::int64_t kEngineWeightBytes = 1'900'000'000;  // R27
inline constexpr double kInt8ActivationLimit = 4094;               // R43
inline constexpr std::size_t kEngineBranches = 11;                 // R46
inline constexpr std::int64_t kKnownStride = 2;                    // R70

/// That of `treated_as(chip)`.
const Target& target_for(Chip chip);

/// Whether the engine holds a tensor of this shape, if `extent` bounds its axes (R23 to R25).
bool fits(Dims shape, std::int64_t extent);

/// `shape` with all but its last three axes merged into one.
Shape at_rank_4(const Shape& shape);

}  // namespace aneext::compiler
