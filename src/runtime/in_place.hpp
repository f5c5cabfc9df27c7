#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "compiler/plan.hpp"
#include "runtime/views.hpp"

namespace aneext::runtime {

/// Spares a call that blocks the copies of its large arrays, where the plan is one segment on the
/// CPU: the run reads the caller's inputs, and writes outputs that the caller can keep.
class InPlacePorts {
 public:
  /// For a request that always copies.
  InPlacePorts() = default;
  /// `binding` is that of the plan's only step, and must outlive this.
  InPlacePorts(const compiler::Plan& plan, backends::Binding& binding);

  /// False if the array has to be copied to the request's own input.
  bool borrow(std::size_t input, const ArrayRef& array);
  /// Gives each large output new memory.
  void divert_outputs();
  /// Goes back to the request's own tensors.
  void restore() noexcept;

  /// The dense memory that holds an output in place of the request's tensor, or null.
  std::shared_ptr<backends::Buffer> diverted(std::size_t output) const {
    return output < outputs_.size() ? outputs_[output].memory : nullptr;
  }

 private:
  struct Port {
    std::optional<std::size_t> index = {};  ///< Among the segment's. None if it is copied.
    backends::Layout layout = {};
    std::shared_ptr<backends::Buffer> memory = {};
  };

  backends::Binding* binding_ = nullptr;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  bool is_moved_ = false;
};

}  // namespace aneext::runtime
