#pragma once

#include "aneext/program.hpp"
#include "bindings/bindings.hpp"
#include "runtime/request_state.hpp"

namespace aneext::bindings {

/// `Program.request`.
py::object make_request(const Program& program, py::handle bind, py::handle carry);

/// Runs the request, releasing the GIL unless it is brief.
void run_from_python(runtime::RequestState& request);

}  // namespace aneext::bindings
