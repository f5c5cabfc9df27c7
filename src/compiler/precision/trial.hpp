#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backends/backend.hpp"
#include "compiler/ir.hpp"
#include "core/chip.hpp"

// Building a function on the side, and running it.
namespace aneext::compiler {

using Constants = std::vector<mil::ConstantPtr>;

/// Collects what is emitted, outside any block.
struct OpList final : mil::Emitter {
  ValuePtr emit(std::string kind, std::vector<mil::Argument> args) override {
    return builder.add(std::move(kind), std::move(args));
  }

  mil::Builder builder;
};

/// A function that runs as `chip` computes. Without a chip, floats enter and leave in fp32,
/// whatever types it declares.
class Runner {
 public:
  explicit Runner(const mil::Function& function, std::optional<Chip> chip = {},
                  const backends::LoadOptions& options = {});

  /// The states among `arguments` get their next values.
  Constants run(Constants& arguments) const;

 private:
  Values params_;
  Values results_;
  bool widens_;
  std::shared_ptr<backends::Executable> executable_;
};

/// A function of `body`, which has the parameters of `function` and any results.
mil::Function function_of(const mil::Function& function, mil::Block body);

/// Runs that once, in fp32.
Constants run_body(const mil::Function& function, mil::Block body, Constants arguments,
                   const backends::LoadOptions& options = {});

/// `body`, giving in place of its results what `observe` emits for each parameter and each result
/// of an op, unless that is null. It is emitted at once, so a run needs little more memory than
/// any.
mil::Block observed(const mil::Block& body,
                    const std::function<ValuePtr(mil::Emitter&, const ValuePtr&)>& observe);

}  // namespace aneext::compiler
