#include "backends/cpu/kernels/integers.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {
namespace {

using Wide = std::int64_t;

std::int32_t exact_int32(Wide value) {
  if (value != static_cast<std::int32_t>(value)) fail_int32_overflow();
  return static_cast<std::int32_t>(value);
}

/// A function of one operand is given it twice.
template <int kArity, Wide (*kFunction)(Wide, Wide)>
void map_exactly(const MapTile& tile) {
  const MapOperand left = tile.operands[0];
  const MapOperand right = tile.operands[kArity - 1];
  const auto element = [](const MapOperand& operand, Wide row, Wide column) {
    std::int32_t value = 0;
    std::memcpy(&value, operand.data + row * operand.row_stride + (operand.repeated ? 0 : column),
                sizeof value);
    return value;
  };
  for (Wide row = 0; row < tile.rows; ++row) {
    for (Wide column = 0, columns = tile.columns; column < columns; ++column) {
      tile.result[row * tile.result_stride + column] =
          exact_int32(kFunction(element(left, row, column), element(right, row, column)));
    }
  }
}

Wide wide_abs(Wide x, Wide /*y*/) { return std::abs(x); }
Wide wide_sum(Wide x, Wide y) { return x + y; }
Wide wide_difference(Wide x, Wide y) { return x - y; }
Wide wide_product(Wide x, Wide y) { return x * y; }

Wide wide_quotient(Wide x, Wide y) {
  if (y == 0) fail_division_by_zero();
  return x / y;
}

Wide wide_floored_quotient(Wide x, Wide y) {
  const Wide quotient = wide_quotient(x, y);
  return quotient * y != x && (x < 0) != (y < 0) ? quotient - 1 : quotient;
}

Wide wide_modulus(Wide x, Wide y) { return x - wide_floored_quotient(x, y) * y; }

Wide wide_power(Wide x, Wide y) {
  if (x == 1 || x == -1) return y % 2 == 0 ? 1 : x;
  if (x == 0 || y < 0) return y == 0 ? 1 : 0;
  Wide result = 1;
  for (; y > 0; --y) result = exact_int32(result * x);
  return result;
}

/// What not even int64 holds is undefined at the source, and models discard it: T5 converts the
/// logarithm of 0. That saturates, and NaN gives 0.
Wide wide_truncation(Wide bits, Wide /*y*/) {
  const auto x = std::bit_cast<float>(static_cast<std::int32_t>(bits));
  if (std::abs(x) < 0x1p63F) return static_cast<Wide>(x);
  return std::isnan(x) ? 0 : x < 0 ? INT32_MIN : INT32_MAX;
}

constexpr Map kInt32Maps[] = {
    {"abs_int32", map_exactly<1, wide_abs>},
    {"add_int32", map_exactly<2, wide_sum>},
    {"cast_int32", map_exactly<1, wide_truncation>},
    {"floor_div_int32", map_exactly<2, wide_floored_quotient>},
    {"mod_int32", map_exactly<2, wide_modulus>},
    {"mul_int32", map_exactly<2, wide_product>},
    {"pow_int32", map_exactly<2, wide_power>},
    {"real_div_int32", map_exactly<2, wide_quotient>},
    {"square_int32", map_exactly<1, wide_product>},
    {"sub_int32", map_exactly<2, wide_difference>},
};

}  // namespace

void fail_int32_overflow() {
  fail<InputError>("a result does not fit in int32, and aneext has no wider integers");
}

void fail_division_by_zero() { fail<InputError>("an integer is divided by zero"); }

IntegerType::IntegerType(DType dtype) : wraps_(dtype != DType::Int32 && bit_width(dtype) <= 32) {
  const IntegerRange range = integer_range(dtype);
  min_ = std::max<Wide>(range.min, INT32_MIN);
  mask_ = static_cast<std::uint64_t>((wraps_ ? range.max : INT32_MAX) - min_);
}

std::span<const Map> int32_maps() { return kInt32Maps; }

}  // namespace aneext::backends::cpu
