#include "mil/ops/schema.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "core/limits.hpp"

namespace aneext::mil::ops {
namespace {

// Sizes are int32 in MIL, which leaves sums and products of two of them room in int64.
std::int64_t bounded(std::int64_t value, std::string_view name, std::int64_t least) {
  if (value < least) fail(quote(name), " must be at least ", least, ", not ", value);
  if (value > std::numeric_limits<std::int32_t>::max()) fail(quote(name), " is too large: ", value);
  return value;
}

}  // namespace

void Table::add(std::string_view names, Trait traits, RangeTransfer transfer,
                std::initializer_list<Parameter> parameters, Types (*infer)(const Op&),
                ValuePtr (*expand)(Emitter&, const Op&)) {
  for (std::size_t begin = 0, end = 0; begin < names.size(); begin = end + 1) {
    end = std::min(names.find(' ', begin), names.size());
    rows.push_back({names.substr(begin, end - begin), traits, transfer, parameters, infer, expand});
  }
}

ValuePtr every_axis(const Op& op) { return ints_value(first_axes(op.type("x").rank())); }

ValuePtr zero_like_x(const Op& op) { return scalar_value(op.type("x").dtype, 0); }

std::int64_t dim_sum(std::int64_t a, std::int64_t b) {
  return a == kFreeDim || b == kFreeDim ? kFreeDim : checked_add(a, b);
}

std::int64_t dim_product(std::int64_t a, std::int64_t b) {
  return a == kFreeDim || b == kFreeDim ? kFreeDim : checked_mul(a, b);
}

std::int64_t dim_quotient(std::int64_t dim, std::int64_t divisor, std::string_view what) {
  if (dim == kFreeDim || divisor == kFreeDim) return kFreeDim;
  if (divisor == 0 || dim % divisor != 0) fail(what, " (", dim, ") is no multiple of ", divisor);
  return dim / divisor;
}

std::int64_t same_dim(std::int64_t a, std::int64_t b, std::string_view what) {
  if (a != b && a != kFreeDim && b != kFreeDim) fail(what, " differ: ", a, " and ", b);
  return a == kFreeDim ? b : a;
}

const Shape& ranked(const Op& op, std::string_view name, std::size_t least, std::size_t most) {
  const Shape& shape = op.shape(name);
  if (shape.size() >= least && shape.size() <= most) return shape;
  fail(quote(name), " must have rank ", least,
       least == most           ? std::string()
       : most >= limits::kRank ? " or more"
                               : cat(" to ", most),
       ", but has shape ", shape);
}

const Shape& ranked(const Op& op, std::string_view name, std::size_t rank) {
  return ranked(op, name, rank, rank);
}

void expect_shape(const Op& op, std::string_view name, const Shape& shape) {
  if (op.has(name) && !shapes_compatible(op.shape(name), shape)) {
    fail(quote(name), " must have shape ", shape, ", not ", op.shape(name));
  }
}

void expect_same_dtype(const Op& op, std::string_view name, std::string_view other) {
  if (op.has(name) && op.type(name).dtype != op.type(other).dtype) {
    fail(quote(other), " is ", op.type(other).dtype, " but ", quote(name), " is ",
         op.type(name).dtype, "; cast one of them");
  }
}

void expect_element_of_x(const Op& op, std::string_view name) {
  const DType dtype = op.type("x").dtype;
  if (!op.has(name) || is_float(dtype) || op.type(name).dtype == dtype) return;
  if (op.known(name) == nullptr) {
    if (is_float(op.type(name).dtype)) expect_same_dtype(op, name, "x");
    return;
  }
  const double value = op.number(name);
  const IntegerRange range = integer_range(dtype);
  if (value != std::trunc(value) || value < static_cast<double>(range.min) ||
      value > static_cast<double>(range.max)) {
    fail(quote(name), " is ", value, ", which does not fit ", dtype, ", the type of x");
  }
}

void expect_choice(const Op& op, std::string_view name,
                   std::initializer_list<std::string_view> choices) {
  if (!op.has(name) || std::ranges::find(choices, op.text(name)) != choices.end()) {
    return;
  }
  std::vector<std::string> quoted;
  for (const std::string_view choice : choices) quoted.push_back(quote(choice));
  fail(quote(name), " must be one of ", join(quoted), ", not ", quote(op.text(name)));
}

std::int64_t at_least(const Op& op, std::string_view name, std::int64_t least) {
  return bounded(op.integer(name), name, least);
}

std::int64_t size_argument(const Op& op, std::string_view name, std::int64_t least) {
  return op.known(name) != nullptr ? at_least(op, name, least) : kFreeDim;
}

std::vector<std::int64_t> integer_list(const Op& op, std::string_view name, std::size_t count,
                                       std::int64_t least) {
  std::vector<std::int64_t> values = op.integers(name);
  if (values.size() != count) {
    fail(quote(name), " must have ", count, " value(s), not ", values.size());
  }
  for (const std::int64_t value : values) bounded(value, name, least);
  return values;
}

Shape size_list(const Op& op, std::string_view name, std::size_t count, std::int64_t least) {
  return op.known(name) != nullptr ? integer_list(op, name, count, least) : Shape(count, kFreeDim);
}

std::size_t vector_length(const Op& op, std::string_view name) {
  const std::int64_t length = ranked(op, name, 1)[0];
  if (length == kFreeDim) fail("the length of ", quote(name), " must be fixed");
  if (length > static_cast<std::int64_t>(2 * limits::kRank)) {
    fail(quote(name), " has ", length, " values, too many for the rank limit of ", limits::kRank);
  }
  return static_cast<std::size_t>(length);
}

std::vector<std::size_t> distinct_axes(const std::vector<std::int64_t>& axes, std::size_t rank) {
  std::vector<std::size_t> sorted;
  sorted.reserve(axes.size());
  for (const std::int64_t axis : axes) sorted.push_back(normalize_axis(axis, rank));
  std::ranges::sort(sorted);
  const auto repeated = std::ranges::adjacent_find(sorted);
  if (repeated != sorted.end()) fail("axis ", *repeated, " is named twice");
  return sorted;
}

DType dtype_argument(const Op& op, std::string_view name) {
  const std::optional<DType> dtype = dtype_from_name(op.text(name));
  if (!dtype || *dtype > DType::Float32) {
    fail(quote(name), " must be fp16, fp32, bool or an integer type of 8 to 32 bits, not ",
         quote(op.text(name)));
  }
  return *dtype;
}

Types like_x(const Op& op, Shape shape) {
  // A braced list would copy the shape.
  Types types;
  types.push_back({op.type("x").dtype, std::move(shape)});
  return types;
}

Types same_as_x(const Op& op) { return Types(1, op.type("x")); }

}  // namespace aneext::mil::ops
