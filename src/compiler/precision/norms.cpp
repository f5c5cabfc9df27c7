#include <algorithm>
#include <cmath>
#include <optional>

#include "compiler/passes.hpp"
#include "compiler/precision/standardize.hpp"
#include "core/dtype.hpp"
#include "core/half.hpp"

namespace aneext::compiler {
namespace {

// sqrt(factor * sum(x * x) + offset) = m * sqrt(factor * sum((x / m)^2) + offset / m^2), for the
// largest magnitude m.
ValuePtr rescale_norm(Rewriter& rewriter, const Op& op, PassContext& context) {
  const auto root = transforms::as_root(&op);
  auto sum = root ? transforms::as_sum_of_squares(rewriter, root->value) : std::nullopt;
  if (!sum || count_of(sum->terms[0]) == 0 || !is_float(sum->terms[0]->type.dtype)) return nullptr;
  sum->offset += root->epsilon;

  // Each scaled square is at most 1, so their sum fits unless there are very many.
  const auto count = static_cast<double>(count_along(shape_of(sum->terms[0]), sum->axes));
  const bool averages = count > 16384;
  const double factor = averages ? sum->factor * count : sum->factor;
  const double floor = std::sqrt(sum->offset / factor);
  if (!(factor > 0x1p-28 && factor < 0x1p28 && floor < kHalfMax)) return nullptr;

  const DType dtype = op.results[0]->type.dtype;
  ValuePtr largest = mil::scalar_value(dtype, std::max(floor, 0x1p-14));
  for (ValuePtr& term : sum->terms) {
    term = rewriter.cast(term, dtype);
    largest = rewriter.apply("maximum", largest_magnitude(rewriter, term, sum->axes), largest);
  }
  ValuePtr total;
  const auto add_square = [&](const ValuePtr& x, bool is_term) {
    ValuePtr ratio = rewriter.apply("real_div", x, largest);
    const bool reduces = is_term && !sum->axes.empty();
    // This one op writes no squares.
    if (reduces && !averages) ratio = rewriter.reduce("reduce_l2_norm", ratio, sum->axes);
    ValuePtr square = rewriter.mul(ratio, ratio);
    if (reduces && averages) square = rewriter.reduce("reduce_mean", square, sum->axes);
    total = total ? rewriter.add(total, square) : square;
  };
  for (const ValuePtr& term : sum->terms) add_square(term, true);
  if (floor > 0) add_square(mil::scalar_value(dtype, std::max(floor, 0x1p-24)), false);

  context.note(op, Rule::NormOverflow,
               "the values are divided by their largest magnitude before they are squared");
  const ValuePtr unit = rewriter.scale(rewriter.apply(root->exponent > 0 ? "sqrt" : "rsqrt", total),
                                       std::pow(factor, root->exponent));
  return rewriter.reshape(rewriter.apply(root->exponent > 0 ? "mul" : "real_div", unit, largest),
                          shape_of(op.results[0]));
}

}  // namespace

void rescale_norms(mil::Block& block, PassContext& context) {
  Rewriter::run(
      block, [&](Rewriter& rewriter, const Op& op) { return rescale_norm(rewriter, op, context); });
}

}  // namespace aneext::compiler
