#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "aneext/program.hpp"
#include "backends/backend.hpp"

// A few sizes for a free dimension: a call is padded with zeros to the next, and its outputs
// trimmed.
namespace aneext::runtime {

/// Of each combination of a program's buckets.
inline constexpr std::size_t kMostBuckets = 32;

using DimensionSizes = std::map<std::string, std::int64_t>;

/// The shapes of the inputs that have a free dimension. One that `sizes` does not name gets
/// `others`.
Shapes shapes_at(const mil::Function& function, const DimensionSizes& sizes, std::int64_t others);

/// Adds `given` to the function's own buckets, and drops those of dimensions that are fixed by now.
/// Throws `InputError` for a wrong name or size, or if the outputs' shapes depend on values.
void set_buckets(mil::Function& function, const Buckets& given);

/// `shapes`, of the inputs with a free dimension, each raised to its buckets. Throws `InputError`
/// for a size past the last.
Shapes padded_shapes(const mil::Function& function, Shapes shapes);

/// The shapes of those inputs for each combination. Other free dimensions are taken to be 1.
std::vector<Shapes> bucket_shapes(const mil::Function& function);

bool has_unbucketed_dims(const mil::Function& function);

/// The outputs' shapes for inputs of `shapes`. Throws `InputError` if the model does not take them.
std::vector<Shape> output_shapes(const mil::Function& function, const Shapes& shapes,
                                 transforms::ConstantPool& pool);

}  // namespace aneext::runtime
