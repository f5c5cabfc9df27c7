#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "compiler/plan.hpp"

namespace aneext::runtime {

/// A step that writes each patch into its state or output, in place and in order. If the position
/// of one does not fit, it writes none, and throws an `InputError` that starts with
/// `describe(patch)`.
std::unique_ptr<backends::Binding> bind_patches(
    const std::vector<compiler::Patch>& patches,
    const std::function<backends::View(compiler::TensorId)>& view_of,
    const std::function<std::string(const compiler::Patch&)>& describe);

}  // namespace aneext::runtime
