#pragma once

#include <map>
#include <string>
#include <vector>

#include "transforms/constant_pool.hpp"

// From the function that the user gave to one whose shapes are all known. Nothing here changes the
// number, order or names of the inputs and outputs.
namespace aneext::transforms {

struct Specialization {
  /// By input name. One size alone, under the name of a dimension, fixes that in every input.
  std::map<std::string, Shape> shapes = {};
  /// Values for inputs. They stay inputs, which nothing reads.
  std::map<std::string, mil::ConstantPtr> values = {};
  /// How many elements a `non_zero` will find, by its result. Its kernel checks that.
  std::map<mil::ValuePtr, std::int64_t> counts = {};

  /// Values are compared by content.
  bool operator==(const Specialization& other) const;
};

/// Fixes the given shapes and values, infers every type again, folds what is then known, and drops
/// dead code. The result is normalised (`mil::normalize`). Whatever is not given stays free, so it
/// can be applied in steps. Throws `InputError` for an unknown name, or for a shape or value that
/// the function, or its `FlexibleShapeInformation`, does not admit.
mil::Function specialize(const mil::Function& function, const Specialization& fixed,
                         ConstantPool& pool);

/// The `DefaultShapes` of the function's `FlexibleShapeInformation`, by input name.
std::map<std::string, Shape> default_shapes(const mil::Function& function);

/// Gives every float input and output the type `dtype`, with casts inside. States and parameters
/// keep theirs.
mil::Function with_io_dtype(mil::Function function, DType dtype);

// Steps of `specialize`.

/// Throws `InputError` if the `FlexibleShapeInformation` of `function` rules out the dimensions
/// that its inputs fix.
void check_flexible_shapes(const mil::Function& function);

/// A `make_list` only names a free dimension of its elements. Gives each such list the shape of
/// what is stored in it, where that is known. Returns whether types must be inferred again.
bool fix_list_shapes(mil::Block& body);

/// coremltools casts indices to 16 bits where the table is short enough, which would wrap a token
/// id that is far out of range into it. Bypasses those casts, so that the lookup raises.
void keep_indices_wide(mil::Block& block);
/// False if that would change nothing, in `block` or in those inside it.
bool may_narrow_indices(const mil::Block& block);

}  // namespace aneext::transforms
