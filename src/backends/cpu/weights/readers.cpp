#include "backends/cpu/weights/readers.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/convert.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {
namespace {

const std::uint8_t* bytes_of(const mil::Constant& constant) {
  return reinterpret_cast<const std::uint8_t*>(constant.data.data());
}

class PlainReader final : public ElementReader {
 public:
  explicit PlainReader(mil::ConstantPtr constant) : constant_(std::move(constant)) {}

  void read(std::int64_t first, std::int64_t count, float* out) const override {
    const DType dtype = constant_->type.dtype;
    if (dtype <= DType::Float64) {
      convert_elements(bytes_of(*constant_) + first * (bit_width(dtype) / 8), dtype, count, out,
                       DType::Float32);
      return;
    }
    for (std::int64_t i = 0; i < count; ++i)
      out[i] = static_cast<float>(constant_->number(first + i));
  }

 private:
  mil::ConstantPtr constant_;
};

class BitFieldReader final : public ElementReader {
 public:
  BitFieldReader(mil::ConstantPtr bytes, int width, bool is_signed)
      : bytes_(std::move(bytes)),
        width_(width),
        mask_((1 << width) - 1),
        sign_(is_signed ? 1 << (width - 1) : 0) {}

  void read(std::int64_t first, std::int64_t count, float* out) const override {
    const std::int64_t end = first + count;
    for (; first < end && first % 8 != 0; ++first) *out++ = field(first);
    const std::int64_t groups = (end - first) / 8;
    read_groups(bytes_of(*bytes_) + first / 8 * width_, groups, out);
    for (std::int64_t i = 8 * groups; first + i < end; ++i) out[i] = field(first + i);
  }

 private:
  float decode(int bits) const { return static_cast<float>(((bits & mask_) ^ sign_) - sign_); }

  float field(std::int64_t index) const {
    const std::uint8_t* at = bytes_of(*bytes_) + index * width_ / 8;
    const auto shift = static_cast<int>(index * width_ % 8);
    return decode((shift + width_ > 8 ? at[0] | at[1] << 8 : at[0]) >> shift);
  }

  // Eight fields fill `width_` bytes. The common widths get loops that vectorise.
  void read_groups(const std::uint8_t* __restrict from, std::int64_t groups,
                   float* __restrict out) const {
    if (width_ == 8) {
      for (std::int64_t i = 0; i < 8 * groups; ++i) out[i] = decode(from[i]);
    } else if (width_ == 4) {
      for (std::int64_t i = 0; i < 4 * groups; ++i) {
        out[2 * i] = decode(from[i]);
        out[2 * i + 1] = decode(from[i] >> 4);
      }
    } else {
      for (std::int64_t group = 0; group < groups; ++group) {
        std::uint64_t bits = 0;
        for (int byte = 0; byte < width_; ++byte) bits |= std::uint64_t{*from++} << (8 * byte);
        for (int i = 0; i < 8; ++i, bits >>= width_)
          *out++ = decode(static_cast<int>(bits & 0xffU));
      }
    }
  }

  mil::ConstantPtr bytes_;
  int width_;
  int mask_;
  int sign_;
};

class ScalingReader final : public ElementReader {
 public:
  ScalingReader(ReaderPtr data, BlockGrid grid, std::vector<float> scales,
                std::vector<float> offsets)
      : data_(std::move(data)),
        grid_(std::move(grid)),
        scales_(std::move(scales)),
        offsets_(std::move(offsets)) {}

  void read(std::int64_t first, std::int64_t count, float* out) const override {
    data_->read(first, count, out);
    for (const std::int64_t end = first + count; first < end;) {
      const BlockGrid::Run run = grid_.run_at(first, end - first);
      const float* scales = scales_.data() + run.block;
      const float* offsets = offsets_.data() + run.block;
      if (run.stepping) {
        for (std::int64_t i = 0; i < run.count; ++i) out[i] = (out[i] - offsets[i]) * scales[i];
      } else {
        const float scale = *scales;
        const float offset = *offsets;
        for (std::int64_t i = 0; i < run.count; ++i) out[i] = (out[i] - offset) * scale;
      }
      first += run.count;
      out += run.count;
    }
  }

 private:
  ReaderPtr data_;
  BlockGrid grid_;
  std::vector<float> scales_;
  std::vector<float> offsets_;
};

class PaletteReader final : public ElementReader {
 public:
  PaletteReader(ReaderPtr indices, const Shape& shape, const Shape& table_shape,
                std::vector<float> tables, std::size_t vector_axis)
      : indices_(std::move(indices)),
        grid_(shape, table_shape),
        tables_(std::move(tables)),
        vector_(table_shape.back()),
        table_size_(table_shape[shape.size()] * vector_),
        inner_(vector_ > 1 ? element_count(Dims(shape).subspan(vector_axis + 1))
                           : element_count(shape)) {}

  void read(std::int64_t first, std::int64_t count, float* out) const override {
    for (const std::int64_t end = first + count; first < end;) {
      const std::int64_t row = first / inner_;
      const std::int64_t column = first % inner_;
      const std::int64_t index = row / vector_ * inner_ + column;
      const BlockGrid::Run run = grid_.run_at(index, std::min(end - first, inner_ - column));
      indices_->read(index, run.count, out);
      const float* table = tables_.data() + run.block * table_size_ + row % vector_;
      const std::int64_t step = run.stepping ? table_size_ : 0;
      for (std::int64_t i = 0; i < run.count; ++i) {
        out[i] = table[i * step + static_cast<int>(out[i]) * vector_];
      }
      first += run.count;
      out += run.count;
    }
  }

 private:
  ReaderPtr indices_;
  BlockGrid grid_;
  std::vector<float> tables_;
  std::int64_t vector_;
  std::int64_t table_size_;
  std::int64_t inner_;
};

class SparseReader final : public ElementReader {
 public:
  SparseReader(ReaderPtr values, mil::ConstantPtr mask, std::int64_t count)
      : values_(std::move(values)), mask_(std::move(mask)) {
    for (std::int64_t bit = kPage; bit <= count; bit += kPage) {
      ranks_.push_back(ranks_.back() + set_bits(bit - kPage, bit));
    }
  }

  /// The set bits before `bit`.
  std::int64_t rank(std::int64_t bit) const {
    return ranks_[static_cast<std::size_t>(bit / kPage)] + set_bits(bit - bit % kPage, bit);
  }

  void read(std::int64_t first, std::int64_t count, float* out) const override {
    const std::int64_t start = rank(first);
    std::int64_t left = rank(first + count) - start;
    if (left > 0) values_->read(start, left, out);
    // Spread from the end, so that no value is overwritten before it has moved.
    const std::uint8_t* mask = bytes_of(*mask_);
    for (std::int64_t i = count; i-- > 0;) {
      const int bit = (mask[(first + i) >> 3] >> ((first + i) & 7)) & 1;
      left -= bit;
      out[i] = bit != 0 ? out[left] : 0.0F;
    }
  }

 private:
  static constexpr std::int64_t kPage = 512;

  /// `begin` starts a byte.
  std::int64_t set_bits(std::int64_t begin, std::int64_t end) const {
    std::int64_t total = 0;
    for (; begin < end; begin += 8) {
      const unsigned wanted = end - begin >= 8 ? 0xffU : (1U << (end - begin)) - 1;
      total += std::popcount(bytes_of(*mask_)[begin / 8] & wanted);
    }
    return total;
  }

  ReaderPtr values_;
  mil::ConstantPtr mask_;
  std::vector<std::int64_t> ranks_ = {0};
};

}  // namespace

void convert_elements(const void* from, DType from_dtype, std::int64_t count, void* to,
                      DType to_dtype) {
  const auto from_step = static_cast<std::int64_t>(item_size(from_dtype));
  const auto to_step = static_cast<std::int64_t>(item_size(to_dtype));
  Conversion({&count, 1}, from_dtype, {&from_step, 1}, to_dtype, {&to_step, 1}).run(from, to);
}

ReaderPtr make_reader(mil::ConstantPtr constant) {
  const DType dtype = constant->type.dtype;
  if (is_integer(dtype) && bit_width(dtype) <= 8) {
    return bit_field_reader(std::move(constant), bit_width(dtype), is_signed(dtype));
  }
  return std::make_shared<PlainReader>(std::move(constant));
}

ReaderPtr bit_field_reader(mil::ConstantPtr bytes, int width, bool is_signed) {
  return std::make_shared<BitFieldReader>(std::move(bytes), width, is_signed);
}

ReaderPtr scaling_reader(ReaderPtr data, const Shape& shape, const Shape& blocks,
                         std::vector<float> scales, std::vector<float> offsets) {
  return std::make_shared<ScalingReader>(std::move(data), BlockGrid(shape, blocks),
                                         std::move(scales), std::move(offsets));
}

ReaderPtr palette_reader(ReaderPtr indices, const Shape& shape, const Shape& table_shape,
                         std::vector<float> tables, std::size_t vector_axis) {
  return std::make_shared<PaletteReader>(std::move(indices), shape, table_shape, std::move(tables),
                                         vector_axis);
}

ReaderPtr sparse_reader(ReaderPtr values, std::int64_t value_count, mil::ConstantPtr mask,
                        std::int64_t count) {
  auto reader = std::make_shared<SparseReader>(std::move(values), std::move(mask), count);
  if (reader->rank(count) != value_count) {
    fail("the mask has ", reader->rank(count), " bits set, but there are ", value_count, " values");
  }
  return reader;
}

}  // namespace aneext::backends::cpu
