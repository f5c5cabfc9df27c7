// Takes over the memory of a DLPack capsule. The structs are those of the DLPack 1.0 standard.

#include <cstdint>
#include <memory>

#include "bindings/arrays.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::bindings {
namespace {

struct DlTensor {
  void* data;
  std::int32_t device_type;
  std::int32_t device_id;
  std::int32_t rank;
  std::uint8_t type_code;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  const std::int64_t* strides;  ///< In elements; null for dense.
  std::uint64_t byte_offset;
};

struct DlManaged {
  DlTensor tensor;
  void* context;
  void (*deleter)(DlManaged*);
};

struct DlManagedVersioned {
  std::uint32_t major;
  std::uint32_t minor;
  void* context;
  void (*deleter)(DlManagedVersioned*);
  std::uint64_t flags;
  DlTensor tensor;
};

constexpr std::int32_t kDlCpu = 1;
constexpr std::uint64_t kDlReadOnly = 1;

DType dlpack_dtype(const DlTensor& tensor) {
  for (auto i = static_cast<int>(DType::Bool); i <= static_cast<int>(DType::Float64); ++i) {
    const auto dtype = static_cast<DType>(i);
    const int code = dtype == DType::Bool ? 6 : is_float(dtype) ? 2 : is_signed(dtype) ? 0 : 1;
    if (tensor.type_code == code && tensor.bits == bit_width(dtype) && tensor.lanes == 1) {
      return dtype;
    }
  }
  fail<InputError>("a tensor holds bool, integers or floats, not the DLPack type of code ",
                   int{tensor.type_code}, " and ", int{tensor.bits}, " bits");
}

template <class Managed>
Tensor consume_capsule(py::handle capsule, Managed* managed, const char* used_name) {
  PyCapsule_SetName(capsule.ptr(), used_name);
  // The standard lets the deleter run on any thread: it takes the GIL itself if it needs to.
  std::shared_ptr<void> owner(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  const DlTensor& tensor = managed->tensor;
  if (tensor.device_type != kDlCpu) fail<InputError>("the array is not in the CPU's memory");
  const DType dtype = dlpack_dtype(tensor);
  Shape strides;
  for (int axis = 0; tensor.strides != nullptr && axis < tensor.rank; ++axis) {
    strides.push_back(checked_mul(tensor.strides[axis], bit_width(dtype) / 8));
  }
  return Tensor::from_memory(static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
                             Shape(tensor.shape, tensor.shape + tensor.rank), dtype,
                             std::move(strides), std::move(owner));
}

py::object export_capsule(py::handle source) {
  try {
    return source.attr("__dlpack__")(py::arg("max_version") = py::make_tuple(1, 0));
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return source.attr("__dlpack__")();
}

}  // namespace

Tensor tensor_from_dlpack(py::handle source) {
  if (py::isinstance<Tensor>(source)) return source.cast<Tensor>();
  if (!py::hasattr(source, "__dlpack__")) {
    fail<InputError>("expected a Tensor or an array with __dlpack__, got a ",
                     Py_TYPE(source.ptr())->tp_name);
  }
  py::object capsule;
  try {
    capsule = export_capsule(source);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_BufferError) && !error.matches(PyExc_RuntimeError)) throw;
    fail<InputError>("the array cannot be shared: ", std::string(py::str(error.value())));
  }
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    auto* managed = static_cast<DlManaged*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
    return consume_capsule(capsule, managed, "used_dltensor");
  }
  constexpr const char* kVersioned = "dltensor_versioned";
  auto* managed = static_cast<DlManagedVersioned*>(PyCapsule_GetPointer(capsule.ptr(), kVersioned));
  if (managed == nullptr || managed->major != 1) {
    PyErr_Clear();
    fail<InputError>("__dlpack__ gave no capsule of DLPack 0 or 1");
  }
  if ((managed->flags & kDlReadOnly) != 0) {
    fail<InputError>("the array is read-only, and a Tensor can be written; pass a copy");
  }
  return consume_capsule(capsule, managed, "used_dltensor_versioned");
}

}  // namespace aneext::bindings
