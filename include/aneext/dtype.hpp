#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace aneext {

/// Element types. A port is one of `Bool` to `Float32`; `Int64`, `UInt64` and `Float64` describe
/// callers' arrays, and the rest occur only in a program's constants.
enum class DType : std::uint8_t {
  Bool,
  Int8,
  UInt8,
  Int16,
  UInt16,
  Int32,
  UInt32,
  Float16,
  Float32,
  Int64,
  UInt64,
  Float64,
  BFloat16,
  Float8E4M3,
  Float8E5M2,
  Int4,
  UInt1,
  UInt2,
  UInt3,
  UInt4,
  UInt6,
  String,
};

/// The type's name as NumPy spells it, such as "float16".
std::string_view dtype_name(DType dtype);

using Shape = std::vector<std::int64_t>;

/// Stands in a shape for a dimension that is not fixed yet.
inline constexpr std::int64_t kFreeDim = -1;

}  // namespace aneext
