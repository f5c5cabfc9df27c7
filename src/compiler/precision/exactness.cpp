#include <algorithm>
#include <functional>
#include <utility>

#include "compiler/partition/partition.hpp"
#include "compiler/precision/masks.hpp"
#include "compiler/work.hpp"
#include "core/dtype.hpp"
#include "core/half.hpp"
#include "transforms/ranges.hpp"

namespace aneext::compiler {
namespace {

// fp16 holds whole numbers only up to here.
constexpr double kLargestExactHalf = 2048;

bool is_wide_integer(DType dtype) { return is_integer(dtype) && bit_width(dtype) > 8; }

bool defines_any(const Op& op, const ValueSet& values) {
  return std::any_of(op.results.begin(), op.results.end(),
                     [&](const ValuePtr& value) { return values.contains(value.get()); });
}

// Follows `sources` through the ops that mix no other float into them, and sum no products, as
// far as the values that fp16 is proved to hold.
void pin_followers(ValueSet sources, const std::function<bool(const ValuePtr&)>& fits,
                   const ValueSet& activations, std::vector<Unit>& units, Rule rule,
                   const char* why) {
  if (sources.empty()) return;
  ValueSet weights;
  for (Unit& unit : units) {
    const Op& op = unit.op();
    // An outer product, as of positions and frequencies, sums nothing.
    bool is_pure = unit.multiply_adds == 0 ||
                   (op.kind == "matmul" && unit.multiply_adds == count_of(op.results[0]));
    bool follows = false;
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (value->constant || weights.contains(value.get())) return;
      const bool is_source = sources.contains(value.get());
      const bool only_chooses = !is_float(value->type.dtype) && !activations.contains(value.get());
      follows = follows || is_source;
      is_pure = is_pure && (is_source || only_chooses);
    });
    if (!unit.is_weight && !(follows && is_pure)) continue;
    if (!unit.is_weight) unit.send_to_cpu(rule, why);
    // An index leads no further: what it looks up is an ordinary float.
    for (const ValuePtr& result : op.results) {
      if (is_integer(result->type.dtype)) continue;
      if (unit.is_weight) {
        weights.insert(result.get());
      } else if (!fits(result)) {
        sources.insert(result.get());
      }
    }
  }
}

// Gives the fp32 values that become integers: whatever else reads them expects them whole too.
ValueSet pin_what_feeds_integers(const ValueSet& activations, std::vector<Unit>& units) {
  ValueSet needed;
  for (auto unit = units.rbegin(); unit != units.rend(); ++unit) {
    const Op& op = unit->op();
    const bool ends = op.kind == "cast" && is_wide_integer(op.results[0]->type.dtype);
    if (!ends && !defines_any(op, needed)) continue;
    unit->send_to_cpu(Rule::ExactIntegers,
                      "its result becomes an integer, which fp16 holds only up to 2,048");
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (is_float(value->type.dtype) && !activations.contains(value.get()))
        needed.insert(value.get());
    });
  }
  std::erase_if(needed,
                [](const mil::Value* value) { return value->type.dtype != DType::Float32; });
  return needed;
}

// The engine never gives NaN, so a test for NaN runs on the CPU with all that it reads. After a
// product that would move the whole model, so there the test stays and is reported as uncertain.
void pin_tests_for_nan(const ValueSet& activations, transforms::Ranges& ranges,
                       std::vector<Unit>& units) {
  ValueSet tested;
  for (auto unit = units.rbegin(); unit != units.rend(); ++unit) {
    const Op& op = unit->op();
    const bool tests = tests_for_nan(op) && ranges.of(op.input("x")).may_be_nan;
    if (tests && activations.contains(op.input("x").get())) {
      if (!unit->suits_engine()) continue;
      unit->lowered.notes.push_back(
          {Verdict::Uncertain, Rule::NoNan, "it tests for NaN, which the engine never gives"});
    } else if (tests || defines_any(op, tested)) {
      unit->send_to_cpu(Rule::NoNan, "the model tests for NaN here, which the engine never gives");
      mil::for_each_operand(op, [&](const ValuePtr& value) {
        if (is_float(value->type.dtype)) tested.insert(value.get());
      });
    }
  }
}

}  // namespace

void keep_values_exact(const mil::Block& body, std::vector<Unit>& units) {
  const ValueSet activations = find_activations(body);
  const UseDef ir(body);
  transforms::Ranges ranges(ir);
  const auto is_exact = [&](const ValuePtr& value) {
    const transforms::Range range = ranges.of(value);
    return range.is_whole && range.peak() <= kLargestExactHalf;
  };
  const auto is_in_range = [&](const ValuePtr& value) {
    return ranges.of(value).peak() <= kHalfMax;
  };
  ValueSet whole = pin_what_feeds_integers(activations, units);
  ValueSet large;
  for (const Unit& unit : units) {
    const Op& op = unit.op();
    if (unit.is_weight || unit.suits_engine()) continue;
    for (const ValuePtr& result : op.results) {
      if (is_integer(result->type.dtype)) continue;
      if (op.kind == "cast" && is_wide_integer(op.type("x").dtype) && !is_exact(result))
        whole.insert(result.get());
      if (unit.lowered.refusal->rule == Rule::Fp16Range && is_float(result->type.dtype) &&
          !is_in_range(result))
        large.insert(result.get());
    }
  }
  pin_followers(std::move(whole), is_exact, activations, units, Rule::ExactIntegers,
                "it computes with integers, which fp16 holds only up to 2,048");
  pin_followers(std::move(large), is_in_range, activations, units, Rule::Fp16Range,
                "it reads values that may lie past 65,504, the largest of fp16");
  pin_tests_for_nan(activations, ranges, units);
}

void keep_patches_exact(const Prepared& prepared, std::vector<Unit>& units) {
  std::vector<std::size_t> results;
  for (const Patch& patch : prepared.patches) {
    if (patch.indices) results.push_back(patch.from);
  }
  for (const auto& [output, patches] : prepared.output_patches) {
    for (const Patch& patch : patches) {
      if (patch.indices) results.push_back(patch.from);
    }
  }
  if (results.empty()) return;
  const mil::Block& body = prepared.body;
  const UseDef ir(body);
  for (const std::size_t result : results) {
    std::vector<const Op*> moves;
    const Op* op = ir.producer(body.results[result]);
    for (; op != nullptr && has_trait(*op, Trait::MovesData) && op->has("x");
         op = ir.producer(op->input("x")))
      moves.push_back(op);
    if (op != nullptr) continue;
    for (const Op* move : moves) {
      Unit& unit = units[static_cast<std::size_t>(move - body.ops.data())];
      if (!unit.is_weight)
        unit.send_to_cpu(Rule::DispatchCost, "it only takes an input to its place in a cache");
    }
  }
}

}  // namespace aneext::compiler
