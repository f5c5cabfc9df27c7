#include <cstring>

#include "backends/cpu/kernels/control/variables.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {
namespace {

const mil::ValuePtr& list_indices(const mil::Op& op) {
  return op.input(op.has("index") ? "index" : "indices");
}

Slot list_operand(OpContext& context) {
  Planner& planner = context.planner();
  return planner.storages().use(planner.locate(context.op().input("ls")).slot);
}

/// The layout of the op's list, whose elements `elements` must match, one for each index.
ListLayout matching_layout(const mil::Op& op, const mil::Type& elements) {
  const ListLayout layout(op.type("ls"));
  if (element_count(list_indices(op)->type.shape) * layout.element_bytes() !=
      static_cast<std::int64_t>(byte_size(DType::Float32, elements.shape))) {
    fail(mil::to_string(elements), " does not match ", mil::to_string(op.type("ls")));
  }
  return layout;
}

void plan_make_list(OpContext& context) {
  const mil::ValuePtr& result = context.op().results[0];
  const Strided list = allocate_variable(context.planner(), result->type);
  context.planner().define(result, list);
  const Slot length = context.input("init_length");
  context.emit([layout = ListLayout(result->type), slot = list.slot, length](const Frame& frame) {
    const std::int32_t wanted = *frame.at<std::int32_t>(length);
    if (wanted < 0) fail<InputError>("the length ", wanted, " of a list is negative");
    ListLayout::length(frame, slot) = 0;
    layout.grow(frame, slot, wanted);
  });
}

void plan_list_length(OpContext& context) {
  const Slot list = list_operand(context);
  const Slot y = context.output();
  context.emit(
      [=](const Frame& frame) { *frame.at<std::int32_t>(y) = ListLayout::length(frame, list); });
}

void plan_list_load(OpContext& context) {
  const mil::Op& op = context.op();
  const ListLayout layout = matching_layout(op, op.results[0]->type);
  const std::int64_t count = element_count(list_indices(op)->type.shape);
  const Slot list = list_operand(context);
  const Slot indices = context.input(list_indices(op));
  const Slot y = context.output();
  context.emit([=](const Frame& frame) {
    const std::int32_t length = ListLayout::length(frame, list);
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int32_t index = frame.at<std::int32_t>(indices)[i];
      if (index < 0 || index >= length) {
        fail<InputError>("index ", index, " is out of range for a list of ", length);
      }
      std::memcpy(frame.at<std::byte>(y) + i * layout.element_bytes(),
                  layout.element(frame, list, index),
                  static_cast<std::size_t>(layout.element_bytes()));
    }
  });
}

void plan_list_store(OpContext& context) {
  Planner& planner = context.planner();
  const mil::Op& op = context.op();
  const mil::Type& type = op.results[0]->type;
  const ListLayout layout(type);
  matching_layout(op, op.type("value"));
  Strided result = planner.locate(op.input("ls"));
  if (planner.needed_later(op.input("ls")) || type != op.type("ls")) {
    result = duplicate_variable(planner, type, result);
  }
  planner.define(op.results[0], result);
  const std::int64_t count = element_count(list_indices(op)->type.shape);
  const Slot list = planner.storages().use(result.slot);
  const Slot indices = context.input(list_indices(op));
  const Slot value = context.input("value");
  context.emit([=](const Frame& frame) {
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t index = frame.at<std::int32_t>(indices)[i];
      if (index < 0) fail<InputError>("index ", index, " of a list is negative");
      layout.grow(frame, list, index + 1);
      std::memcpy(layout.element(frame, list, index),
                  frame.at<std::byte>(value) + i * layout.element_bytes(),
                  static_cast<std::size_t>(layout.element_bytes()));
    }
  });
}

}  // namespace

void add_list_kernels(KernelTable& table) {
  table["make_list"] = plan_make_list;
  table["list_length"] = plan_list_length;
  table["list_read"] = table["list_gather"] = plan_list_load;
  table["list_write"] = table["list_scatter"] = plan_list_store;
}

}  // namespace aneext::backends::cpu
