#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/lower/lowering.hpp"
#include "core/half.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::compiler {
namespace {

// A limit past the range of fp16 acts on fp16 values as the end of that range does.
Op with_saturated_limit(Lowering& engine, Op op, const char* name, double sign) {
  if (scalar_of(op.input(name)).value_or(0) * sign > kHalfMax) {
    engine.note(Rule::Fp16Range, "its limit is brought within the range of fp16");
    op.set({name, engine.scalar(op.input(name), sign * kHalfMax)});
  }
  return op;
}

Values lower_clip(Lowering& engine, const Op& op) {
  const ValuePtr& low = op.input("alpha");
  const ValuePtr& high = op.input("beta");
  if (!engine.is_fixed(low) || !engine.is_fixed(high)) {
    return {engine.apply("minimum", engine.apply("maximum", op.input("x"), low), high)};
  }
  return {engine.native(
      with_saturated_limit(engine, with_saturated_limit(engine, op, "alpha", -1), "beta", 1))};
}

Values lower_extremum(Lowering& engine, const Op& op) {
  const double sign = op.kind == "maximum" ? -1 : 1;
  return {engine.native(
      with_saturated_limit(engine, with_saturated_limit(engine, op, "x", sign), "y", sign))};
}

// A scalar factor outside the normal numbers of fp16 is applied in steps.
Values lower_scaling(Lowering& engine, const Op& op) {
  const bool divides = op.kind == "real_div";
  const bool is_first = !divides && scalar_of(op.input("x"));
  const double constant = scalar_of(op.input(is_first ? "x" : "y")).value_or(1);
  const double size = std::abs(constant);
  const bool is_normal = size >= 0x1p-14 && size <= kHalfMax;
  if (is_normal || !std::isfinite(size) || round_to_half(static_cast<float>(size)) == size) {
    return keep_native(engine, op);
  }
  const double factor = divides ? 1 / constant : constant;
  if (std::max(size, std::abs(factor)) > 0x1p28)
    refuse(Rule::Fp16Range, "its factor is far outside the range of fp16");
  engine.note(Rule::Fp16Range,
              "its factor is outside the range of fp16, so it is applied in steps");
  const ValuePtr& x = op.input(is_first ? "y" : "x");
  // What is left of a very small factor is split again.
  const double step = std::exp2(std::max(std::round(std::log2(std::abs(factor)) / 2), -14.0));
  const ValuePtr result = engine.scale(engine.scale(x, step), factor / step);
  return {engine.reshape(result, broadcast_shapes(op.shape("x"), op.shape("y")))};
}

Values lower_pow(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  const double exponent =
      rank_of(op.input("y")) <= rank_of(x) ? scalar_of(op.input("y")).value_or(0) : 0;
  if (exponent != 2 && exponent != 3 && exponent != 4) return keep_native(engine, op);
  engine.note(Rule::FailingCombinations, "a small power becomes products");
  const ValuePtr square = engine.mul(x, x);
  return {exponent == 2 ? square : engine.mul(square, exponent == 3 ? x : square)};
}

Values lower_round(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  const ValuePtr away = engine.native(op);
  const ValuePtr half = engine.native("round", {{"x", engine.scale(x, 0.5)}});
  const ValuePtr is_tie = engine.apply("equal", engine.apply("abs", engine.sub(away, x)), 0.5);
  const ValuePtr nearest = engine.select(is_tie, engine.add(half, half), away);
  return {engine.select(engine.apply("less", engine.apply("abs", x), 1024), nearest, x)};
}

Values lower_square(Lowering& engine, const Op& op) {
  return {engine.mul(op.input("x"), op.input("x"))};
}

// Rounding can carry a quotient up to the next whole number.
Values lower_floor_div(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  const ValuePtr& y = op.input("y");
  const ValuePtr guess = engine.apply("floor", engine.apply("real_div", x, y));
  const ValuePtr rest = engine.mul(engine.sub(x, engine.mul(guess, y)), engine.apply("sign", y));
  return {engine.sub(guess, engine.apply("less", rest, 0.0))};
}

Values lower_mod(Lowering& engine, const Op& op) {
  return {engine.sub(op.input("x"), engine.mul(lower_floor_div(engine, op)[0], op.input("y")))};
}

Values lower_not(Lowering& engine, const Op& op) { return {engine.apply("sub", 1, op.input("x"))}; }
Values lower_and(Lowering& engine, const Op& op) { return {engine.emit("minimum", op.args)}; }
Values lower_or(Lowering& engine, const Op& op) { return {engine.emit("maximum", op.args)}; }
Values lower_xor(Lowering& engine, const Op& op) { return {engine.emit("not_equal", op.args)}; }

Values lower_comparison(Lowering& engine, const Op& op) {
  Op test = op;
  // Only -inf is below the lowest number of either type.
  if (op.kind == "less" && scalar_of(op.input("y")) == std::numeric_limits<float>::lowest())
    test.set({"y", engine.scalar(op.input("y"), -kHalfMax)});
  return {engine.native("cast", {{"x", engine.native(test)}, {"dtype", mil::text_value("fp16")}})};
}

// Products with 0 and 1 choose exactly between finite numbers. Any other side may be infinite.
ValuePtr choose_between_numbers(Lowering& engine, const Op& op) {
  const double a = scalar_of(op.input("a")).value_or(NAN);
  const double b = scalar_of(op.input("b")).value_or(NAN);
  const ValuePtr& flags = op.input("cond");
  if (!(std::abs(a) <= kHalfMax && std::abs(b) <= kHalfMax) || engine.is_fixed(flags))
    return nullptr;
  engine.note(Rule::ProbedOps, "it chooses between two numbers, so it becomes arithmetic");
  const auto where = [&](const ValuePtr& chosen, double number) {
    return number == 1
               ? chosen
               : engine.native("mul", {{"x", chosen}, {"y", engine.scalar(chosen, number)}});
  };
  ValuePtr result = a != 0 || b == 0 ? where(flags, a) : nullptr;
  if (b != 0) {
    const ValuePtr rest = where(engine.apply("sub", 1, flags), b);
    result = result ? engine.add(result, rest) : rest;
  }
  return engine.reshape(
      result, with_rank(shape_of(flags), std::max(op.type("a").rank(), op.type("b").rank())));
}

Values lower_select(Lowering& engine, const Op& op) {
  if (ValuePtr chosen = choose_between_numbers(engine, op)) return {chosen};
  const ValuePtr half = mil::scalar_value(DType::Float16, 0.5);
  const ValuePtr condition = engine.native("greater", {{"x", op.input("cond")}, {"y", half}});
  return {
      engine.native("select", {{"cond", condition}, {"a", op.input("a")}, {"b", op.input("b")}})};
}

Values lower_cast(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  if (x->type.dtype != DType::Float16)
    refuse(Rule::Fp16Ports, "the engine only dequantizes what it has quantized");
  engine.note(Rule::Fp16Ports, "the engine keeps every tensor in fp16", Verdict::Accepted);
  return {op.text("dtype") == "bool" ? engine.apply("not_equal", x, 0.0) : x};
}

Values lower_quantize(Lowering& engine, const Op& op) {
  for (const char* name : {"scale", "zero_point"}) {
    if (op.has(name) && (rank_of(op.input(name)) > 0 || !engine.is_fixed(op.input(name))))
      refuse(Rule::Int8Products, "the engine is only known to quantize with one constant scale");
  }
  Op quantize = op;
  quantize.erase("axis");
  return {engine.native(quantize)};
}

Values lower_dequantize(Lowering& engine, const Op& op) {
  ValuePtr x = op.input("input");
  if (x->type.dtype != DType::Float16) return lower_quantize(engine, op);
  engine.note(Rule::Fp16Ports, "its 8-bit input arrives as fp16, which holds it exactly");
  const std::size_t axis = op.has("axis") ? mil::axis_of(op, "input") : 0;
  if (op.has("zero_point")) {
    x = engine.sub(
        x, engine.along(engine.cast(op.input("zero_point"), DType::Float32), axis, rank_of(x)));
  }
  return {engine.mul(x, engine.along(op.input("scale"), axis, rank_of(x)))};
}

}  // namespace

void add_elementwise_rewrites(EngineOps& table) {
  for (const char* kind : {"add", "sub", "abs", "sqrt", "rsqrt", "inverse", "exp", "exp2", "log",
                           "erf", "sign", "floor", "ceil"}) {
    table[kind] = {Rule::Arithmetic, keep_native};
  }
  for (const char* kind :
       {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}) {
    table[kind] = {Rule::Arithmetic, lower_comparison};
  }
  table["mul"] = table["real_div"] = {Rule::Arithmetic, lower_scaling};
  table["minimum"] = table["maximum"] = {Rule::Arithmetic, lower_extremum};
  table["pow"] = {Rule::Arithmetic, lower_pow};
  table["clip"] = {Rule::Arithmetic, lower_clip};
  table["select"] = {Rule::Arithmetic, lower_select};
  table["cast"] = {Rule::Fp16Ports, lower_cast};
  table["quantize"] = {Rule::Int8Products, lower_quantize};
  table["dequantize"] = {Rule::Int8Products, lower_dequantize};
  table["round"] = {Rule::Rounding, lower_round,
                    "a rounding that keeps large values, and sends ties to even"};
  table["square"] = {Rule::FailingCombinations, lower_square, "x * x"};
  table["floor_div"] = {Rule::MissingMath, lower_floor_div, "floor(x / y)"};
  table["mod"] = {Rule::MissingMath, lower_mod, "x - y * floor(x / y)"};
  table["logical_not"] = {Rule::Arithmetic, lower_not};
  constexpr std::string_view kOnBits = "arithmetic on 0 and 1";
  table["logical_and"] = {Rule::MissingMath, lower_and, kOnBits};
  table["logical_or"] = {Rule::MissingMath, lower_or, kOnBits};
  table["logical_xor"] = {Rule::MissingMath, lower_xor, kOnBits};
}

}  // namespace aneext::compiler
