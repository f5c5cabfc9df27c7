#include "bindings/bindings.hpp"

PYBIND11_MODULE(_core, module) {
  namespace bindings = aneext::bindings;
  module.doc() = "The native core of aneext. Private.";
  bindings::bind_errors(module);
  bindings::bind_ir(module);
  bindings::bind_rewriting(module);
  bindings::bind_tensor(module);
  bindings::bind_request(module);
  bindings::bind_program(module);
  bindings::bind_source(module);
  bindings::bind_queue(module);
  bindings::bind_diagnostics(module);
  bindings::bind_check(module);
}
