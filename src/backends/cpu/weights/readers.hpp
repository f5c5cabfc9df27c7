#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "backends/cpu/weights/decompress.hpp"
#include "core/shape.hpp"

// The decoders that compressed weights are composed of. None rounds what it reads.
namespace aneext::backends::cpu {

using ReaderPtr = std::shared_ptr<const ElementReader>;

/// Tells which block each element of a tensor lies in.
class BlockGrid {
 public:
  /// Consecutive elements that share a block or, if `stepping`, have consecutive blocks.
  struct Run {
    std::int64_t block;
    std::int64_t count;
    bool stepping;
  };

  BlockGrid(const Shape& shape, Dims blocks) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (blocks[axis] == 1) {
        axes_.back().span *= shape[axis];
      } else {
        axes_.push_back({blocks[axis], shape[axis] / blocks[axis]});
      }
    }
  }

  Run run_at(std::int64_t element, std::int64_t most) const {
    const Axis& last = axes_.back();
    const bool stepping = last.span == 1 && last.blocks > 1;
    const std::int64_t period = stepping ? last.blocks : last.span;
    Run run{0, std::min(most, period - element % period), stepping};
    std::int64_t stride = 1;
    for (std::size_t axis = axes_.size() - 1; axis > 0; --axis) {
      element /= axes_[axis].span;
      run.block += element % axes_[axis].blocks * stride;
      element /= axes_[axis].blocks;
      stride *= axes_[axis].blocks;
    }
    return run;
  }

  std::int64_t block_of(std::int64_t element) const { return run_at(element, 1).block; }

 private:
  struct Axis {
    std::int64_t blocks;
    std::int64_t span;  // of a block, with the undivided axes that follow folded in
  };
  std::vector<Axis> axes_ = {{1, 1}};
};

/// Converts `count` adjacent elements. The target's dtype must hold the values.
void convert_elements(const void* from, DType from_dtype, std::int64_t count, void* to,
                      DType to_dtype);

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
