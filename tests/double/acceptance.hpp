#pragma once

#include "mil/ir.hpp"

namespace aneext_double {

/// Plays Apple's compiler: throws `CompileError` for a program that public reports say it refuses.
/// It shares nothing with aneext's checker, so that the two can disagree.
void require_acceptable(const aneext::mil::Module& module);

}  // namespace aneext_double
