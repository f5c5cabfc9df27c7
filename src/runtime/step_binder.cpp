#include "runtime/step_binder.hpp"

#include "core/text.hpp"
#include "runtime/patches.hpp"
#include "runtime/views.hpp"

namespace aneext::runtime {

std::string misfit(const backends::View& given, const compiler::PlanTensor& storage) {
  const backends::Layout& wanted = storage.layout;
  if (given.layout.dtype != wanted.dtype || given.layout.shape != wanted.shape) {
    return cat("expected ", wanted.dtype, " ", wanted.shape, ", got ", given.layout.dtype, " ",
               given.layout.shape);
  }
  if (storage.allocator != nullptr && given.buffer->surface() == nullptr)
    return "the engine needs a surface, and this tensor is in ordinary memory";
  if (!storage.port) return {};
  if (!same_strides(wanted.shape, given.layout.strides, wanted.strides))
    return cat("the engine needs the strides ", wanted.strides, ", got ", given.layout.strides);
  if (given.buffer->size() < storage.port->size)
    return cat("the engine needs ", storage.port->size, " bytes, got ", given.buffer->size());
  return {};
}

void Storage::give_parameters(const LoadedPlan& loaded) {
  for (const auto& [id, view] : loaded.shared) give(id, view);
}

const backends::View& Storage::view(TensorId id) {
  std::optional<backends::View>& slot = views_[id];
  if (!slot) slot = allocate_view(plan_->tensors[id].layout, plan_->tensors[id].allocator);
  return *slot;
}

BoundStep bind_step(const LoadedPlan& loaded, const compiler::Step& step, Storage& storage) {
  if (const auto* copy = std::get_if<compiler::Copy>(&step)) {
    return {bind_copy(storage.view(copy->from), storage.view(copy->to),
                      loaded.describe_copy(copy->from, copy->to), copy->is_mask)};
  }
  if (const auto* patches = std::get_if<compiler::Patches>(&step)) {
    return {bind_patches(
        *patches, [&](TensorId id) { return storage.view(id); },
        [&](const compiler::Patch& patch) { return loaded.describe_copy(patch.from, patch.to); })};
  }
  const auto& segment = std::get<compiler::Segment>(step);
  const auto views_of = [&](const std::vector<TensorId>& ids) {
    std::vector<backends::View> views;
    for (const TensorId id : ids) {
      views.push_back(storage.view(id));
      const std::optional<backends::Layout>& port = loaded.plan.tensors[id].port;
      if (segment.fixed_layouts && port) views.back().layout = *port;
    }
    return views;
  };
  return {segment.executable->bind(views_of(segment.inputs), views_of(segment.outputs)), &segment};
}

}  // namespace aneext::runtime
