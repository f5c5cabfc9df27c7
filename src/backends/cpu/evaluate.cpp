#include <utility>

#include "backends/cpu/backend.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/plan/binding.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "backends/cpu/plan/strides.hpp"
#include "backends/cpu/weights/decompress.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"
#include "mil/composite.hpp"
#include "mil/walk.hpp"

namespace aneext::backends::cpu {
namespace {

mil::ConstantPtr result_constant(const View& view, DType dtype) {
  const Layout& layout = view.layout;
  mil::ConstantPtr made = constant_of(view);
  if (dtype == layout.dtype) return made;
  if (is_float(dtype)) {
    const std::vector<float> values = made->floats();
    return mil::make_constant(dtype, layout.shape, std::span(values));
  }
  const std::vector<std::int64_t> values = made->integers();
  return mil::make_constant(dtype, layout.shape, std::span(values));
}

mil::ConstantPtr scaled_weight(const mil::Op& op) {
  const Shape& shape = op.shape("x");
  const std::vector<float> scale = op.constant("scale").floats();
  std::vector<float> elements(static_cast<std::size_t>(element_count(shape)));
  make_reader(op.input("x")->constant)->read(0, std::ssize(elements), elements.data());
  const std::size_t inner = elements.size() / scale.size();
  for (std::size_t row = 0; row < scale.size(); ++row) {
    for (std::size_t i = 0; i < inner; ++i) elements[row * inner + i] *= scale[row];
  }
  return mil::make_constant(DType::Float32, shape, Bytes::adopt(std::move(elements)));
}

}  // namespace

std::vector<mil::ConstantPtr> evaluate(const mil::Op& op) {
  if (op.kind == kScaledWeight) return {scaled_weight(op)};
  if (op.is_constexpr()) return expand_constexpr(op);
  mil::Block block{{}, {op}, op.results};
  mil::normalize(block);
  mil::expand_composites(block);

  std::vector<Layout> layouts;
  std::vector<PortView> ports;
  for (const mil::ValuePtr& value : op.results) {
    const DType dtype = value->type.dtype;
    const Layout& layout = layouts.emplace_back(
        Layout::dense(dtype <= DType::Float32 ? dtype : working_type(dtype), value->type.shape));
    ports.push_back({layout, allocate_view(layout)});
  }
  try {
    Planner planner({&kernel_table(), 1, std::make_shared<transforms::ConstantPool>(evaluate)});
    bind_schedule(std::make_shared<const Schedule>(planner.plan(block, {}, layouts)), {}, ports)
        ->run();
  } catch (const InputError& error) {
    fail(error.what());
  }
  std::vector<mil::ConstantPtr> results;
  results.reserve(ports.size());
  for (std::size_t index = 0; index < ports.size(); ++index) {
    results.push_back(result_constant(ports[index].view, op.results[index]->type.dtype));
  }
  return results;
}

}  // namespace aneext::backends::cpu
