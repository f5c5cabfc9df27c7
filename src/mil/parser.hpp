#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "mil/ir.hpp"

namespace aneext::mil {

class WeightFiles;

/// Parses MIL text and checks every declared type against the op table. `file` names the text in
/// messages and origins. Without `weights`, blobs are left unread. Throws `ParseError`, or
/// `CompileError` for a weight that cannot be read.
Module parse(std::string_view text, const std::string& file = "<text>",
             WeightFiles* weights = nullptr);

/// Parses one attribute list, `[name = value, ...]`.
std::vector<Attribute> parse_attributes(std::string_view text, const std::string& file,
                                        WeightFiles* weights = nullptr);

}  // namespace aneext::mil
