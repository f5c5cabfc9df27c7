#include <algorithm>
#include <array>
#include <functional>
#include <string_view>
#include <vector>

#include "backends/emulator/passes.hpp"
#include "core/text.hpp"
#include "mil/emitter.hpp"
#include "mil/op_table.hpp"
#include "mil/walk.hpp"
#include "transforms/match.hpp"

namespace aneext::backends::emulator {
namespace {

using transforms::UseDef;

bool is_nonlinearity(const mil::Op& op) {
  constexpr std::array kReported{"elu",  "erf",      "exp",      "gelu",  "leaky_relu",
                                 "log",  "relu",     "relu6",    "rsqrt", "sigmoid",
                                 "silu", "softplus", "softsign", "sqrt",  "tanh"};
  return std::ranges::find(kReported, op.kind) != kReported.end();
}

// reshape(x) * scales
bool scales_wide_channels(const mil::Op* product, const UseDef& ir) {
  if (product == nullptr) return false;
  for (const auto& [x, factor] : transforms::operand_orders(*product)) {
    if (!factor->constant || ir.producer(x, "reshape") == nullptr) continue;
    const std::int64_t channels = mil::count_of(factor);
    if (channels < 1024 || factor->type.shape != Shape{1, channels, 1, 1}) continue;
    const std::vector<float> scales = factor->constant->floats();
    return std::adjacent_find(scales.begin(), scales.end(), std::not_equal_to<>()) != scales.end();
  }
  return false;
}

/// What fails at `op`, or nothing.
std::string_view failure_at(const mil::Op& op, const UseDef& ir, Chip chip) {
  if (is_nonlinearity(op) && ir.producer(op.input("x"), "square") != nullptr &&
      !op.shape("x").empty() && op.shape("x").back() % 128 > 64) {
    return "a square before a nonlinearity at this width (R19)";
  }
  if (op.kind == "mul") {
    for (const auto& [x, factor] : transforms::operand_orders(op)) {
      const mil::Op* source = ir.producer(x);
      if (source != nullptr && mil::has_trait(*source, mil::Trait::Reduces) &&
          mil::scalar_of(factor) == 0) {
        return "a reduction times 0 (R19)";
      }
    }
  }
  if (chip <= Chip::M2 && op.kind == "reshape" &&
      scales_wide_channels(ir.producer(op.input("x"), "mul"), ir)) {
    return "a scale of 1,024 channels or more between two reshapes (R19)";
  }
  if ((chip == Chip::M2 || chip >= Chip::M5) && op.kind == "layer_norm" &&
      count_along(op.shape("x"), mil::axes_of(op)) >= 10240) {
    return "a layer norm over 10,240 elements or more, with some weights (R19)";
  }
  if (op.kind == "conv" && op.shape("x")[0] > 1 && !op.input("weight")->constant) {
    const mil::Op* source = ir.producer(op.input("weight"));
    if (source == nullptr || !source->is_constexpr())
      return "a kernel given at run time with a batch above 1 (R60)";
  }
  return {};
}

bool is_simply_an_input(mil::ValuePtr value, const mil::Block& body, const UseDef& ir) {
  for (const mil::Op* op = ir.producer(value);
       op != nullptr && (op->kind == "identity" || op->kind == "reshape") &&
       op->type("x") == value->type;
       op = ir.producer(value)) {
    value = op->input("x");
  }
  return std::ranges::find(body.params, value) != body.params.end();
}

}  // namespace

void reproduce_engine_failures(const mil::Function& function, Chip chip) {
  mil::Block body = function.body;
  mil::normalize(body);
  const UseDef ir(body);
  const auto report = [&](const std::string& place, std::string_view what) {
    fail(place, ": the ", chip_name(chip), " engine is reported to fail on ", what);
  };
  for (std::size_t i = 0; i < body.results.size(); ++i) {
    if (is_simply_an_input(body.results[i], body, ir)) {
      report(cat("output ", quote(function.outputs[i])), "an output that is simply an input (R9)");
    }
  }
  mil::for_each_op(body, [&](const mil::Op& op) {
    if (const std::string_view what = failure_at(op, ir, chip); !what.empty())
      report(op.describe(), what);
  });
}

}  // namespace aneext::backends::emulator
