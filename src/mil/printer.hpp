#pragma once

#include <span>
#include <string>

#include "mil/ir.hpp"

namespace aneext::mil {

/// MIL text as Apple's compiler spells it for `module.version`. A constant is written as a
/// `BLOBFILE` if it has a `blob`, and inline where no `const` op defines it. Values keep their
/// names where those are identifiers and unique; inputs and results have the first claim.
std::string print(const Module& module);

/// For people to read: the ops as they are, composite and fused ones too, without large constants.
std::string print_ir(const Block& block);

/// One attribute list, `[name = value, ...]`, in the spelling of version 1.3.
std::string print_attributes(std::span<const Attribute> attributes);

}  // namespace aneext::mil
