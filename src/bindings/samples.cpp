#include "bindings/samples.hpp"

#include <utility>

#include "bindings/arguments.hpp"
#include "bindings/arrays.hpp"
#include "core/text.hpp"

namespace aneext::bindings {
namespace {

py::object sample_by_name(const mil::Function& function, py::handle sample) {
  if (py::hasattr(sample, "keys")) return py::reinterpret_borrow<py::object>(sample);
  const py::tuple arrays = py::isinstance<py::tuple>(sample)
                               ? py::reinterpret_borrow<py::tuple>(sample)
                               : py::tuple(py::make_tuple(sample));
  std::vector<std::string> fed;
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    if (!function.inputs[i].initial && !function.body.params[i]->type.is_state())
      fed.push_back(function.inputs[i].name);
  }
  if (arrays.size() != fed.size()) {
    fail<InputError>("the model takes ", fed.size(), " inputs, not ", arrays.size(),
                     "; a sample of several is a tuple or a dict");
  }
  py::dict named;
  for (std::size_t i = 0; i < fed.size(); ++i) named[py::str(fed[i])] = arrays[i];
  return py::object(std::move(named));
}

}  // namespace

Tensors tensors_from_python(py::handle inputs) {
  Tensors tensors;
  for (const auto& [key, value] : dict_from_python(inputs, "inputs")) {
    const std::string name = text_from_python(key, "the name of an input");
    py::object owner;
    const runtime::ArrayRef array = borrow_array(value, owner, "input", name);
    tensors.emplace(name,
                    runtime::tensor_of(runtime::dense_copy(array, array.dtype, "input", name)));
  }
  return tensors;
}

std::vector<Tensors> samples_from_python(const mil::Function& function, py::handle samples) {
  if (samples.is_none()) return {};
  if (!py::isinstance<py::list>(samples) && !py::isinstance<py::tuple>(samples)) {
    fail<InputError>("samples must be a list of inputs, such as [x], not a ",
                     Py_TYPE(samples.ptr())->tp_name);
  }
  std::vector<Tensors> read;
  for (const py::handle sample : samples) {
    try {
      read.push_back(tensors_from_python(sample_by_name(function, sample)));
    } catch (const InputError& error) {
      fail<InputError>("samples[", read.size(), "]: ", error.what());
    }
  }
  if (read.empty()) fail<InputError>("samples is empty; give at least one input, or None");
  return read;
}

std::vector<std::string> cpu_ops_from_python(py::handle patterns) {
  if (patterns.is_none()) return {};
  if (py::isinstance<py::str>(patterns) || !py::isinstance<py::iterable>(patterns)) {
    fail<InputError>("cpu_ops must be a list of names, not a ", Py_TYPE(patterns.ptr())->tp_name);
  }
  std::vector<std::string> read;
  for (const py::handle pattern : patterns)
    read.push_back(text_from_python(pattern, "each of cpu_ops"));
  return read;
}

}  // namespace aneext::bindings
