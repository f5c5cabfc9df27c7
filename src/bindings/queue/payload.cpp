#include "bindings/queue/payload.hpp"

#include "bindings/arguments.hpp"
#include "bindings/arrays.hpp"
#include "bindings/without_gil.hpp"
#include "runtime/names.hpp"

namespace aneext::bindings {
namespace {

std::span<PyObject* const> tuple_items(py::handle tuple) {
  return {PySequence_Fast_ITEMS(tuple.ptr()), static_cast<std::size_t>(Py_SIZE(tuple.ptr()))};
}

bool is_mapping_payload(py::handle payload) {
  if (PyDict_Check(payload.ptr())) return true;
  // Arrays are the usual payload, and this spares them the look-up.
  return PyObject_CheckBuffer(payload.ptr()) == 0 && py::hasattr(payload, "keys");
}

}  // namespace

Payload::Payload(const Program& program, py::handle payload) : program_(program) {
  reserve();
  if (PyTuple_Check(payload.ptr())) {
    add_positional(tuple_items(payload));
  } else if (is_mapping_payload(payload)) {
    by_name_ = true;
    add_named(payload);
  } else {
    add_positional({&payload.ptr(), 1});
  }
  require_all();
}

Payload::Payload(const Program& program, py::handle positional, py::handle keywords)
    : program_(program) {
  reserve();
  add_positional(tuple_items(positional));
  if (keywords) add_named(keywords);
  require_all();
}

void Payload::reserve() {
  const std::size_t count = program_.inputs().size();
  if (count <= kInline) {
    owners_ = {inline_owners_.data(), count};
    arrays_ = {inline_arrays_.data(), count};
    return;
  }
  more_owners_.resize(count);
  more_arrays_.resize(count);
  owners_ = more_owners_;
  arrays_ = more_arrays_;
}

void Payload::add_positional(std::span<PyObject* const> values) {
  if (values.size() > arrays_.size()) {
    fail<InputError>("got ", values.size(),
                     " arrays, but the inputs are: ", runtime::list_names(program_.inputs()));
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (PyDict_Check(values[i])) {
      fail<InputError>("expected an array, got a dict; program.run() takes the inputs as a dict");
    }
    add(i, values[i]);
  }
}

void Payload::add_named(py::handle mapping) {
  // A copy holds its items even if reading one runs code that changes the mapping.
  for (const auto& [key, value] : dict_from_python(mapping, "the inputs")) {
    const std::string name = text_from_python(key, "the name of an input");
    const std::size_t index = runtime::require_name(program_.inputs(), name, "input");
    if (owners_[index]) fail<InputError>("the input ", quote(name), " is given twice");
    add(index, value);
  }
}

void Payload::add(std::size_t index, py::handle value) {
  arrays_[index] = borrow_array(value, owners_[index], "input", program_.inputs()[index].name);
}

void Payload::require_all() const {
  for (std::size_t i = 0; i < owners_.size(); ++i) {
    if (!owners_[i]) runtime::fail_missing_input(program_.inputs(), program_.inputs()[i].name);
  }
}

runtime::Lease Payload::quick_lease() const {
  return runtime::Lease::if_quick(*program_.impl(), arrays_);
}

runtime::Lease Payload::lease(bool in_place) const {
  runtime::Lease quick = quick_lease();
  if (quick) return quick;
  // Without the GIL, another thread could give an array a new shape and free the old one.
  std::vector<Shape> copies;
  copies.reserve(2 * arrays_.size());
  std::vector<runtime::ArrayRef> arrays(arrays_.begin(), arrays_.end());
  for (runtime::ArrayRef& array : arrays) {
    array.shape = copies.emplace_back(array.shape.begin(), array.shape.end());
    array.strides = copies.emplace_back(array.strides.begin(), array.strides.end());
  }
  const WithoutGil unlocked;
  return {*program_.impl(), arrays, in_place};
}

py::object copy_outputs(const runtime::RequestState& request, bool by_name) {
  const std::vector<NamedTensor>& outputs = request.outputs;
  const auto copy = [&](std::size_t i) {
    if (auto memory = request.in_place.diverted(i))
      return adopt_as_array(request.result(i), std::move(memory));
    return copy_to_array(request.result(i), request.result_dtypes[i]);
  };
  if (by_name) {
    py::dict results;
    for (std::size_t i = 0; i < outputs.size(); ++i) results[py::str(outputs[i].name)] = copy(i);
    return results;
  }
  if (outputs.size() == 1) return copy(0);
  py::tuple results(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) results[i] = copy(i);
  return results;
}

}  // namespace aneext::bindings
