#include "compiler/legalize/window.hpp"

#include "mil/builder.hpp"

namespace aneext::compiler {

void set_windows(mil::Op& op, const Windows& windows) {
  const bool is_pool = op.kind.ends_with("_pool");
  Shape strides;
  Shape kernel;
  Shape pad;
  for (const mil::WindowAxis& window : windows) {
    strides.push_back(window.stride);
    kernel.push_back(is_pool ? window.kernel : window.dilation);
    pad.insert(pad.end(), {window.pad_before, window.pad_after});
  }
  op.set({"strides", mil::ints_value(strides)});
  op.set({is_pool ? "kernel_sizes" : "dilations", mil::ints_value(kernel)});
  op.set({"pad", mil::ints_value(pad)});
  op.set({"pad_type", mil::text_value(pad == Shape(pad.size(), 0) ? "valid" : "custom")});
}

}  // namespace aneext::compiler
