#include "backends/cpu/microkernels/recurrent.hpp"

#include "support.hpp"

namespace aneext::backends::cpu::testing {
namespace {

double gated(Gate gate, double x) {
  if (gate == Gate::Relu) return std::max(x, 0.0);
  if (gate == Gate::Sigmoid) return 1 / (1 + std::exp(-x));
  if (gate == Gate::HardSigmoid) return std::clamp(0.2 * x + 0.5, 0.0, 1.0);
  return gate == Gate::Tanh ? std::tanh(x) : x;
}

}  // namespace

TEST_CASE("recurrent cells") {
  Random random;
  const auto any_gate = [&] { return static_cast<Gate>(random.between(0, 4)); };
  for (const Isa isa : every_isa()) {
    for (Index n = 1; n <= 20; ++n) {
      INFO(isa_name(isa), ", size ", n);
      const Cell cell = {n, any_gate(), any_gate(), any_gate(), 0.75F};
      const Guarded gates(4 * n, random);
      const Guarded peephole(3 * n, random);
      const Guarded c(n, random);
      const Guarded h(n, random);
      std::vector<double> next_c;
      std::vector<double> next_h;
      for (Index i = 0; i < n; ++i) {
        const auto open = [&](Index gate, double state) {
          return gated(cell.recurrent, gates[gate * n + i] + peephole[gate * n + i] * state);
        };
        const double added = open(0, c[i]) * gated(cell.candidate, gates[3 * n + i]);
        next_c.push_back(std::clamp(open(1, c[i]) * c[i] + added, -0.75, 0.75));
        next_h.push_back(open(2, next_c[i]) * gated(cell.output, next_c[i]));
      }
      recurrent_kernels(isa).lstm(cell, gates.data(), peephole.data(), c.data(), h.data());
      check_close(c, next_c, 1e-6);
      check_close(h, next_h, 1e-6);

      const Guarded reset(n, random);
      const Guarded update(n, random);
      const Guarded candidate(n, random);
      std::vector<double> reset_h;
      for (Index i = 0; i < n; ++i) {
        reset_h.push_back(gated(cell.recurrent, reset[i]) * h[i]);
        const double z = gated(cell.recurrent, update[i]);
        next_h[i] = z * h[i] + (1 - z) * gated(cell.candidate, candidate[i]);
      }
      recurrent_kernels(isa).gru_reset(cell, reset.data(), h.data());
      recurrent_kernels(isa).gru_update(cell, update.data(), candidate.data(), h.data());
      check_close(reset, reset_h, 1e-6);
      check_close(h, next_h, 1e-6);
    }
  }
}

}  // namespace aneext::backends::cpu::testing
