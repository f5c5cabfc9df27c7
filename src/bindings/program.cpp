#include "aneext/program.hpp"

#include <pybind11/stl.h>

#include <utility>

#include "bindings/arguments.hpp"
#include "bindings/arrays.hpp"
#include "bindings/native_methods.hpp"
#include "bindings/queue/payload.hpp"
#include "bindings/request.hpp"
#include "bindings/without_gil.hpp"
#include "mil/mapped_constants.hpp"
#include "mil/saved_program.hpp"
#include "runtime/profile.hpp"
#include "runtime/program_state.hpp"

namespace aneext::bindings {
namespace {

py::object run_payload(const Payload& payload, bool by_name) {
  const runtime::Lease lease = payload.lease(true);
  run_from_python(*lease.request());
  return copy_outputs(*lease.request(), by_name);
}

PyObject* call_program(PyObject* self, PyObject* positional, PyObject* keywords) {
  return guarded([&] {
    return run_payload(Payload(native_self<Program>(self), positional, keywords), false);
  });
}

Payload named_payload(const Program& program, py::handle inputs) {
  return {program, py::tuple(), inputs};
}

PyObject* run_program(PyObject* self, PyObject* inputs) {
  return guarded(
      [&] { return run_payload(named_payload(native_self<Program>(self), inputs), true); });
}

void warm_up_program(const Program& program, py::handle inputs) {
  const runtime::Lease lease =
      inputs.is_none() ? runtime::Lease() : Payload(program, inputs).lease();
  const WithoutGil unlocked;
  lease ? runtime::warm_up(lease) : program.warm_up();
}

void set_program_parameters(const Program& program, py::handle values) {
  runtime::NamedArrays arrays;
  std::vector<py::object> owners;
  for (const auto& [key, value] : dict_from_python(values, "the parameters")) {
    std::string name = text_from_python(key, "the name of a parameter");
    const runtime::ArrayRef array = borrow_array(value, owners.emplace_back(), "parameter", name);
    arrays.emplace_back(std::move(name), array);
  }
  const WithoutGil unlocked;
  program.impl()->set_parameters(arrays);
}

py::list spec_rows(const std::vector<TensorSpec>& specs) {
  py::list rows;
  for (const TensorSpec& spec : specs) {
    rows.append(py::make_tuple(spec.name, spec.shape, numpy_dtype(spec.dtype), spec.zero_copy,
                               spec.strides));
  }
  return rows;
}

py::list placement_rows(const Program& program) {
  py::list rows;
  for (const Segment& segment : program.placement()) {
    rows.append(py::make_tuple(device_name(segment.device), py::tuple(py::cast(segment.ops)),
                               lenient_text(segment.reason)));
  }
  return rows;
}

py::list profile_rows(const Program& program, py::handle inputs) {
  const runtime::Lease lease = named_payload(program, inputs).lease();
  py::list rows;
  for (const ProfileEntry& entry : without_gil([&] { return runtime::profile(lease); })) {
    using Kind = ProfileEntry::Kind;
    const char* kind = entry.kind == Kind::Op        ? "op"
                       : entry.kind == Kind::Segment ? "segment"
                                                     : "conversion";
    rows.append(py::make_tuple(kind, device_name(entry.device), lenient_text(entry.name), entry.op,
                               entry.start, entry.duration));
  }
  return rows;
}

py::dict saved_files_of(const Program& program) {
  MappedFiles sources;
  const auto files = without_gil([&] {
    const mil::Function function = program.impl()->snapshot();
    sources = mil::files_of(function);
    return sources.read([&] { return mil::to_saved_files(function); });
  });
  py::dict saved;
  for (const mil::ModelFile& file : files) {
    py::list pieces;
    for (const Bytes& piece : file.pieces) {
      if (piece.empty()) continue;
      pieces.append(
          py::memoryview::from_memory(piece.data(), static_cast<py::ssize_t>(piece.size())));
    }
    saved[py::str(file.path)] = py::bytes().attr("join")(pieces);
  }
  sources.require_unchanged();
  return saved;
}

py::list device_rows() {
  py::list rows;
  for (const DeviceInfo& info : without_gil(devices)) {
    rows.append(py::make_tuple(device_name(info.device), info.available, info.simulated,
                               lenient_text(info.description), lenient_text(info.reason)));
  }
  return rows;
}

}  // namespace

void bind_program(py::module_& module) {
  using Unlocked = py::call_guard<WithoutGil>;
  py::class_<Program> program(module, "Program", py::custom_type_setup([](PyHeapTypeObject* type) {
                                type->ht_type.tp_call = call_program;
                              }));
  program.def(py::init<const Program&>())
      .def("_inputs", [](const Program& self) { return spec_rows(self.inputs()); })
      .def("_outputs", [](const Program& self) { return spec_rows(self.outputs()); })
      .def("_placement", &placement_rows)
      .def("_stats",
           [](const Program& self) {
             const Stats stats = self.stats();
             return py::make_tuple(stats.cache_hit, stats.compile_time, stats.load_time, stats.runs,
                                   stats.failures, stats.engine_time, stats.cpu_runs);
           })
      .def("_profile", &profile_rows)
      .def("_saved_files", &saved_files_of)
      .def("_save", &Program::save, Unlocked())
      .def(
          "_module",
          [](const Program& self) {
            return std::make_shared<mil::Module>(
                mil::Module{.functions = {self.impl()->snapshot()}});
          },
          Unlocked())
      .def("_specialize",
           [](const Program& self, py::handle shapes) {
             const Shapes fixed = shapes_from_python(shapes, self.inputs());
             const WithoutGil unlocked;
             return self.specialize(fixed);
           })
      .def_property_readonly(
          "device", [](const Program& self) { return device_name(self.device()); },
          "\"ane\" if any segment runs on the engine, otherwise \"cpu\".")
      .def(
          "request", &make_request, py::kw_only(), py::arg("bind") = py::none(),
          py::arg("carry") = py::none(),
          "A request with tensors and states of its own. `bind` gives it existing tensors by name; "
          "`carry` maps outputs to the inputs that they feed in the next run.")
      .def("set_parameters", &set_program_parameters, py::arg("values"),
           "Give parameters new values, all or none, after waiting for the work in flight.")
      .def("warm_up", &warm_up_program, py::arg("inputs") = py::none(),
           "Run once, uncounted, so that the first real run pays for nothing extra. Only real "
           "`inputs`, as an array, a tuple or a dict, pay for the guard's first check too.")
      .def(
          "ready",
          [](const Program& self, py::handle timeout) {
            const std::optional<Seconds> seconds = timeout_from_python(timeout);
            const WithoutGil unlocked;
            return self.ready(seconds);
          },
          py::arg("timeout") = py::none(),
          "Wait until no compile goes on in the background. Return False if `timeout` seconds pass "
          "first. Raises what `compile` would have, if one failed.")
      .def("close", &Program::close, Unlocked(),
           "Wait for the work in flight, and unload the program. Tensors stay valid.");
  static PyMethodDef run{"run", run_program, METH_O,
                         "run($self, inputs, /)\n--\n\nRun once: arrays by name in, and out."};
  add_native_method(program, run);
  module.def("devices", &device_rows);
}

}  // namespace aneext::bindings
