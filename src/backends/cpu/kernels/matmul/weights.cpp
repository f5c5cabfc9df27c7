#include "backends/cpu/kernels/matmul/weights.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "backends/cpu/thread_pool.hpp"
#include "backends/cpu/weights/readers.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {
namespace {

/// `blocks` counts the blocks, each with its own scale or palette, along each axis.
bool splits_taps(Dims blocks, const WeightLayout& layout, std::size_t depth_axis) {
  return layout.taps > 1 && element_count(blocks.subspan(depth_axis + 1)) > 1;
}

std::optional<PackedWeights> pack_if_quantized(const mil::Op& op, const WeightLayout& layout,
                                               std::size_t depth_axis, LeftForm left) {
  const bool affine = op.kind == "constexpr_affine_dequantize";
  if (!affine && op.kind != "constexpr_blockwise_shift_scale") return std::nullopt;
  const mil::Constant& data = op.constant(affine ? "quantized_data" : "data");
  const mil::Constant& scale = op.constant("scale");
  const mil::Constant* const offset = op.known(affine ? "zero_point" : "offset");
  const DType dtype = data.type.dtype;
  if (!is_integer(dtype) || (bit_width(dtype) != 4 && bit_width(dtype) != 8)) return std::nullopt;
  if (!data.has_data() || !scale.has_data() || (offset && !offset->has_data())) return std::nullopt;

  const Shape& shape = data.type.shape;
  Shape blocks = affine ? Shape(shape.size(), 1) : scale.type.shape;
  if (affine && (scale.count() > 1 || (offset && offset->count() > 1))) {
    const std::size_t axis = normalize_axis(op.integer("axis"), shape.size());
    blocks[axis] = shape[axis];
  }
  const bool whole = blocks[depth_axis] == 1;
  const std::int64_t rows = whole ? layout.depth : shape[depth_axis] / blocks[depth_axis];
  // A block can straddle two groups of a transposed convolution, whose depth axis they share.
  if (!whole && (rows % 8 != 0 || layout.depth % rows != 0)) return std::nullopt;
  if (splits_taps(blocks, layout, depth_axis)) return std::nullopt;

  const BlockGrid grid(shape, blocks);
  const std::vector<float> scales = scale.floats();
  const std::vector<float> offsets = offset ? offset->floats() : std::vector<float>{0};
  const bool half_offsets =
      !offset || offset->type.dtype == DType::Float16 || bit_width(offset->type.dtype) <= 8;
  const Quantization quantization = {
      .block_rows = rows,
      .half_scales = scale.type.dtype == DType::Float16 && half_offsets,
      .has_offsets = std::ranges::any_of(offsets, [](float x) { return x != 0; }),
      .block_of = [&](std::int64_t element) {
        const auto block = static_cast<std::size_t>(grid.block_of(element));
        return Quantization::Block{scales[scales.size() > 1 ? block : 0],
                                   offsets[offsets.size() > 1 ? block : 0]};
      }};
  const Codes codes = {data.data.data(), bit_width(dtype), is_signed(dtype)};
  const Release release = [&] { data.data.release_pages(); };
  if (auto packed = pack_for_integers(codes, quantization, layout, left,
                                      integer_kernels(active_dot_product()), release)) {
    return packed;
  }
  return pack_quantized(codes, quantization, layout, release);
}

std::optional<PackedWeights> pack_if_palettized(const mil::Op& op, const WeightLayout& layout,
                                                std::size_t depth_axis) {
  if (op.kind != "constexpr_lut_to_dense") return std::nullopt;
  const mil::Constant& indices = op.constant("indices");
  const mil::Constant& lut = op.constant("lut");
  if (!indices.has_data() || !lut.has_data()) return std::nullopt;
  const Shape& shape = op.results[0]->type.shape;
  // The older form has one table; the newer has a grid of them, whose entries can be vectors.
  Shape tables = lut.type.shape;
  if (op.has("shape")) {
    tables.insert(tables.begin(), shape.size(), 1);
    tables.push_back(1);
  }
  const std::int64_t entries = tables[shape.size()];
  if (lut.type.dtype != DType::Float16 || entries > 16 || tables.back() != 1) return std::nullopt;
  tables.resize(shape.size());
  if (tables[depth_axis] > 1 || splits_taps(tables, layout, depth_axis)) return std::nullopt;
  const BlockGrid grid(shape, tables);
  for (std::int64_t matrix = 0; matrix < layout.matrices; ++matrix) {
    const auto table_of = [&](std::int64_t column) {
      return grid.block_of(matrix * layout.matrix_stride + column * layout.column_stride);
    };
    for (std::int64_t column = 0; column < layout.columns; ++column) {
      if (table_of(column) != table_of(column - column % kPanelWidth)) return std::nullopt;
    }
  }

  const auto palette_of = [&](std::int64_t element) {
    Palette palette = {};
    std::memcpy(palette.data(), lut.data.data() + grid.block_of(element) * entries * 2,
                static_cast<std::size_t>(entries) * 2);
    return palette;
  };
  const int bits = __builtin_ctzll(static_cast<std::uint64_t>(entries));
  return pack_palettized({indices.data.data(), bits, false}, palette_of, layout,
                         [&] { indices.data.release_pages(); });
}

PackedWeights pack_constant(OpContext& context, const mil::ValuePtr& value,
                            const WeightLayout& layout, std::size_t depth_axis, LeftForm left) {
  const mil::Op* const source = context.compressed(value);
  if (source != nullptr && element_count(value->type.shape) > 0) {
    if (auto packed = pack_if_quantized(*source, layout, depth_axis, left)) return *packed;
    if (auto packed = pack_if_palettized(*source, layout, depth_axis)) return *packed;
  }
  const mil::ConstantPtr constant = context.constant(value);
  const DType dtype = constant->type.dtype;
  if (dtype == DType::Float16 || dtype == DType::Float32) {
    return pack_dense(constant->data.data(), dtype == DType::Float16, layout,
                      [&] { constant->data.release_pages(); });
  }
  return pack_dense(constant->floats().data(), false, layout);
}

}  // namespace

Weights::Weights(OpContext& context, const mil::ValuePtr& value, const WeightLayout& layout,
                 std::size_t depth_axis, LeftForm left) {
  if (context.is_constant(value)) {
    const Shape key = {layout.depth,         layout.columns,        layout.depth_stride,
                       layout.column_stride, layout.matrices,       layout.matrix_stride,
                       layout.taps,          static_cast<int>(left)};
    packed_ = context.cached({value}, cat("panels", key), [&] {
      return pack_constant(context, value, layout, depth_axis, left);
    });
    return;
  }

  const std::int64_t panel_bytes = checked_mul(layout.depth, kPanelWidth * 4);
  const std::int64_t panels = ceil_div(layout.columns, kPanelWidth);
  const std::int64_t count = checked_mul(panels, layout.matrices);
  const Slot from = context.input(value);
  const Slot to = scratch_ = context.scratch(checked_mul(panel_bytes, count));
  packed_ = std::make_shared<PackedWeights>(
      PackedWeights{nullptr, {.panel_bytes = panel_bytes}, panel_bytes * panels});
  if (layout.depth == 0) return;
  context.emit([=, pack = gemm_kernels().pack](const Frame& frame) {
    const auto pack_panel = [&](std::int64_t panel, int) {
      const std::int64_t column = panel % panels * kPanelWidth;
      const float* const data =
          frame.at(from) + panel / panels * layout.matrix_stride + column * layout.column_stride;
      pack({data, false, layout.depth_stride, layout.column_stride}, layout.depth,
           std::min(kPanelWidth, layout.columns - column), layout.taps, false,
           frame.at<std::byte>(to) + panel * panel_bytes);
    };
    parallel_each(frame.threads(), count, 1024 / layout.depth, pack_panel);
  });
}

}  // namespace aneext::backends::cpu
