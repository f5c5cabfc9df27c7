#include <utility>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "backends/cpu/plan/strides.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {

int OpContext::threads() const { return planner_.options().threads; }

Slot OpContext::input(std::string_view name, const AxisOrder& order) {
  return op_.has(name) ? input(op_.input(name), order) : Slot{};
}

Slot OpContext::input(const mil::ValuePtr& value, const AxisOrder& order) {
  return planner_.storages().use(planner_.dense(value, order).slot);
}

Strided OpContext::view(std::string_view name, Accept accept) {
  return op_.has(name) ? view(op_.input(name), accept) : Strided{};
}

Strided OpContext::view(const mil::ValuePtr& value, Accept accept) {
  const Shape& shape = value->type.shape;
  Strided tensor = planner_.locate(value);
  if (!accept.any_last_stride && !shape.empty()) {
    if (shape.back() > 1 && tensor.strides.back() != 1) tensor = planner_.dense(value);
    tensor.strides.back() = 1;
  }
  if (tensor.dtype != working_type(tensor.dtype) &&
      !(accept.half && tensor.dtype == DType::Float16)) {
    tensor = planner_.dense(
        value, accept.any_last_stride ? order_in_memory(shape, tensor.strides) : AxisOrder{});
  }
  planner_.storages().use(tensor.slot);
  return tensor;
}

bool OpContext::lies_in(const mil::ValuePtr& value, const AxisOrder& order) const {
  return planner_.lies_in(value, order);
}

Slot OpContext::output(std::size_t index, const AxisOrder& order) {
  return planner_.result(op_.results[index], order).slot;
}

void OpContext::allow_in_place(Slot output, Slot input) {
  planner_.storages().allow_in_place(output, input);
}

void OpContext::alias(std::size_t index, const mil::ValuePtr& source) {
  const Shape& shape = output_shape(index);
  if (element_count(shape) != element_count(source->type.shape)) {
    fail("the shape ", source->type.shape, " cannot become ", shape);
  }
  Strided tensor = planner_.locate(source);
  if (auto strides = reshaped_strides(source->type.shape, tensor.strides, shape)) {
    tensor.strides = std::move(*strides);
  } else {
    tensor = planner_.dense(source);
    tensor.strides = dense_strides(shape);
  }
  planner_.define(op_.results[index], std::move(tensor));
}

Slot OpContext::scratch(std::size_t bytes) {
  if (bytes > static_cast<std::size_t>(limits::kTensorBytes)) {
    fail("it needs ", bytes, " bytes of working memory, past the limit of ",
         limits::kTensorBytes >> 30, " GiB");
  }
  return planner_.storages().allocate(static_cast<std::int64_t>(bytes));
}

WorkerSlot OpContext::worker_scratch(std::size_t bytes) {
  const std::int64_t stride = checked_add(static_cast<std::int64_t>(bytes), 63) / 64 * 64;
  return {scratch(static_cast<std::size_t>(checked_mul(stride, threads()))), stride};
}

bool OpContext::is_constant(const mil::ValuePtr& value) const {
  return planner_.constants().is_constant(value);
}

const mil::Op* OpContext::compressed(const mil::ValuePtr& value) const {
  return planner_.constants().compressed(value);
}

mil::ConstantPtr OpContext::constant(const mil::ValuePtr& value) const {
  return planner_.constants().constant(value);
}

std::shared_ptr<const void> OpContext::cached_erased(
    const std::vector<mil::ValuePtr>& operands, std::string_view tag,
    const std::function<std::shared_ptr<const void>()>& make) {
  return planner_.constants().cached(operands, tag, make);
}

void OpContext::emit(Thunk thunk) { planner_.emit(std::move(thunk)); }

void OpContext::add_work(std::int64_t operations) { planner_.add_work(operations); }

}  // namespace aneext::backends::cpu
