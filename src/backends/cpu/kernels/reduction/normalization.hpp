#pragma once

#include <string_view>

namespace aneext::backends::cpu {

/// Made by fusion: a `layer_norm` that does not subtract the mean.
inline constexpr std::string_view kRmsNorm = "rms_norm";

}  // namespace aneext::backends::cpu
