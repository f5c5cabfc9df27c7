// Reading a model, and compiling it.

#include "runtime/source.hpp"

#include <pybind11/stl.h>

#include <utility>

#include "bindings/arguments.hpp"
#include "bindings/arrays.hpp"
#include "bindings/samples.hpp"
#include "bindings/without_gil.hpp"
#include "core/text.hpp"
#include "mil/file_kind.hpp"
#include "mil/saved_program.hpp"

namespace aneext::bindings {
namespace {

using runtime::Source;

// Copies, so that a program can drop its weights on any thread, without the GIL.
runtime::Files files_from_python(py::handle mapping) {
  runtime::Files files;
  for (const auto& [key, value] : dict_from_python(mapping, "weights")) {
    const std::string path = text_from_python(key, "the path of a weight file");
    Py_buffer view;
    if (PyObject_GetBuffer(value.ptr(), &view, PyBUF_SIMPLE) != 0) {
      PyErr_Clear();
      fail<InputError>("the weights ", quote(path), " must be contiguous bytes, not a ",
                       Py_TYPE(value.ptr())->tp_name);
    }
    const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
    files[path] =
        Bytes::copy_of({static_cast<const char*>(view.buf), static_cast<std::size_t>(view.len)});
  }
  return files;
}

Source source_from_text(std::string_view text, py::handle weights) {
  runtime::Files files = files_from_python(weights);
  const WithoutGil unlocked;
  return Source::from_text(Bytes::copy_of(text), std::move(files));
}

Source source_from_path(const std::string& path, py::handle weights) {
  const runtime::Files files = files_from_python(weights);
  const WithoutGil unlocked;
  return Source::from_path(path, files);
}

Source source_from_saved_files(py::handle saved) {
  const runtime::Files files = files_from_python(saved);
  const WithoutGil unlocked;
  return {std::make_shared<mil::Module>(mil::from_saved_files(files))};
}

Program compile_source(const Source& source, py::handle device, bool allow_cpu, py::handle function,
                       py::handle shapes, py::handle io_dtype, py::handle emulate, bool verbatim,
                       bool verify, int threads, bool cache, py::handle samples, py::handle cpu_ops,
                       bool guard, bool background, py::handle buckets) {
  CompileOptions options{.device = device_from_python(device),
                         .allow_cpu = allow_cpu,
                         .verbatim = verbatim,
                         .verify = verify,
                         .threads = threads,
                         .cache = cache,
                         .guard = guard,
                         .background = background};
  if (!function.is_none()) options.function = text_from_python(function, "function");
  if (!io_dtype.is_none()) options.io_dtype = dtype_from_python(io_dtype);
  if (!emulate.is_none()) options.emulate = text_from_python(emulate, "emulate");
  const mil::Function& declared = source.module->function(options.function);
  options.shapes = shapes_from_python(shapes, declared.inputs);
  for (const auto& [key, sizes] : dict_from_python(buckets, "buckets")) {
    const std::string name = text_from_python(key, "the name of a dimension");
    options.buckets[name] = shape_from_python(sizes, cat("the buckets of ", quote(name)));
  }
  options.samples = samples_from_python(declared, samples);
  options.cpu_ops = cpu_ops_from_python(cpu_ops);
  const WithoutGil unlocked;
  return runtime::compile(source, options);
}

py::object kind_to_python(const mil::FileKind* kind) {
  if (kind == nullptr) return py::none();
  return py::make_tuple(kind->name, kind->what, kind->advice);
}

}  // namespace

void bind_source(py::module_& module) {
  module.def("kind_of_content", [](std::string_view content) {
    return kind_to_python(&mil::kind_of_content(content));
  });
  module.def("kind_of_file",
             [](const std::string& path) { return kind_to_python(mil::kind_of_file(path)); });
  py::class_<Source>(module, "Source")
      .def(py::init([](std::shared_ptr<mil::Module> model) { return Source{std::move(model)}; }),
           py::arg("module").none(false))
      .def_static("from_text", &source_from_text)
      .def_static("from_path", &source_from_path)
      .def_static("from_saved_files", &source_from_saved_files)
      .def_static("is_text", &runtime::is_mil_text)
      .def_readonly("module", &Source::module)
      .def("compile", &compile_source, py::kw_only(), py::arg("device"), py::arg("allow_cpu"),
           py::arg("function") = py::none(), py::arg("shapes") = py::none(),
           py::arg("io_dtype") = py::none(), py::arg("emulate"), py::arg("verbatim"),
           py::arg("verify"), py::arg("threads"), py::arg("cache"), py::arg("samples") = py::none(),
           py::arg("cpu_ops") = py::none(), py::arg("guard") = true, py::arg("background") = false,
           py::arg("buckets") = py::none());
}

}  // namespace aneext::bindings
