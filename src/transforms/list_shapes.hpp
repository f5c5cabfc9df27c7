#pragma once

#include "mil/ir.hpp"

namespace aneext::transforms {

/// A `make_list` only names a free dimension of its elements. Gives each such list the shape of
/// what is stored in it, where that is known. Returns whether types must be inferred again.
bool fix_list_shapes(mil::Block& body);

}  // namespace aneext::transforms
