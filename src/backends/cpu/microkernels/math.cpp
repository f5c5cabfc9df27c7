#include "backends/cpu/microkernels/math.hpp"

namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

template <Activation kActivation>
void activate_rows(float* data, std::int64_t count, std::int64_t rows, std::int64_t stride) {
  for (std::int64_t row = 0; row < rows; ++row) {
    float* const x = data + row * stride;
    std::int64_t i = 0;
    for (; i + Wide::kSize <= count; i += Wide::kSize) {
      store(x + i, activate(kActivation, Wide(x + i)));
    }
    for (; i < count; i += kLanes) {
      const std::int64_t lanes = lesser<std::int64_t>(kLanes, count - i);
      store(x + i, activate(kActivation, load(x + i, lanes)), lanes);
    }
  }
}

}  // namespace

void activate(Activation activation, float* data, std::int64_t count, std::int64_t rows,
              std::int64_t stride) {
  if (stride == count) {
    count *= rows;
    rows = 1;
  }
  switch (activation) {
    case Activation::None:
      return;
    case Activation::Relu:
      return activate_rows<Activation::Relu>(data, count, rows, stride);
    case Activation::Relu6:
      return activate_rows<Activation::Relu6>(data, count, rows, stride);
    case Activation::Gelu:
      return activate_rows<Activation::Gelu>(data, count, rows, stride);
    case Activation::GeluTanh:
      return activate_rows<Activation::GeluTanh>(data, count, rows, stride);
    case Activation::Silu:
      return activate_rows<Activation::Silu>(data, count, rows, stride);
    case Activation::Sigmoid:
      return activate_rows<Activation::Sigmoid>(data, count, rows, stride);
    case Activation::Tanh:
      return activate_rows<Activation::Tanh>(data, count, rows, stride);
  }
}

}  // namespace aneext::backends::cpu::ANEEXT_ISA
