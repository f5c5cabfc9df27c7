#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backends/cpu/weights/decompress.hpp"

// The decoders that compressed weights are composed of. None rounds what it reads.
namespace aneext::backends::cpu {

using ReaderPtr = std::shared_ptr<const ElementReader>;

/// Between `float` and a dtype of 8 to 32 bits, which must hold the values.
void widen_elements(const void* from, DType dtype, std::int64_t count, float* to);
void narrow_elements(const float* from, std::int64_t count, DType dtype, void* to);

/// Fields of `width` bits, packed from the lowest bit of each byte.
ReaderPtr bit_field_reader(mil::ConstantPtr bytes, int width, bool is_signed);

/// `(data - offset) * scale`, with a scale and an offset for each of the equal blocks, `blocks`
/// along each axis, that a tensor of `shape` is cut into.
ReaderPtr scaling_reader(ReaderPtr data, const Shape& shape, const Shape& blocks,
                         std::vector<float> scales, std::vector<float> offsets);

/// Looks indices of `shape` up in tables of shape `[blocks..., entries, vector]`. The elements of
/// an entry lie next to each other along `vector_axis`.
ReaderPtr palette_reader(ReaderPtr indices, const Shape& shape, const Shape& table_shape,
                         std::vector<float> tables, std::size_t vector_axis);

/// `values` where the first `count` bits of `mask` are set, and zeros elsewhere. Throws
/// `CompileError` unless `value_count` of them are.
ReaderPtr sparse_reader(ReaderPtr values, std::int64_t value_count, mil::ConstantPtr mask,
                        std::int64_t count);

}  // namespace aneext::backends::cpu
