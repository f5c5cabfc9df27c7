#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "aneext/program.hpp"
#include "backends/backend.hpp"

// A few sizes for a free dimension: a call is padded with zeros to the next, and its outputs
// trimmed.
namespace aneext::runtime {

/// Of each combination of a program's buckets.
inline constexpr std::size_t kMostBuckets = 32;

/// Adds `given` to the function's own buckets, and drops those of dimensions that are fixed by now.
/// Throws `InputError` for a wrong name or size, or if the outputs' shapes depend on values.
void set_buckets(mil::Function& function, const Buckets& given);

/// `shapes`, of the inputs with a free dimension, each raised to its buckets. Throws `InputError`
/// for a size past the last.
Shapes padded_shapes(const mil::Function& function, Shapes shapes);

/// The shapes of those inputs for each combination. Other free dimensions are taken to be 1.
std::vector<Shapes> bucket_shapes(const mil::Function& function);

/// The outputs' shapes for inputs of `shapes`. Throws `InputError` if the model does not take them.
std::vector<Shape> output_shapes(const mil::Function& function, const Shapes& shapes,
                                 transforms::ConstantPool& pool);

/// Compares padded and unpadded runs on the CPU, and throws `InputError` if they differ.
void require_padding_to_be_harmless(const mil::Function& function,
                                    const backends::LoadOptions& options);

}  // namespace aneext::runtime
