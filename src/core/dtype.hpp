#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "aneext/dtype.hpp"

namespace aneext {

/// Bits in one stored element: 8 for `Bool`, 0 for `String`.
int bit_width(DType dtype);

/// Bytes in one element of a type of 8 bits or more.
inline std::size_t item_size(DType dtype) { return static_cast<std::size_t>(bit_width(dtype)) / 8; }

bool is_float(DType dtype);
bool is_integer(DType dtype);
bool is_signed(DType dtype);

struct IntegerRange {
  std::int64_t min;
  std::int64_t max;
};

/// The values of an integer or boolean type; `UInt64` is cut off at the largest `int64_t`.
IntegerRange integer_range(DType dtype);

/// The type's name as MIL spells it, such as "fp16".
std::string_view mil_name(DType dtype);

/// The type with this MIL or NumPy name.
std::optional<DType> dtype_from_name(std::string_view name);

}  // namespace aneext
