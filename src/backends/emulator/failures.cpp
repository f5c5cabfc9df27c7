#include <algorithm>
#include <functional>
#include <string_view>
#include <vector>

#include "backends/emulator/dataflow.hpp"
#include "backends/emulator/passes.hpp"
#include "core/text.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::backends::emulator {
namespace {

bool is_nonlinearity(const mil::Op& op) {
  return is_one_of(&op, {"elu", "erf", "exp", "gelu", "leaky_relu", "log", "relu", "relu6", "rsqrt",
                         "sigmoid", "silu", "softplus", "softsign", "sqrt", "tanh"});
}

bool scales_wide_channels(const mil::Op* op, const Producers& producers) {
  if (!is_one_of(op, {"mul"})) return false;
  const WithConstant product(*op);
  if (product.constant == nullptr || !is_one_of(producers(product.operand), {"reshape"}))
    return false;
  const std::int64_t channels = product.constant->count();
  if (channels < 1024 || product.constant->type.shape != Shape{1, channels, 1, 1}) return false;
  const std::vector<float> scales = product.constant->floats();
  return std::adjacent_find(scales.begin(), scales.end(), std::not_equal_to<>()) != scales.end();
}

std::int64_t normalized_width(const mil::Op& op) {
  std::int64_t width = 1;
  for (const std::size_t axis : mil::named_axes(op)) width *= op.shape("x")[axis];
  return width;
}

/// What fails at `op`, or nothing.
std::string_view failure_at(const mil::Op& op, const Producers& producers, Chip chip) {
  if (is_nonlinearity(op) && is_one_of(producers(op.input("x")), {"square"}) &&
      !op.shape("x").empty() && op.shape("x").back() % 128 > 64) {
    return "a square before a nonlinearity at this width (R19)";
  }
  if (op.kind == "mul") {
    const WithConstant product(op);
    const mil::Op* source = producers(product.operand);
    if (source != nullptr && source->kind.starts_with("reduce_") && product.constant != nullptr &&
        product.constant->count() == 1 && product.constant->number() == 0) {
      return "a reduction times 0 (R19)";
    }
  }
  if (chip <= Chip::M2 && op.kind == "reshape" &&
      scales_wide_channels(producers(op.input("x")), producers)) {
    return "a scale of 1,024 channels or more between two reshapes (R19)";
  }
  if ((chip == Chip::M2 || chip == Chip::M5) && op.kind == "layer_norm" &&
      normalized_width(op) >= 10240) {
    return "a layer norm over 10,240 elements or more, with some weights (R19)";
  }
  if (op.kind == "conv" && op.shape("x")[0] > 1 && !op.input("weight")->constant) {
    const mil::Op* source = producers(op.input("weight"));
    if (source == nullptr || !source->is_constexpr())
      return "a kernel given at run time with a batch above 1 (R60)";
  }
  return {};
}

bool is_simply_an_input(mil::ValuePtr value, const mil::Block& body, const Producers& producers) {
  for (const mil::Op* op = producers(value);
       is_one_of(op, {"identity", "reshape"}) && op->type("x") == value->type;
       op = producers(value)) {
    value = op->input("x");
  }
  return std::find(body.params.begin(), body.params.end(), value) != body.params.end();
}

}  // namespace

void reproduce_engine_failures(const mil::Function& function, Chip chip) {
  mil::Block body = function.body;
  mil::normalize(body);
  const Producers producers(body);
  const auto report = [&](const std::string& place, std::string_view what) {
    fail(place, ": the ", chip_name(chip), " engine is reported to fail on ", what);
  };
  for (std::size_t i = 0; i < body.results.size(); ++i) {
    if (is_simply_an_input(body.results[i], body, producers)) {
      report(cat("output ", quote(function.outputs[i])), "an output that is simply an input (R9)");
    }
  }
  mil::for_each_op(body, [&](const mil::Op& op) {
    if (const std::string_view what = failure_at(op, producers, chip); !what.empty())
      report(op.describe(), what);
  });
}

}  // namespace aneext::backends::emulator
