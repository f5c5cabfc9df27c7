#include "compiler/precision/bands.hpp"

#include <algorithm>
#include <cmath>

namespace aneext::compiler {

mil::ValuePtr multiply_in_bands(mil::Emitter& emitter, const mil::ValuePtr& x, double reach,
                                const std::function<mil::ValuePtr(const mil::ValuePtr&)>& product) {
  constexpr double kInfinity = 32000;  // Finite in a product, and past fp16 when scaled back.
  const double terms = std::exp2(std::ceil(std::log2(std::max(reach, 1.0))));
  const double border = std::max(16 / terms, 0x1p-4);
  const double up = 16384 / (terms * border);
  const double down = 0x1p-6 / border;  // The last bit of the least large value lands on the grid.

  const mil::ValuePtr zero = emitter.scalar(x, 0);
  const mil::ValuePtr is_small = emitter.apply("less", emitter.apply("abs", x), border);
  const mil::ValuePtr small = emitter.scale(emitter.select(is_small, x, zero), up);
  const mil::ValuePtr large = emitter.scale(emitter.select(is_small, zero, x), down);
  // Zero times infinity is not zero. Only that is clipped, since the CPU may run this in fp32.
  const mil::ValuePtr finite = emitter.select(emitter.apply("equal", large, x),
                                              emitter.clip(large, -kInfinity, kInfinity), large);
  const mil::ValuePtr from_small = emitter.scale(product(small), 1 / up);
  return emitter.add(from_small, emitter.scale(product(finite), 1 / down));
}

}  // namespace aneext::compiler
