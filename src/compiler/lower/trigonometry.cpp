#include <initializer_list>
#include <numbers>

#include "compiler/lower/lowering.hpp"
#include "compiler/lower/series.hpp"

namespace aneext::compiler {
namespace {

constexpr double kQuarterTurn = std::numbers::pi / 2;

// An odd function's formula loses the digits of a small `x` in a difference; its series does not.
ValuePtr with_series_near_zero(Lowering& engine, const ValuePtr& x, const ValuePtr& formula,
                               std::initializer_list<double> series) {
  const ValuePtr is_near = engine.apply("less", engine.apply("abs", x), 0.375);
  return engine.select(is_near, odd_polynomial(engine, x, series), formula);
}

// The angle within half a turn of zero. The first part of a turn has few bits, so that its
// multiples are exact for as long as fp16 resolves the angle well.
ValuePtr principal_angle(Lowering& engine, const ValuePtr& x) {
  constexpr double kTurn = 4 * kQuarterTurn;
  const auto turns_in = [&](const ValuePtr& angle) {
    return engine.apply("floor", engine.apply("add", engine.scale(angle, 1 / kTurn), 0.5));
  };
  const ValuePtr turns = turns_in(x);
  ValuePtr angle = x;
  for (const double part : {4.0, 2.0, 0.25, kTurn - 6.25}) {
    angle = engine.sub(angle, engine.scale(turns, part));
  }
  // fp16 miscounts the turns of a large angle by a few, where the polynomials would explode.
  return engine.sub(angle, engine.scale(turns_in(angle), kTurn));
}

// Within a quarter turn of zero, this is off by under 1e-4.
ValuePtr small_sine(Lowering& engine, const ValuePtr& x) {
  return odd_polynomial(engine, x, {0.00761, -0.16605, 1});
}

ValuePtr sine_of_principal(Lowering& engine, const ValuePtr& angle) {
  const ValuePtr nearest = engine.clip(angle, -kQuarterTurn, kQuarterTurn);
  return small_sine(engine, engine.sub(engine.add(nearest, nearest), angle));
}

// With the quarter turn in two parts, the cosine is never 0, and so the tangent is finite.
ValuePtr cosine_of_principal(Lowering& engine, const ValuePtr& angle) {
  constexpr double kHeld = 1.5703125;
  const ValuePtr rest = engine.apply("sub", kHeld, engine.apply("abs", angle));
  return small_sine(engine, engine.apply("add", rest, kQuarterTurn - kHeld));
}

Values lower_sine(Lowering& engine, const Op& op) {
  if (engine.target().has_sine) {
    if (engine.target().chip == Chip::M3) {
      engine.note(Rule::Sine, "compiler tables say that M3 has it; nobody has measured that",
                  Verdict::Uncertain);
    }
    engine.note(Rule::ActivationTables, "the engine's table for it can be off by 0.12",
                Verdict::Accepted);
    return keep_native(engine, op);
  }
  engine.note(Rule::Sine, "it becomes a polynomial, since this chip has no sin or cos");
  const ValuePtr angle = principal_angle(engine, op.input("x"));
  return {op.kind == "sin" ? sine_of_principal(engine, angle) : cosine_of_principal(engine, angle)};
}

Values lower_tangent(Lowering& engine, const Op& op) {
  const ValuePtr angle = principal_angle(engine, op.input("x"));
  return {engine.apply("real_div", sine_of_principal(engine, angle),
                       cosine_of_principal(engine, angle))};
}

// Abramowitz and Stegun, formula 4.4.45.
Values lower_arcsine(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  const ValuePtr size = engine.apply("abs", x);
  const ValuePtr arccosine =
      engine.mul(engine.apply("sqrt", engine.apply("sub", 1, size)),
                 polynomial(engine, size, {-0.0187293, 0.0742610, -0.2121144, 1.5707288}));
  const ValuePtr arcsine =
      engine.mul(engine.apply("sign", x), engine.apply("sub", kQuarterTurn, arccosine));
  if (op.kind == "asin") return {with_series_near_zero(engine, x, arcsine, {3.0 / 40, 1.0 / 6, 1})};
  return {engine.apply("sub", kQuarterTurn, arcsine)};
}

Values lower_hyperbolic(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  // exp(|x|) would overflow before its half does.
  const ValuePtr root = engine.apply("exp", engine.scale(engine.apply("abs", x), 0.5));
  const ValuePtr rising = engine.mul(engine.scale(root, 0.5), root);
  const ValuePtr cosh = engine.add(rising, engine.apply("real_div", 0.25, rising));
  // The difference of the two would lose every digit of a small x.
  return {op.kind == "cosh" ? cosh : engine.mul(cosh, engine.apply("tanh", x))};
}

Values lower_atanh(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  // The engine's logarithm of 0 is finite (R31), so -1 takes the way of 1.
  const ValuePtr size = engine.apply("abs", x);
  const ValuePtr ratio =
      engine.apply("real_div", engine.apply("add", size, 1), engine.apply("sub", 1, size));
  const ValuePtr formula =
      engine.mul(engine.scale(engine.apply("log", ratio), 0.5), engine.apply("sign", x));
  return {with_series_near_zero(engine, x, formula, {1.0 / 5, 1.0 / 3, 1})};
}

}  // namespace

void add_trigonometry_rewrites(EngineOps& table) {
  table["atan"] = {Rule::Arithmetic, keep_native};
  table["sin"] = table["cos"] = {Rule::Sine, lower_sine};
  table["tan"] = {Rule::MissingMath, lower_tangent, "a ratio of polynomials"};
  table["asin"] =
      table["acos"] = {Rule::MissingMath, lower_arcsine, "a square root and a polynomial"};
  table["sinh"] = table["cosh"] = {Rule::MissingMath, lower_hyperbolic, "exponentials"};
  table["atanh"] = {Rule::MissingMath, lower_atanh, "a logarithm"};
}

}  // namespace aneext::compiler
