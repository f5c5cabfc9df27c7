#pragma once

#include "compiler/passes.hpp"

namespace aneext::compiler {

/// The part of `hoist_scales` that needs no range: a factor ahead of the product before a softmax.
void hoist_scales_of_scores(mil::Block& block, PassContext& context);

}  // namespace aneext::compiler
