#pragma once

#include <cstddef>
#include <memory>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/weights/packing.hpp"

namespace aneext::backends::cpu {

/// A right operand in panels: packed at load if it is constant, and else in each run.
class Weights {
 public:
  /// `layout` is that of the operand in row-major order. The depth runs along `depth_axis`, and
  /// along any later axes that are taps. Weights keep their precision, and stay quantised or
  /// palettised where the kernels can read that form. `left` is what the left operand could be.
  Weights(OpContext& context, const mil::ValuePtr& value, const WeightLayout& layout,
          std::size_t depth_axis, LeftForm left = LeftForm::Floats);

  /// What the left operand must be: as offered, or floats.
  LeftForm left_form() const { return packed_->left; }
  const std::vector<Excess>& excess() const { return packed_->excess; }

  /// Of the first matrix; its `data` is of no use.
  const Panels& format() const { return packed_->first; }

  Panels at(const Frame& frame, std::int64_t matrix = 0) const {
    Panels panels = packed_->first;
    if (scratch_) panels.data = frame.at<std::byte>(scratch_);
    panels.data += matrix * packed_->matrix_bytes;
    return panels;
  }

 private:
  std::shared_ptr<const PackedWeights> packed_;
  Slot scratch_;
};

}  // namespace aneext::backends::cpu
