#include "bindings/request.hpp"

#include <utility>
#include <vector>

#include "bindings/arguments.hpp"
#include "bindings/arrays.hpp"
#include "bindings/native_methods.hpp"
#include "bindings/without_gil.hpp"
#include "core/text.hpp"

namespace aneext::bindings {
namespace {

/// A request that keeps its mappings, so that `request.inputs["x"]` makes nothing.
struct PythonRequest : Request {
  explicit PythonRequest(Request request)
      : Request(std::move(request)),
        input_map(by_name(inputs())),
        output_map(by_name(outputs())),
        state_map(by_name(states())) {}

  static py::object by_name(const std::vector<NamedTensor>& ports) {
    const py::dict tensors;
    for (const NamedTensor& port : ports) tensors[py::str(port.name)] = Tensor(port.tensor);
    return py::handle(reinterpret_cast<PyObject*>(&PyDictProxy_Type))(tensors);
  }

  py::object input_map;
  py::object output_map;
  py::object state_map;
};

PyObject* run_request(PyObject* self, PyObject*) {
  return guarded([&] {
    run_from_python(*native_self<PythonRequest>(self).impl());
    return py::none();
  });
}

}  // namespace

void run_from_python(runtime::RequestState& request) {
  const WithoutGil unlocked(!request.brief);
  request.run();
}

py::object make_request(const Program& program, py::handle bind, py::handle carry) {
  RequestOptions options;
  for (const auto& [key, tensor] : dict_from_python(bind, "bind")) {
    const std::string name = text_from_python(key, "a name in bind");
    try {
      options.bind.emplace(name, tensor_from_dlpack(tensor));
    } catch (const InputError& error) {
      fail<InputError>("cannot bind ", quote(name), ": ", error.what());
    }
  }
  for (const auto& [output, input] : dict_from_python(carry, "carry")) {
    options.carry.emplace(text_from_python(output, "a name in carry"),
                          text_from_python(input, "a name in carry"));
  }
  return py::cast(PythonRequest(without_gil([&] { return program.request(options); })));
}

void bind_request(py::module_& module) {
  const py::class_<Request> base(module, "RequestBase");
  py::class_<PythonRequest, Request> request(
      module, "Request", "A program with a tensor at each port, for one thread at a time.");
  request.attr("__module__") = "aneext";
  request.def_readonly("inputs", &PythonRequest::input_map)
      .def_readonly("outputs", &PythonRequest::output_map)
      .def_readonly("states", &PythonRequest::state_map)
      .def("reset", &Request::reset, "Zero the states.");
  static PyMethodDef run{"run", run_request, METH_NOARGS,
                         "run($self, /)\n--\n\nRun once, on the request's own tensors."};
  add_native_method(request, run);
}

}  // namespace aneext::bindings
