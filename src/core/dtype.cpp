#include "core/dtype.hpp"

#include <array>
#include <limits>

namespace aneext {
namespace {

enum class Family : std::uint8_t { Other, Signed, Unsigned, Float };

struct DTypeRow {
  std::string_view numpy;
  std::string_view mil;
  int bits;
  Family family;
};

// In the order of the enumeration.
constexpr std::array<DTypeRow, 22> kDTypes{{
    {"bool", "bool", 8, Family::Other},           {"int8", "int8", 8, Family::Signed},
    {"uint8", "uint8", 8, Family::Unsigned},      {"int16", "int16", 16, Family::Signed},
    {"uint16", "uint16", 16, Family::Unsigned},   {"int32", "int32", 32, Family::Signed},
    {"uint32", "uint32", 32, Family::Unsigned},   {"float16", "fp16", 16, Family::Float},
    {"float32", "fp32", 32, Family::Float},       {"int64", "int64", 64, Family::Signed},
    {"uint64", "uint64", 64, Family::Unsigned},   {"float64", "fp64", 64, Family::Float},
    {"bfloat16", "bf16", 16, Family::Float},      {"float8_e4m3fn", "fp8e4m3fn", 8, Family::Float},
    {"float8_e5m2", "fp8e5m2", 8, Family::Float}, {"int4", "int4", 4, Family::Signed},
    {"uint1", "uint1", 1, Family::Unsigned},      {"uint2", "uint2", 2, Family::Unsigned},
    {"uint3", "uint3", 3, Family::Unsigned},      {"uint4", "uint4", 4, Family::Unsigned},
    {"uint6", "uint6", 6, Family::Unsigned},      {"string", "string", 0, Family::Other},
}};

const DTypeRow& row_of(DType dtype) { return kDTypes[static_cast<std::size_t>(dtype)]; }

}  // namespace

std::string_view dtype_name(DType dtype) { return row_of(dtype).numpy; }

std::string_view mil_name(DType dtype) { return row_of(dtype).mil; }

int bit_width(DType dtype) { return row_of(dtype).bits; }

bool is_float(DType dtype) { return row_of(dtype).family == Family::Float; }

bool is_integer(DType dtype) {
  const Family family = row_of(dtype).family;
  return family == Family::Signed || family == Family::Unsigned;
}

bool is_signed(DType dtype) { return is_float(dtype) || row_of(dtype).family == Family::Signed; }

IntegerRange integer_range(DType dtype) {
  using Limits = std::numeric_limits<std::int64_t>;
  if (!is_integer(dtype)) return {0, 1};
  const int bits = bit_width(dtype);
  if (bits == 64) return {is_signed(dtype) ? Limits::min() : 0, Limits::max()};
  const std::int64_t count = std::int64_t{1} << bits;
  return is_signed(dtype) ? IntegerRange{-count / 2, count / 2 - 1} : IntegerRange{0, count - 1};
}

std::optional<DType> dtype_from_name(std::string_view name) {
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].mil == name || kDTypes[i].numpy == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace aneext
