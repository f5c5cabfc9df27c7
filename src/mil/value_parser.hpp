#pragma once

#include <vector>

#include "mil/ir.hpp"
#include "mil/lexer.hpp"

// The part of the grammar that needs no scope: types, values and attributes.
namespace aneext::mil {

class WeightFiles;

Type parse_type(Lexer& lexer);

/// `type(literal)` or `type(BLOBFILE(...))`. Without `weights`, a blob is left unread.
ConstantPtr parse_value(Lexer& lexer, WeightFiles* weights);

/// `[name = value, ...]`, or nothing.
std::vector<Attribute> parse_attribute_list(Lexer& lexer, WeightFiles* weights);

}  // namespace aneext::mil
