#pragma once

#include <cstdint>

#include "backends/cpu/isa.hpp"

// The elementwise part of one step of a recurrent op, for one sequence.
namespace aneext::backends::cpu {

enum class Gate : std::uint8_t { Linear, Relu, Sigmoid, HardSigmoid, Tanh };

struct Cell {
  std::int64_t size = 0;
  Gate recurrent = Gate::Sigmoid;  ///< Of the gates that scale.
  Gate candidate = Gate::Tanh;     ///< Of what a step adds.
  Gate output = Gate::Tanh;        ///< Of an LSTM's cell state.
  float clip = __builtin_inff();   ///< Bounds an LSTM's cell state.
};

/// Each argument that is a gate has its products and bias summed, and is overwritten.
struct RecurrentKernels {
  /// The gates are input, forget, output and candidate. `peephole` has the first three, or is null.
  void (*lstm)(const Cell& cell, float* gates, const float* peephole, float* c, float* h);

  /// Turns the reset gate into the reset state.
  void (*gru_reset)(const Cell& cell, float* reset, const float* h);
  void (*gru_update)(const Cell& cell, float* update, float* candidate, float* h);

  void (*rnn)(const Cell& cell, float* candidate, float* h);
};

ANEEXT_KERNEL_FAMILY(RecurrentKernels, recurrent_kernels)

}  // namespace aneext::backends::cpu
