#include <algorithm>

#include "compiler/partition/partition.hpp"
#include "compiler/rewrite/work.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

// fp16 holds whole numbers only up to 2,048.
bool is_wide_integer(DType dtype) { return is_integer(dtype) && bit_width(dtype) > 8; }

void pin_what_integers_feed(std::vector<Unit>& units) {
  ValueSet exact;
  for (Unit& unit : units) {
    const Op& op = unit.op();
    if (unit.is_weight) {
      for (const ValuePtr& result : op.results) exact.insert(result.get());
      continue;
    }
    bool only_exact = unit.multiply_adds == 0;
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      only_exact = only_exact && (value->constant || exact.contains(value.get()));
    });
    // An outer product, as of positions and frequencies, sums nothing.
    if (op.kind == "matmul" && unit.multiply_adds == count_of(op.results[0])) {
      only_exact = std::all_of(op.args.begin(), op.args.end(), [&](const mil::Argument& argument) {
        return argument.values[0]->constant || exact.contains(argument.values[0].get());
      });
    }
    const bool starts = op.kind == "cast" && is_wide_integer(op.type("x").dtype);
    if (!starts && !only_exact) continue;
    unit.send_to_cpu(30, "it computes with integers, which fp16 holds only up to 2,048");
    // An index leads no further: what it looks up is an ordinary float.
    for (const ValuePtr& result : op.results) {
      if (!is_integer(result->type.dtype)) exact.insert(result.get());
    }
  }
}

void pin_what_feeds_integers(const Code& code, std::vector<Unit>& units) {
  const ValueSet activations = find_activations(code);
  ValueSet needed;
  for (auto unit = units.rbegin(); unit != units.rend(); ++unit) {
    const Op& op = unit->op();
    const bool ends = op.kind == "cast" && is_wide_integer(op.results[0]->type.dtype);
    const bool feeds =
        std::any_of(op.results.begin(), op.results.end(),
                    [&](const ValuePtr& value) { return needed.contains(value.get()); });
    if (!ends && !feeds) continue;
    unit->send_to_cpu(30, "its result becomes an integer, which fp16 holds only up to 2,048");
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (is_float(value->type.dtype) && !activations.contains(value.get()))
        needed.insert(value.get());
    });
  }
}

// The engine turns a NaN into a number, so a test for one needs the CPU, and so does what it tests.
// Behind a product that would cost the whole model, so there it is only doubted.
void pin_tests_for_nan(const Code& code, std::vector<Unit>& units) {
  const ValueSet activations = find_activations(code);
  ValueSet tested;
  for (auto unit = units.rbegin(); unit != units.rend(); ++unit) {
    const Op& op = unit->op();
    const bool tests =
        (op.kind == "not_equal" || op.kind == "equal") && op.input("x") == op.input("y");
    if (tests && activations.contains(op.input("x").get())) {
      if (!unit->suits_engine()) continue;
      unit->lowered.notes.push_back(
          {Verdict::Uncertain, 31, "it tests for NaN, which the engine never gives"});
    } else if (tests ||
               std::any_of(op.results.begin(), op.results.end(),
                           [&](const ValuePtr& value) { return tested.contains(value.get()); })) {
      unit->send_to_cpu(31, "the model tests for NaN here, which the engine never gives");
      mil::for_each_operand(op, [&](const ValuePtr& value) {
        if (is_float(value->type.dtype)) tested.insert(value.get());
      });
    }
  }
}

}  // namespace

void keep_values_exact(const Code& code, std::vector<Unit>& units) {
  pin_what_integers_feed(units);
  pin_what_feeds_integers(code, units);
  pin_tests_for_nan(code, units);
}

}  // namespace aneext::compiler
