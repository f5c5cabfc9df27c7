#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "compiler/ir.hpp"
#include "core/chip.hpp"

// Building a function on the side, and running it once.
namespace aneext::compiler {

/// Collects what is emitted, outside any block.
struct OpList final : mil::Emitter {
  ValuePtr emit(std::string kind, std::vector<mil::Argument> args) override {
    return builder.add(std::move(kind), std::move(args));
  }

  mil::Builder builder;
};

/// Runs as `chip` computes. Without a chip, floats enter and leave in fp32, whatever types the
/// function declares. The states among `arguments` get their next values.
std::vector<mil::ConstantPtr> run_function(const mil::Function& function,
                                           std::vector<mil::ConstantPtr>& arguments,
                                           std::optional<Chip> chip);

}  // namespace aneext::compiler
