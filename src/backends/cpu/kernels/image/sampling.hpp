#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace aneext::backends::cpu {

/// MIL's `sampling_mode`: how the points of a resized axis are spread over the original.
enum class Sampling : std::uint8_t { Default, StrictAlign, Align, Unalign, Offset };

inline Sampling sampling_named(std::string_view name) {
  if (name == "STRICT_ALIGN_CORNERS") return Sampling::StrictAlign;
  if (name == "ALIGN_CORNERS") return Sampling::Align;
  if (name == "UNALIGN_CORNERS") return Sampling::Unalign;
  return name == "OFFSET_CORNERS" ? Sampling::Offset : Sampling::Default;
}

/// Where point `index` of `count` lies, between the first pixel's centre at 0 and the last one's at
/// `extent`. Products come before quotients, so that a whole position is exact.
inline double sample_position(Sampling sampling, std::int64_t index, std::int64_t count,
                              double extent) {
  const auto i = static_cast<double>(index);
  const auto n = static_cast<double>(count);
  double position = 0;
  if (sampling == Sampling::Default) {
    position = i * (extent + 1) / n;
  } else if (sampling == Sampling::Unalign) {
    position = (i + 0.5) * (extent + 1) / n - 0.5;
  } else if (sampling == Sampling::Offset) {
    position = (i + 0.5) * std::max(1.0, extent) / n;
  } else if (count > 1) {
    position = i * extent / (n - 1);
  } else if (sampling == Sampling::Align) {
    position = extent / 2;
  }
  return std::clamp(position, std::min(0.0, extent), std::max(0.0, extent));
}

}  // namespace aneext::backends::cpu
