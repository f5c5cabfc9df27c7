#include "bindings/arrays.hpp"

#include <pybind11/numpy.h>

#include <array>
#include <optional>
#include <tuple>

#include "backends/convert.hpp"
#include "bindings/without_gil.hpp"
#include "core/text.hpp"

namespace aneext::bindings {
namespace {

static_assert(sizeof(py::ssize_t) == sizeof(std::int64_t));

// NumPy's type numbers, in the order of `DType`, from `Bool` to `Float64`.
constexpr std::array<int, 12> kNumpyTypeNumbers{0, 1, 2, 3, 4, 5, 6, 23, 11, 7, 8, 12};

// Taking the GIL back can cost more than copying this much.
constexpr std::int64_t kLongCopyElements = 1 << 20;

std::optional<DType> dtype_of_number(int number) {
  // On 64-bit systems `long long` has numbers of its own, beside those of `long`.
  if (number == 9 || number == 10) number -= 2;
  for (std::size_t i = 0; i < kNumpyTypeNumbers.size(); ++i) {
    if (kNumpyTypeNumbers[i] == number) return static_cast<DType>(i);
  }
  return std::nullopt;
}

py::object make_array(py::handle value, const char* role, const std::string& name) {
  try {
    const py::module_ numpy = py::module_::import("numpy");
    const bool only_dlpack = !py::hasattr(value, "__array__") && py::hasattr(value, "__dlpack__");
    return numpy.attr(only_dlpack ? "from_dlpack" : "asarray")(value);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    fail<InputError>(role, " ", quote(name), ": expected an array, got a ",
                     Py_TYPE(value.ptr())->tp_name,
                     " that NumPy cannot read: ", std::string(py::str(error.value())));
  }
}

}  // namespace

runtime::ArrayRef borrow_array(py::handle value, py::object& owner, const char* role,
                               const std::string& name) {
  owner = py::reinterpret_borrow<py::object>(value);
  if (!py::isinstance<py::array>(value)) {
    if (py::isinstance<Tensor>(value)) return runtime::array_of(value.cast<const Tensor&>().view());
    owner = make_array(value, role, name);
  }
  const py::dtype type = py::reinterpret_borrow<py::array>(owner).dtype();
  const std::optional<DType> dtype = dtype_of_number(type.num());
  if (!dtype) {
    fail<InputError>(role, " ", quote(name),
                     ": expected an array of bool, integers or floats, got ",
                     Py_TYPE(value.ptr())->tp_name, " of ", std::string(py::str(type)));
  }
  if (type.byteorder() == '>') owner = owner.attr("astype")(numpy_dtype(*dtype));
  const auto array = py::reinterpret_borrow<py::array>(owner);
  const auto rank = static_cast<std::size_t>(array.ndim());
  return {array.data(),
          *dtype,
          {reinterpret_cast<const std::int64_t*>(array.shape()), rank},
          {reinterpret_cast<const std::int64_t*>(array.strides()), rank}};
}

py::object numpy_dtype(DType dtype) {
  return py::dtype(kNumpyTypeNumbers.at(static_cast<std::size_t>(dtype)));
}

py::object copy_to_array(const runtime::ArrayRef& source, DType dtype) {
  // pybind11's own constructor allocates two vectors, which is a tenth of a small call.
  const auto& api = py::detail::npy_api::get();
  auto array = py::reinterpret_steal<py::array>(api.PyArray_NewFromDescr_(
      api.PyArray_Type_, numpy_dtype(dtype).release().ptr(), static_cast<int>(source.shape.size()),
      reinterpret_cast<const Py_intptr_t*>(source.shape.data()), nullptr, nullptr, 0, nullptr));
  if (!array) throw py::error_already_set();
  const backends::Conversion conversion(
      source.shape, source.dtype, source.strides, dtype,
      {reinterpret_cast<const std::int64_t*>(array.strides()), source.shape.size()},
      backends::Overflow::Raise);
  void* target = array.mutable_data();
  {
    const WithoutGil unlocked(array.size() >= kLongCopyElements);
    conversion.run(source.data, target);
  }
  return array;
}

py::object adopt_as_array(const runtime::ArrayRef& source,
                          std::shared_ptr<backends::Buffer> memory) {
  using Owner = std::shared_ptr<backends::Buffer>;
  auto owner = std::make_unique<Owner>(std::move(memory));
  const py::capsule base(owner.get(), [](void* held) { delete static_cast<Owner*>(held); });
  std::ignore = owner.release();
  return py::array(numpy_dtype(source.dtype), source.shape, source.strides, source.data, base);
}

DType dtype_from_python(py::handle dtype) {
  std::optional<DType> known;
  try {
    const py::dtype type = py::dtype::from_args(py::reinterpret_borrow<py::object>(dtype));
    if (!dtype.is_none() && type.byteorder() != '>') known = dtype_of_number(type.num());
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError)) throw;
  }
  if (!known) {
    fail<InputError>("expected a dtype of bool, integers or floats, such as \"float16\", got ",
                     std::string(py::repr(dtype)));
  }
  return *known;
}

}  // namespace aneext::bindings
