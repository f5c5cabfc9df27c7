#include "backends/cpu/weights/decompress.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>
#include <utility>

#include "backends/cpu/thread_pool.hpp"
#include "backends/cpu/weights/readers.hpp"
#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/op_table.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::backends::cpu {
namespace {

constexpr std::int64_t kDecodeChunk = 2048;

class HalfRoundingReader final : public ElementReader {
 public:
  explicit HalfRoundingReader(ReaderPtr exact) : exact_(std::move(exact)) {}

  void read(std::int64_t first, std::int64_t count, float* out) const override {
    std::array<std::uint16_t, kDecodeChunk> halves;
    for (std::int64_t done = 0; done < count; done += kDecodeChunk) {
      const std::int64_t length = std::min(kDecodeChunk, count - done);
      exact_->read(first + done, length, out + done);
      convert_elements(out + done, DType::Float32, length, halves.data(), DType::Float16);
      convert_elements(halves.data(), DType::Float16, length, out + done, DType::Float32);
    }
  }

 private:
  ReaderPtr exact_;
};

const mil::ConstantPtr& stored(const mil::Op& op, std::string_view name) {
  op.constant(name);  // throws unless it is one, with its data
  return op.input(name)->constant;
}

/// `count` values of an argument that can also be a single value, or absent for zeros.
std::vector<float> spread(const mil::Op& op, std::string_view name, std::int64_t count) {
  std::vector<float> values = op.has(name) ? op.constant(name).floats() : std::vector{0.0F};
  if (values.size() == 1) values.assign(static_cast<std::size_t>(count), float{values[0]});
  return values;
}

ReaderPtr scaled(const mil::Op& op, ReaderPtr data, const Shape& shape, const Shape& blocks,
                 std::string_view offset) {
  const std::int64_t count = element_count(blocks);
  return scaling_reader(std::move(data), shape, blocks, spread(op, "scale", count),
                        spread(op, offset, count));
}

ReaderPtr affine_reader(const mil::Op& op) {
  const Shape& shape = op.shape("quantized_data");
  Shape blocks(shape.size(), 1);
  if (op.constant("scale").count() != 1 || op.constant("zero_point").count() != 1) {
    const std::size_t axis = mil::axis_of(op, "quantized_data");
    blocks[axis] = std::max<std::int64_t>(shape[axis], 1);
  }
  return scaled(op, make_reader(stored(op, "quantized_data")), shape, blocks, "zero_point");
}

std::size_t vector_axis_of(const mil::Op& op) {
  const Shape& lut = op.shape("lut");
  return lut.back() > 1 ? normalize_axis(op.integer("vector_axis"), lut.size() - 2) : 0;
}

ReaderPtr looked_up(const mil::Op& op, ReaderPtr indices, const Shape& shape) {
  return palette_reader(std::move(indices), shape, op.shape("lut"), op.constant("lut").floats(),
                        vector_axis_of(op));
}

ReaderPtr packed_lut_reader(const mil::Op& op, std::int64_t count) {
  const std::int64_t entries = op.shape("lut")[0];
  const int width = std::countr_zero(static_cast<std::uint64_t>(entries));
  return palette_reader(bit_field_reader(stored(op, "indices"), width, false), {count},
                        {1, entries, 1}, op.constant("lut").floats(), 0);
}

ReaderPtr masked(const mil::Op& op, std::string_view values, std::string_view mask,
                 std::int64_t count) {
  return sparse_reader(make_reader(stored(op, values)), op.constant(values).count(),
                       stored(op, mask), count);
}

/// Over the dense tensor of `shape` that the op stands for, before it is rounded.
ReaderPtr exact_reader(const mil::Op& op, const Shape& shape) {
  const std::int64_t count = element_count(shape);
  if (op.kind == "constexpr_cast") return make_reader(stored(op, "source_val"));
  if (op.kind == "constexpr_affine_dequantize") return affine_reader(op);
  if (op.kind == "constexpr_sparse_to_dense") return masked(op, "nonzero_data", "mask", count);
  if (op.kind == "constexpr_blockwise_shift_scale") {
    return scaled(op, make_reader(stored(op, "data")), shape, op.shape("scale"), "offset");
  }
  if (op.kind == "constexpr_sparse_blockwise_shift_scale") {
    return scaled(op, masked(op, "nonzero_data", "data_mask", count), shape, op.shape("scale"),
                  "offset");
  }
  if (op.kind == "constexpr_lut_to_sparse") {
    const Shape& mask = op.shape("indices_mask");
    return looked_up(op, masked(op, "indices_nonzero_data", "indices_mask", element_count(mask)),
                     mask);
  }
  if (op.kind != "constexpr_lut_to_dense") fail(op.kind, " is not a compressed weight");
  if (op.has("shape")) return packed_lut_reader(op, count);
  return looked_up(op, make_reader(stored(op, "indices")), op.shape("indices"));
}

std::vector<float> read_all(const ElementReader& reader, std::int64_t count) {
  std::vector<float> values(static_cast<std::size_t>(count));
  if (count > 0) reader.read(0, count, values.data());
  return values;
}

mil::ConstantPtr materialize(const ElementReader& reader, const mil::Type& type) {
  const std::int64_t count = element_count(type.shape);
  if (type.dtype > DType::Float32)
    return mil::make_constant(type.dtype, type.shape, read_all(reader, count));
  const std::size_t size = byte_size(type.dtype, type.shape);
  const std::shared_ptr<std::byte[]> data(new std::byte[size]);
  const std::int64_t item = bit_width(type.dtype) / 8;
  const auto decode = [&](std::int64_t begin, std::int64_t end, int) {
    std::array<float, kDecodeChunk> values;
    for (; begin < end; begin += kDecodeChunk) {
      const std::int64_t length = std::min(kDecodeChunk, end - begin);
      reader.read(begin, length, values.data());
      convert_elements(values.data(), DType::Float32, length, data.get() + begin * item,
                       type.dtype);
    }
  };
  parallel_ranges(default_thread_count(), count, 64 * kDecodeChunk, decode);
  return mil::make_constant(type.dtype, type.shape, Bytes(data.get(), size, data));
}

/// The mask of `constexpr_lut_to_sparse`'s result: each bit is repeated for its whole vector.
mil::ConstantPtr vector_mask(const mil::Op& op, const mil::Type& type) {
  const mil::ConstantPtr& mask = stored(op, "indices_mask");
  const std::int64_t vector = op.shape("lut").back();
  if (vector == 1) return mask;
  Shape table(type.rank(), 1);
  table.insert(table.end(), {2, vector});
  std::vector<float> bits(static_cast<std::size_t>(vector), 0.0F);
  bits.resize(2 * bits.size(), 1.0F);
  return materialize(
      *palette_reader(make_reader(mask), mask->type.shape, table, bits, vector_axis_of(op)), type);
}

mil::ConstantPtr select_nonzero(const ElementReader& dense, const mil::ConstantPtr& mask,
                                const mil::Type& type) {
  const ReaderPtr bits = make_reader(mask);
  const std::int64_t count = mask->count();
  std::vector<float> kept;
  kept.reserve(static_cast<std::size_t>(type.shape[0]));
  std::array<float, kDecodeChunk> values;
  std::array<float, kDecodeChunk> wanted;
  for (std::int64_t begin = 0; begin < count; begin += kDecodeChunk) {
    const std::int64_t length = std::min(kDecodeChunk, count - begin);
    dense.read(begin, length, values.data());
    bits->read(begin, length, wanted.data());
    for (std::size_t i = 0; i < static_cast<std::size_t>(length); ++i) {
      if (wanted[i] != 0) kept.push_back(values[i]);
    }
  }
  return materialize(
      *make_reader(mil::make_constant(DType::Float32, type.shape, Bytes::adopt(std::move(kept)))),
      type);
}

}  // namespace

std::vector<mil::ConstantPtr> expand_constexpr(const mil::Op& op) {
  const std::vector<mil::Type> types = mil::infer_types(op);
  const DType dtype = types.back().dtype;
  if (is_integer(dtype) && bit_width(dtype) > 16) fail("compressed weights cannot be ", dtype);
  const ReaderPtr dense = exact_reader(op, types[0].shape);
  if (types.size() == 1) return {materialize(*dense, types[0])};
  const mil::ConstantPtr mask = op.has("lut") ? vector_mask(op, types[0]) : stored(op, "data_mask");
  return {mask, select_nonzero(*dense, mask, types[1])};
}

ReaderPtr make_reader(const mil::Op& op) {
  const mil::Type type = mil::infer_types(op)[0];
  ReaderPtr exact = exact_reader(op, type.shape);
  if (type.dtype != DType::Float16 || !op.has("scale")) return exact;
  return std::make_shared<HalfRoundingReader>(std::move(exact));
}

}  // namespace aneext::backends::cpu
