#pragma once

#include <string_view>

#include "mil/ir.hpp"

// The passes that hold on every device. They take a normalised block, enter its nested blocks, and
// leave alone the ops whose shapes are not fixed yet.
namespace aneext::transforms {

/// Drops ops that do nothing, and gives `linear` the bias that is added to it.
void canonicalize(mil::Block& block);

/// Makes each scatter that replaces rows along one axis a `scatter_along_axis` of data that is not
/// transposed, by a `tile` of the fewest indices, which layers share. It enters no nested block,
/// and runs before states are looked at.
void canonicalize_scatters(mil::Block& block);

/// Makes 0 times an infinite fp16 constant 0 where the product is a mask: that constant was finite
/// before a converter narrowed it. `canonicalize` does this, and `specialize` for what it will
/// fold.
void zero_infinite_mask_factors(mil::Block& block, bool only_if_folded = false);
/// False if that would change nothing.
bool has_infinite_factors(const mil::Block& block);

/// Replaces spelled-out activations, norms, softmaxes, attention and rotary embeddings by one op
/// each, so that a device sees the same op whatever the front end. Every device runs it after
/// `specialize`, so an importer need not; before that it would miss what has a free dimension.
void raise(mil::Block& block);

/// If `ANEEXT_DUMP_IR` names a folder, writes `block` there as it is after `pass`.
void dump_ir(std::string_view pass, const mil::Block& block);

}  // namespace aneext::transforms
