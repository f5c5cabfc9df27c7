#include "backends/cpu/microkernels/recurrent.hpp"

#include "backends/cpu/microkernels/math.hpp"

namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

void apply_gate(Gate gate, float* x, std::int64_t count) {
  if (gate == Gate::Relu) activate(Activation::Relu, x, count);
  if (gate == Gate::Sigmoid) activate(Activation::Sigmoid, x, count);
  if (gate == Gate::Tanh) activate(Activation::Tanh, x, count);
  for (std::int64_t i = 0; gate == Gate::HardSigmoid && i < count; ++i) {
    x[i] = lesser(greater(0.2F * x[i] + 0.5F, 0.0F), 1.0F);
  }
}

/// Sets `to` to `combine` of the operands, element by element.
template <class Combine, class... Operands>
ANEEXT_INLINE void combine_gates(float* to, std::int64_t count, Combine combine, Operands... from) {
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(to + i, combine(load(from + i)...));
  if (i < count) store(to + i, combine(load(from + i, count - i)...), count - i);
}

void step_lstm(const Cell& cell, float* gates, const float* peephole, float* c, float* h) {
  const std::int64_t n = cell.size;
  float* const input = gates;
  float* const forget = gates + n;
  float* const output = gates + 2 * n;
  float* const candidate = gates + 3 * n;
  const auto open = [&](std::int64_t gate) {
    float* const x = gates + gate * n;
    if (peephole != nullptr) {
      combine_gates(
          x, n, [](Vec p, Vec state, Vec sum) { return fma(p, state, sum); }, peephole + gate * n,
          c, x);
    }
    apply_gate(cell.recurrent, x, n);
  };
  open(0);
  open(1);
  apply_gate(cell.candidate, candidate, n);
  const Vec clip = splat(cell.clip);
  combine_gates(
      c, n, [&](Vec old, Vec f, Vec i, Vec z) { return min(clip, max(-clip, fma(old, f, i * z))); },
      c, forget, input, candidate);
  open(2);
  __builtin_memcpy(h, c, n * sizeof(float));
  apply_gate(cell.output, h, n);
  combine_gates(
      h, n, [](Vec state, Vec o) { return state * o; }, h, output);
}

void reset_gru(const Cell& cell, float* reset, const float* h) {
  apply_gate(cell.recurrent, reset, cell.size);
  combine_gates(
      reset, cell.size, [](Vec r, Vec state) { return r * state; }, reset, h);
}

void update_gru(const Cell& cell, float* update, float* candidate, float* h) {
  apply_gate(cell.recurrent, update, cell.size);
  apply_gate(cell.candidate, candidate, cell.size);
  combine_gates(
      h, cell.size, [](Vec z, Vec o, Vec old) { return fma(z, old, (1.0F - z) * o); }, update,
      candidate, h);
}

void step_rnn(const Cell& cell, float* candidate, float* h) {
  apply_gate(cell.candidate, candidate, cell.size);
  __builtin_memcpy(h, candidate, cell.size * sizeof(float));
}

}  // namespace

const RecurrentKernels recurrent_kernels_table = {step_lstm, reset_gru, update_gru, step_rnn};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
