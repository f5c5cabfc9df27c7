#pragma once

#include <functional>
#include <optional>

#include "compiler/lower/weights.hpp"
#include "compiler/rules/note.hpp"
#include "compiler/rules/target.hpp"

namespace aneext::compiler {

struct KernelForm {
  std::optional<Op> compressed = {};  ///< A `constexpr_*` op without results; none means fp16.
  std::optional<Note> note = {};      ///< Only for a kernel that the model has compressed.
  double input_factor = 1;            ///< The kernel expects its input multiplied by this.
};

/// How the engine should hold the kernel of a convolution whose input is at most `input_bound` in
/// magnitude: compressed if that saves memory traffic (R56) and can be made safe (R43).
KernelForm choose_kernel_form(Weights& weights, const ValuePtr& kernel,
                              const std::function<double()>& input_bound, const Target& target);

}  // namespace aneext::compiler
