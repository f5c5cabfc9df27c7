#pragma once

#include <optional>
#include <string>
#include <utility>

#include "aneext/compile.hpp"
#include "compiler/precision/repair.hpp"
#include "compiler/report/numerics.hpp"
#include "compiler/report/report.hpp"

// What `compile` would make of a function, without loading it.
namespace aneext::runtime {

struct Checked {
  compiler::Report report = {};
  std::optional<compiler::Numerics> numerics = {};
  /// Whether a guard would let the engine's answer stand, and why it would still plan again.
  std::optional<std::pair<bool, std::string>> call = {};
};

/// With a tolerance, both trace the numerics on `given`.
Checked check_compiled(mil::Function written, Chip chip, CompileOptions options,
                       const compiler::NamedInputs& given, std::optional<double> tolerance);
Checked check_verbatim(mil::Function function, Chip chip, const compiler::NamedInputs& given,
                       std::optional<double> tolerance);

}  // namespace aneext::runtime
