#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/plan/planner.hpp"
#include "backends/cpu/plan/strides.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "backends/emulator/kernels.hpp"
#include "backends/emulator/tables.hpp"
#include "core/half.hpp"

namespace aneext::backends::emulator {
namespace {

constexpr float kUnbounded = std::numeric_limits<float>::infinity();

float nan_to_zero(float x) { return std::isnan(x) ? 0 : x; }

// From 1,024 the added half cannot be held, and the sum goes up to the next value.
float faulty_round(float x) {
  const float magnitude = std::abs(x);
  return std::copysign(
      std::round(magnitude >= 1024 && magnitude < 2048 ? magnitude + 0.5F : magnitude), x);
}

template <class Map>
void emit_map(OpContext& context, Map map) {
  const mil::ValuePtr& operand = context.op().input("x");
  const Shape& shape = operand->type.shape;
  const cpu::AxisOrder order =
      cpu::order_in_memory(shape, context.planner().locate(operand).strides);
  const Slot x = context.input(operand, order);
  const Slot y = context.output(0, order);
  context.allow_in_place(y, x);
  const std::int64_t count = element_count(shape);
  context.emit([=](const Frame& frame) {
    const auto map_range = [&](std::int64_t begin, std::int64_t end, int) {
      float* out = frame.at(y);
      if (out != frame.at(x)) std::copy(frame.at(x) + begin, frame.at(x) + end, out + begin);
      for (std::int64_t i = begin; i < end; ++i) out[i] = map(out[i]);
    };
    cpu::parallel_ranges(frame.threads(), count, 32768, map_range);
  });
}

void emit_infinite_above(OpContext& context, float limit) {
  emit_map(context, [=](float x) {
    return std::abs(x) > limit ? std::copysign(kUnbounded, x) : nan_to_zero(x);
  });
}

void emit_zero_above(OpContext& context, float limit) {
  emit_map(context, [=](float x) { return x <= limit ? x : 0; });
}

void emit_table(OpContext& context) {
  const auto function = static_cast<Function>(context.op().integer("function"));
  emit_map(context, [table = &FunctionTable::of(function)](float x) { return (*table)(x); });
}

}  // namespace

void plan_effect(OpContext& context) {
  switch (static_cast<Effect>(context.op().integer("effect"))) {
    case Effect::NanToInfinity:
      return emit_map(context, [](float x) { return std::isnan(x) ? float{kUnbounded} : x; });
    case Effect::PositiveZero:
      return emit_map(context, [](float x) { return x + 0.0F; });
    case Effect::FlushSubnormals:
      return emit_map(context, [](float x) { return std::abs(x) < 0x1p-14F ? 0 : x; });
    case Effect::FixedPointRange:
      return emit_infinite_above(context, 4094);
    case Effect::NanToZero:
      return emit_zero_above(context, kUnbounded);
    case Effect::DotProductRange:
      return emit_infinite_above(context, 32767);
    case Effect::FiniteLog:  // What M1 is reported to give for log(0).
      return emit_map(context, [](float x) { return std::max(nan_to_zero(x), -45440.0F); });
    case Effect::LogSumExpRange:
      return emit_zero_above(context, std::log(kHalfMax));
    case Effect::SoftplusRange:
      return emit_zero_above(context, 10.4F);
    case Effect::Table:
      return emit_table(context);
    case Effect::Round:
      return emit_map(context, [](float x) { return faulty_round(x); });
  }
}

}  // namespace aneext::backends::emulator
