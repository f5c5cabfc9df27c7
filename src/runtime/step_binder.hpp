#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/loaded_plan.hpp"

namespace aneext::runtime {

/// A step of a plan, over the memory of one request.
struct BoundStep {
  /// The backend that runs it off the CPU, while the caller goes on; otherwise null.
  const backends::Backend* async_backend() const {
    return segment != nullptr && segment->backend->device() != Device::Cpu ? segment->backend
                                                                           : nullptr;
  }

  std::unique_ptr<backends::Binding> binding;
  const compiler::Segment* segment = nullptr;  ///< Null for a copy, patches or a verdict.
  bool is_verdict = false;
};

/// Why `given` cannot be the memory of `storage`; empty if it can.
std::string misfit(const backends::View& given, const compiler::PlanTensor& storage);

/// The memory of one request for each tensor of a plan. What is not given is allocated when needed.
class Storage {
 public:
  explicit Storage(const compiler::Plan& plan) : plan_(&plan), views_(plan.tensors.size()) {}

  void give(TensorId id, backends::View view) { views_[id] = std::move(view); }
  void give_parameters(const LoadedPlan& loaded);
  const backends::View& view(TensorId id);

 private:
  const compiler::Plan* plan_;
  std::vector<std::optional<backends::View>> views_;
};

BoundStep bind_step(const LoadedPlan& loaded, const compiler::Step& step, Storage& storage);

}  // namespace aneext::runtime
