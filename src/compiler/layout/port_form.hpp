#pragma once

#include <optional>

#include "compiler/rules/target.hpp"
#include "mil/type.hpp"

namespace aneext::compiler {

/// The rank-4 shape in which a tensor enters or leaves the engine.
struct PortForm {
  Shape shape;
  bool last_axis_is_channels = false;

  /// `shape` with its axes in the order that the tensor has them.
  Shape in_tensor_order() const {
    return last_axis_is_channels ? Shape{shape[0], shape[2], shape[3], shape[1]} : shape;
  }
};

/// It depends on nothing but the type and the chip, so any two segments can share a surface. None
/// if the engine cannot hold such a tensor.
std::optional<PortForm> port_form(const mil::Type& type, const Target& target);

}  // namespace aneext::compiler
