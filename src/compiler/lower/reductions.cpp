#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>

#include "compiler/lower/lowering.hpp"
#include "compiler/precision/standardize.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::compiler {
namespace {

// By halves, which needs no logarithm and so keeps signs and zeros.
ValuePtr product_along(Lowering& engine, ValuePtr x, std::size_t axis) {
  ValuePtr leftovers;
  for (std::int64_t length = shape_of(x)[axis]; length > 1; length /= 2) {
    if (length % 2 != 0) {
      const ValuePtr last = engine.slice(x, axis, length - 1, 1);
      leftovers = leftovers ? engine.mul(leftovers, last) : last;
    }
    x = engine.mul(engine.slice(x, axis, 0, length / 2),
                   engine.slice(x, axis, length / 2, length / 2));
  }
  return leftovers ? engine.mul(x, leftovers) : x;
}

ValuePtr reduce_keeping_axes(Lowering& engine, const std::string& kind, ValuePtr x,
                             const Axes& axes) {
  if (kind == "reduce_sum_square") return engine.reduce("reduce_sum", engine.mul(x, x), axes);
  if (kind == "reduce_log_sum") return engine.apply("log", engine.reduce("reduce_sum", x, axes));
  if (kind == "reduce_log_sum_exp") {
    const ValuePtr largest = engine.reduce("reduce_max", x, axes);
    const ValuePtr terms = engine.apply("exp", engine.sub(x, largest));
    return engine.add(engine.apply("log", engine.reduce("reduce_sum", terms, axes)), largest);
  }
  if (kind == "reduce_prod") {
    for (const std::int64_t axis : axes)
      x = product_along(engine, x, static_cast<std::size_t>(axis));
    return x;
  }
  return engine.native(
      kind, {{"x", x}, {"axes", mil::ints_value(axes)}, {"keep_dims", mil::bool_value(true)}});
}

Values lower_reduction(Lowering& engine, const Op& op) {
  const Axes axes = axes_of(op);
  if (axes.empty()) refuse(Rule::StaticShapes, "it reduces no axis");
  const ValuePtr result = reduce_keeping_axes(engine, op.kind, op.input("x"), axes);
  return {op.results.empty() ? result : engine.reshape(result, shape_of(op.results[0]))};
}

// fp16 would round an epsilon such as 1e-12 up to more than a small row's variance. A norm of x / d
// with epsilon / d^2 is the same, so small rows are scaled up until fp16 holds that epsilon.
void make_epsilon_exact(Lowering& engine, Op& norm) {
  const double epsilon = scalar_of(norm.input("epsilon")).value_or(0);
  const double held = std::ceil(epsilon * 0x1p24) * 0x1p-24;
  if (!(epsilon > 0 && epsilon < 0x1p-21) || held == epsilon) return;
  engine.note(Rule::NormOverflow,
              "fp16 cannot hold its epsilon, so small rows are scaled up first");
  const ValuePtr x = norm.input("x");
  const ValuePtr largest = largest_magnitude(engine, x, norm.integers("axes"));
  const double least = std::max(std::sqrt(epsilon / held), 0x1p-14);
  norm.set({"x", engine.apply("real_div", x, engine.clip(largest, least, 1))});
  norm.set({"epsilon", engine.scalar(x, held)});
}

// (x - mean) / sqrt(variance + epsilon)
ValuePtr standardize(Lowering& engine, const Op& op, const Axes& axes) {
  const ValuePtr& x = op.input("x");
  const ValuePtr& epsilon = op.input("epsilon");
  if (axes.empty()) refuse(Rule::StaticShapes, "it normalises no axis");
  if (count_along(shape_of(x), axes) <= kNativeNorm) {
    Op norm{"layer_norm", {{"x", x}, {"axes", mil::ints_value(axes)}, {"epsilon", epsilon}}};
    make_epsilon_exact(engine, norm);
    return engine.native(norm);
  }
  engine.note(Rule::FailingCombinations,
              "a native norm over 10,240 values or more can fail to run, so it is spelled out");
  return spell_out_standardize(engine, x, axes, epsilon);
}

ValuePtr scale_and_shift(Lowering& engine, const Op& op, ValuePtr x, const Shape& shape) {
  if (op.has("gamma")) x = engine.mul(x, engine.reshape(op.input("gamma"), shape));
  return op.has("beta") ? engine.add(x, engine.reshape(op.input("beta"), shape)) : x;
}

Values lower_layer_norm(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  Shape shape(rank_of(x), 1);
  for (const std::size_t axis : mil::named_axes(op)) shape[axis] = shape_of(x)[axis];
  return {scale_and_shift(engine, op, standardize(engine, op, axes_of(op)), shape)};
}

Values lower_instance_norm(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  Shape shape(rank_of(x), 1);
  shape[1] = shape_of(x)[1];
  return {scale_and_shift(engine, op, standardize(engine, op, spatial_axes(rank_of(x))), shape)};
}

// The statistics combine in fp32, so a variance past the range of fp16 does no harm.
Values lower_batch_norm(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  const auto channels = [&](const ValuePtr& vector) { return engine.along(vector, 1, rank_of(x)); };
  const ValuePtr deviation =
      engine.apply("sqrt", engine.add(op.input("variance"), op.input("epsilon")));
  const ValuePtr gamma = op.has("gamma") ? op.input("gamma") : engine.scalar(x, 1);
  const ValuePtr result = engine.mul(engine.sub(x, channels(op.input("mean"))),
                                     channels(engine.apply("real_div", gamma, deviation)));
  return {op.has("beta") ? engine.add(result, channels(op.input("beta"))) : result};
}

Values lower_l2_norm(Lowering& engine, const Op& op) {
  const Shape image = at_rank_4(op.shape("x"));
  const ValuePtr result = engine.native(
      "l2_norm", {{"x", engine.reshape(op.input("x"), image)}, {"epsilon", op.input("epsilon")}});
  return {engine.reshape(result, op.shape("x"))};
}

Values lower_cumsum(Lowering& engine, const Op& op) {
  constexpr std::int64_t kMaxLength = 2048;
  const ValuePtr& x = op.input("x");
  const std::size_t axis = mil::axis_of(op);
  const std::int64_t length = shape_of(x)[axis];
  if (length > kMaxLength)
    refuse(Rule::Gather, "the engine has no cumsum, and this one is too long for a product");
  const bool reverse = op.flag("reverse");
  const bool exclusive = op.flag("exclusive");
  return {sum_chosen(engine, x, axis, length, [&](std::int64_t to, std::int64_t from) {
    return from == to ? !exclusive : (from > to) == reverse;
  })};
}

}  // namespace

void add_reduction_rewrites(EngineOps& table) {
  for (const char* kind : {"reduce_sum", "reduce_mean", "reduce_max", "reduce_min",
                           "reduce_l1_norm", "reduce_l2_norm"}) {
    table[kind] = {Rule::Layers, lower_reduction};
  }
  table["reduce_sum_square"] = {Rule::Layers, lower_reduction, "the sum of x * x"};
  table["reduce_log_sum"] = {Rule::Layers, lower_reduction, "the logarithm of a sum"};
  table["reduce_log_sum_exp"] = {Rule::LogSumExp, lower_reduction,
                                 "max + log(sum(exp(x - max))), which cannot overflow"};
  table["reduce_prod"] = {Rule::MissingMath, lower_reduction, "products of halves"};
  table["softmax"] = {Rule::Layers, keep_native};
  table["layer_norm"] = {Rule::Layers, lower_layer_norm};
  table["instance_norm"] = {Rule::Layers, lower_instance_norm};
  table["batch_norm"] = {Rule::Layers, lower_batch_norm};
  table["l2_norm"] = {Rule::Layers, lower_l2_norm};
  table["cumsum"] = {Rule::Gather, lower_cumsum, "a product with a triangle of ones"};
}

}  // namespace aneext::compiler
