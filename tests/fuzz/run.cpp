// Compiles MIL text and runs it, on the CPU and under emulation. Only `aneext::Error` may come out.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "aneext/aneext.hpp"
#include "core/shape.hpp"
#include "mil/op_table.hpp"
#include "mil/parser.hpp"
#include "mil/walk.hpp"

namespace {

using namespace aneext;

bool is_large(const mil::Type& type) {
  double elements = 1;
  for (const std::int64_t dim : type.shape) elements *= std::max<double>(dim, 1);
  return elements > 20'000;
}

// Large tensors and long loops are legal, but would only slow the search. Declared shapes can be
// free, so the inferred ones are carried forward.
bool is_slow(mil::Block body) {
  mil::normalize(body);
  bool slow = std::any_of(body.params.begin(), body.params.end(),
                          [](const mil::ValuePtr& param) { return is_large(param->type); });
  mil::Substitution inferred;
  for (mil::Op& op : body.ops) {
    mil::substitute(op, inferred);
    const std::vector<mil::Type> types = mil::infer_types(op);
    for (std::size_t i = 0; i < types.size(); ++i) {
      slow = slow || is_large(types[i]);
      inferred[op.results[i]] = mil::make_value(types[i]);
    }
  }
  return slow;
}

void compile_and_run(const std::string& text, const CompileOptions& options) {
  const Program program = compile(text, options);
  Tensors inputs;
  for (const TensorSpec& spec : program.inputs()) {
    Shape shape = spec.shape;
    std::replace(shape.begin(), shape.end(), kFreeDim, std::int64_t{2});
    std::vector<std::int32_t> values(static_cast<std::size_t>(element_count(shape)));
    const std::size_t range = spec.dtype == DType::Bool ? 2 : 1 + text.size() % 7;
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int>(i % range);
    const Tensor tensor(shape, spec.dtype, Device::Cpu);
    tensor.copy_from(std::span(values));
    inputs.emplace(spec.name, tensor);
  }
  program.run(inputs);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string text(reinterpret_cast<const char*>(data), size);
  try {
    if (is_slow(mil::parse(text).function().body)) return -1;
    compile_and_run(text, {.device = Device::Cpu, .threads = 1});
    compile_and_run(text, {.emulate = size % 2 == 0 ? "M1" : "M4", .threads = 1});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
