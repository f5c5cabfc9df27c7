#include "mil/ops/axes.hpp"

#include "mil/ops/schema.hpp"

namespace aneext::mil {

std::size_t axis_of(const Op& op, std::string_view operand) {
  return normalize_axis(op.integer("axis"), op.type(operand).rank());
}

std::vector<std::size_t> named_axes(const Op& op) {
  return ops::distinct_axes(op.integers(op.has("axes") ? "axes" : "axis"), op.type("x").rank());
}

std::vector<std::int64_t> pad_amounts(const Op& op) {
  const std::size_t given = ops::vector_length(op, "pad");
  const std::size_t all = 2 * op.type("x").rank();
  if (given % 2 != 0 || given > all) {
    fail("\"pad\" needs two values for each of the last axes of ", op.shape("x"), ", not ", given);
  }
  std::vector<std::int64_t> amounts = ops::integer_list(op, "pad", given, 0);
  amounts.insert(amounts.begin(), all - given, 0);
  return amounts;
}

}  // namespace aneext::mil
