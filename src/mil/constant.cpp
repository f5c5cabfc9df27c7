#include "mil/constant.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/dtype.hpp"
#include "core/half.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"

namespace aneext::mil {
namespace {

std::uint64_t load_bits(const std::byte* data, int width, std::int64_t index) {
  std::uint64_t bits = 0;
  const std::int64_t first = index * width;
  const auto shift = static_cast<int>(first % 8);
  std::memcpy(&bits, data + first / 8, static_cast<std::size_t>(shift + width + 7) / 8);
  return width == 64 ? bits : (bits >> shift) & ((std::uint64_t{1} << width) - 1);
}

// The destination starts as zeros.
void store_bits(std::byte* data, int width, std::int64_t index, std::uint64_t bits) {
  const std::int64_t first = index * width;
  if (width >= 8) {
    std::memcpy(data + first / 8, &bits, static_cast<std::size_t>(width) / 8);
    return;
  }
  const auto shift = static_cast<int>(first % 8);
  bits = (bits & ((1U << width) - 1)) << shift;
  data[first / 8] |= static_cast<std::byte>(bits & 0xffU);
  if (shift + width > 8) data[first / 8 + 1] |= static_cast<std::byte>(bits >> 8);
}

double decode_float(DType dtype, std::uint64_t bits) {
  switch (dtype) {
    case DType::Float16:
      return half_to_float(static_cast<std::uint16_t>(bits));
    case DType::Float32:
      return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    case DType::BFloat16:
      return std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16));
    case DType::Float8E5M2:
      return half_to_float(static_cast<std::uint16_t>(bits << 8));
    case DType::Float8E4M3:
      if ((bits & 0x7fU) == 0x7fU) return std::numeric_limits<double>::quiet_NaN();
      // As a half, these bits have an exponent bias that is 8 too large.
      return 256.0 *
             half_to_float(static_cast<std::uint16_t>((bits & 0x80U) << 8 | (bits & 0x7fU) << 7));
    default:
      return std::bit_cast<double>(bits);
  }
}

std::uint64_t encode_float(DType dtype, double value) {
  switch (dtype) {
    case DType::Float16:
      return double_to_half(value);
    case DType::Float32:
      return std::bit_cast<std::uint32_t>(static_cast<float>(value));
    case DType::Float64:
      return std::bit_cast<std::uint64_t>(value);
    case DType::BFloat16: {
      const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
      return std::isnan(value) ? 0x7fc0U : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
    }
    default:
      fail(dtype, " values can only come from a weight file");
  }
}

template <class T>
std::uint64_t encode_element(DType dtype, T value) {
  if (is_float(dtype)) return encode_float(dtype, static_cast<double>(value));
  if constexpr (std::is_floating_point_v<T>) {
    if (value != std::trunc(value) || std::abs(value) >= 0x1p63) {
      fail(static_cast<double>(value), " is not a value of ", dtype);
    }
  }
  const auto whole = static_cast<std::int64_t>(value);
  const IntegerRange range = integer_range(dtype);
  if (whole < range.min || whole > range.max) fail(whole, " is out of range for ", dtype);
  return static_cast<std::uint64_t>(whole);
}

template <class T>
ConstantPtr encode_tensor(DType dtype, Shape shape, std::span<const T> values) {
  const std::size_t size = byte_size(dtype, shape);
  const std::int64_t count = element_count(shape);
  if (count != std::ssize(values)) fail(values.size(), " values do not fill the shape ", shape);
  if (dtype == DType::String) fail("a string tensor cannot hold numbers");
  std::vector<std::byte> data(size);
  const int width = bit_width(dtype);
  for (std::int64_t i = 0; i < count; ++i) {
    store_bits(data.data(), width, i, encode_element(dtype, values[static_cast<std::size_t>(i)]));
  }
  return make_constant(dtype, std::move(shape), Bytes::adopt(std::move(data)));
}

}  // namespace

bool Constant::has_data() const { return !blob || !data.empty() || count() == 0; }

std::int64_t Constant::count() const { return element_count(type.shape); }

double Constant::number(std::int64_t index) const {
  if (!is_float(type.dtype)) return static_cast<double>(integer(index));
  return decode_float(type.dtype, load_bits(data.data(), bit_width(type.dtype), index));
}

std::int64_t Constant::integer(std::int64_t index) const {
  if (!type.is_tensor() || type.dtype == DType::String) {
    fail("expected a number, got ", to_string(type));
  }
  if (is_float(type.dtype)) {
    const double value = number(index);
    return std::isnan(value) ? 0 : static_cast<std::int64_t>(std::clamp(value, -0x1p62, 0x1p62));
  }
  if (type.dtype == DType::Int32) {
    std::int32_t value = 0;
    std::memcpy(&value, data.data() + index * 4, sizeof value);
    return value;
  }
  const int width = bit_width(type.dtype);
  const std::uint64_t bits = load_bits(data.data(), width, index);
  if (type.dtype == DType::Bool) return bits != 0 ? 1 : 0;
  if (!is_signed(type.dtype)) return static_cast<std::int64_t>(bits);
  return static_cast<std::int64_t>(bits << (64 - width)) >> (64 - width);
}

std::vector<std::int64_t> Constant::integers() const {
  std::vector<std::int64_t> values(static_cast<std::size_t>(count()));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = integer(static_cast<std::int64_t>(i));
  return values;
}

std::vector<float> Constant::floats() const {
  std::vector<float> values(static_cast<std::size_t>(count()));
  if (values.empty()) return values;
  if (type.is_tensor() && type.dtype == DType::Float32) {
    std::memcpy(values.data(), data.data(), data.size());
  } else if (type.dtype == DType::Float16) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::uint16_t half = 0;
      std::memcpy(&half, data.data() + 2 * i, 2);
      values[i] = half_to_float(half);
    }
  } else {
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<float>(number(static_cast<std::int64_t>(i)));
    }
  }
  return values;
}

ConstantPtr make_constant(DType dtype, Shape shape, Bytes data) {
  const std::size_t size = byte_size(dtype, shape);
  if (data.size() != size) {
    fail("a ", dtype, " tensor of shape ", shape, " has ", size, " bytes, not ", data.size());
  }
  // Kernels add strides to the address of even an empty tensor, which is undefined for null.
  alignas(64) static constexpr std::byte kNothing{};
  if (size == 0) data = Bytes(&kNothing, 0, nullptr);
  return std::make_shared<const Constant>(Constant{{dtype, std::move(shape)}, std::move(data)});
}

ConstantPtr make_constant(DType dtype, Shape shape, std::span<const double> values) {
  return encode_tensor(dtype, std::move(shape), values);
}

ConstantPtr make_constant(DType dtype, Shape shape, std::span<const float> values) {
  return encode_tensor(dtype, std::move(shape), values);
}

ConstantPtr make_constant(DType dtype, Shape shape, std::span<const std::int64_t> values) {
  return encode_tensor(dtype, std::move(shape), values);
}

ConstantPtr make_string(std::string text) {
  return std::make_shared<const Constant>(Constant{{DType::String}, {}, {std::move(text)}});
}

}  // namespace aneext::mil
