// The IR, for `Graph` and the importers. Everything that it holds is owned by C++, so a program
// can drop its weights on any thread, without the GIL.
#include "mil/ir.hpp"

#include <pybind11/native_enum.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "backends/registry.hpp"
#include "bindings/bindings.hpp"
#include "core/dtype.hpp"
#include "core/files.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/blob_format.hpp"
#include "mil/builder.hpp"
#include "mil/calibration.hpp"
#include "mil/file_kind.hpp"
#include "mil/mapped_constants.hpp"
#include "mil/op_table.hpp"
#include "mil/parser.hpp"
#include "mil/printer.hpp"
#include "mil/unrounded.hpp"
#include "mil/walk.hpp"
#include "mil/weights.hpp"
#include "transforms/fold.hpp"

namespace aneext::bindings {
namespace {

// pybind11 cannot hold a pointer to const.
struct IrValue {
  mil::ValuePtr value;
};
using IrValues = std::vector<IrValue>;
using IrArguments = std::vector<std::pair<std::string, IrValues>>;

IrValues wrap_values(const std::vector<mil::ValuePtr>& values) {
  IrValues wrapped;
  wrapped.reserve(values.size());
  for (const mil::ValuePtr& value : values) wrapped.push_back({value});
  return wrapped;
}

std::vector<mil::ValuePtr> unwrap_values(const IrValues& wrapped) {
  std::vector<mil::ValuePtr> values;
  values.reserve(wrapped.size());
  for (const IrValue& item : wrapped) values.push_back(item.value);
  return values;
}

mil::Type ir_tensor_type(const std::string& dtype_text, Shape shape) {
  const std::optional<DType> dtype = dtype_from_name(dtype_text);
  if (!dtype) fail("MIL has no element type ", quote(dtype_text));
  for (const std::int64_t dim : shape) {
    if (dim < kFreeDim) fail("a shape cannot have the dimension ", dim);
  }
  mil::Type type{*dtype, std::move(shape)};
  mil::require_within_limits(type);
  return type;
}

Bytes copy_python_bytes(const py::buffer& source) {
  const py::buffer_info view = source.request();
  if (PyBuffer_IsContiguous(view.view(), 'C') == 0) fail("the buffer is not contiguous");
  const auto size = static_cast<std::size_t>(view.size * view.itemsize);
  const std::shared_ptr<void> memory(::operator new(size), [](void* p) { ::operator delete(p); });
  if (size > 0) std::memcpy(memory.get(), view.ptr, size);
  return {memory.get(), size, memory};
}

Bytes map_model_file(const std::string& path) {
  Bytes content = Bytes::map_file(path);
  mil::refuse_failed_download(content.text(), path);
  return content;
}

void bind_ir_bytes(py::module_& module) {
  py::class_<Bytes>(module, "IrBytes", py::buffer_protocol())
      .def(py::init(&copy_python_bytes))
      .def_static("map", &map_model_file)
      .def_static("map_inside",
                  [](const std::string& folder, const std::string& relative) {
                    return map_model_file(path_inside(folder, relative));
                  })
      .def("slice", &Bytes::slice)
      .def("require_unchanged", &Bytes::require_unchanged)
      .def("release_pages", &Bytes::release_pages)
      .def("__len__", &Bytes::size)
      .def_buffer([](const Bytes& bytes) {
        static constexpr std::uint8_t kNothing = 0;
        const auto* data = reinterpret_cast<const std::uint8_t*>(bytes.data());
        return py::buffer_info(data ? data : &kNothing, static_cast<py::ssize_t>(bytes.size()));
      });
  module.def("blob_dtype", [](std::uint32_t code) -> std::optional<std::string_view> {
    const std::optional<DType> dtype = mil::blob_dtype(code);
    return dtype ? std::optional(mil_name(*dtype)) : std::nullopt;
  });
}

void bind_ir_value(py::module_& module) {
  py::class_<IrValue>(module, "IrValue")
      .def_static("variable",
                  [](const std::string& dtype, Shape shape, std::string name, bool state) {
                    mil::Type type = ir_tensor_type(dtype, std::move(shape));
                    if (state) type.kind = mil::Type::Kind::State;
                    return IrValue{mil::make_value(std::move(type), std::move(name))};
                  })
      .def_static(
          "constant",
          [](const std::string& dtype, Shape shape, Bytes data, std::string name) {
            const mil::Type type = ir_tensor_type(dtype, std::move(shape));
            return IrValue{mil::make_value(
                mil::make_constant(type.dtype, type.shape, std::move(data)), std::move(name))};
          })
      .def_static("text",
                  [](std::string text) { return IrValue{mil::text_value(std::move(text))}; })
      .def("variable_like",
           [](const IrValue& self) { return IrValue{mil::make_value(self.value->type)}; })
      .def("__hash__", [](const IrValue& self) { return std::hash<mil::ValuePtr>()(self.value); })
      .def(
          "__eq__", [](const IrValue& a, const IrValue& b) { return a.value == b.value; },
          py::is_operator())
      .def_property_readonly("name", [](const IrValue& self) { return self.value->name; })
      .def_property_readonly("type",
                             [](const IrValue& self) { return mil::to_string(self.value->type); })
      .def_property_readonly("is_tensor",
                             [](const IrValue& self) { return self.value->type.is_tensor(); })
      .def_property_readonly("is_state",
                             [](const IrValue& self) { return self.value->type.is_state(); })
      .def_property_readonly("is_constant",
                             [](const IrValue& self) { return self.value->constant != nullptr; })
      .def_property_readonly("dtype",
                             [](const IrValue& self) { return dtype_name(self.value->type.dtype); })
      .def_property_readonly("shape", [](const IrValue& self) { return self.value->type.shape; })
      .def_property_readonly("data", [](const IrValue& self) -> py::object {
        const mil::ConstantPtr& known = self.value->constant;
        if (!known || !known->has_data()) return py::none();
        if (known->strings.size() == 1) return py::str(known->strings[0]);
        return py::cast(known->data);
      });
}

mil::Op make_ir_op(std::string kind, const IrArguments& arguments, std::vector<mil::Block> blocks,
                   const std::string& file, int line, std::string label) {
  mil::Op op{std::move(kind)};
  for (const auto& [name, values] : arguments) op.args.emplace_back(name, unwrap_values(values));
  op.blocks = std::move(blocks);
  op.results = {mil::make_value(mil::Type{}, label)};
  op.origin = {file.empty() ? nullptr : std::make_shared<const std::string>(file), line,
               std::move(label)};
  return mil::with_results(std::move(op));
}

// Inference cannot follow a shape that is computed, where the op's maker may know parts of it.
void refine_result(mil::Op& op, std::size_t index, const Shape& known) {
  mil::Type type = op.results.at(index)->type;
  if (!shapes_compatible(type.shape, known)) {
    fail(op.describe(), " gives ", mil::to_string(type), ", which is not the expected shape");
  }
  for (std::size_t axis = 0; axis < known.size(); ++axis) {
    if (known[axis] >= 0) type.shape[axis] = known[axis];
  }
  op.results[index] = mil::make_value(std::move(type), op.results[index]->name);
}

IrValues fold_ir_op(const mil::Op& op) {
  transforms::ConstantPool pool(backends::evaluate);
  IrValues results;
  for (mil::ConstantPtr& constant : transforms::Folder(pool).fold(op)) {
    results.push_back({mil::make_value(std::move(constant), op.results[results.size()]->name)});
  }
  return results;
}

void bind_ir_op(py::module_& module) {
  py::class_<mil::Op>(module, "IrOp")
      .def(py::init(&make_ir_op))
      .def("refine", &refine_result)
      .def("has", &mil::has_trait)
      .def("fold", &fold_ir_op)
      .def_readonly("kind", &mil::Op::kind)
      .def_property_readonly("arguments",
                             [](const mil::Op& op) {
                               IrArguments arguments;
                               for (const mil::Argument& argument : op.args) {
                                 arguments.emplace_back(argument.name,
                                                        wrap_values(argument.values));
                               }
                               return arguments;
                             })
      .def_property_readonly("operands",
                             [](const mil::Op& op) {
                               IrValues operands;
                               mil::for_each_operand(op, [&](const mil::ValuePtr& value) {
                                 operands.push_back({value});
                               });
                               return operands;
                             })
      .def_property_readonly("results", [](const mil::Op& op) { return wrap_values(op.results); })
      .def_readonly("blocks", &mil::Op::blocks)
      .def_property_readonly("origin", [](const mil::Op& op) {
        return py::make_tuple(op.origin.file ? *op.origin.file : "", op.origin.line,
                              op.origin.label);
      });

  py::class_<mil::Block>(module, "IrBlock")
      .def(py::init([](const IrValues& params, std::vector<mil::Op> ops, const IrValues& results) {
        return mil::Block{unwrap_values(params), std::move(ops), unwrap_values(results)};
      }))
      .def_property_readonly("params",
                             [](const mil::Block& block) { return wrap_values(block.params); })
      .def_readonly("ops", &mil::Block::ops)
      .def_property_readonly("results",
                             [](const mil::Block& block) { return wrap_values(block.results); });

  module.def("has_cpu_kernel", &backends::can_evaluate);
}

void bind_op_table(py::module_& module) {
  const auto op_table = [](bool composite) {
    py::dict table;
    for (const mil::OpSchema& schema : mil::op_table()) {
      if ((schema.expand != nullptr) != composite) continue;
      py::list parameters;
      for (const mil::Parameter& parameter : schema.parameters) {
        parameters.append(py::make_tuple(parameter.name, parameter.required, parameter.variadic));
      }
      table[py::cast(schema.name)] = parameters;
    }
    return table;
  };
  module.def("op_table", op_table, py::arg("composite") = false);
  py::native_enum<mil::Trait>(module, "Trait", "enum.Enum")
      .value("ELEMENTWISE", mil::Trait::Elementwise)
      .value("MOVES_DATA", mil::Trait::MovesData)
      .value("CONTRACTS", mil::Trait::Contracts)
      .value("INDEXED", mil::Trait::Indexed)
      .value("WITHIN_DATA", mil::Trait::WithinData)
      .value("RANDOM", mil::Trait::Random)
      .value("WRITES_STATE", mil::Trait::WritesState)
      .finalize();
  py::native_enum<mil::Role>(module, "Role", "enum.Enum")
      .value("DATA", mil::Role::Data)
      .value("COEFFICIENT", mil::Role::Coefficient)
      .value("CONDITION", mil::Role::Condition)
      .value("MASK", mil::Role::Mask)
      .value("INDEX", mil::Role::Index)
      .value("SIZE", mil::Role::Size)
      .value("OPTION", mil::Role::Option)
      .finalize();
  module.def("role_of", [](std::string kind, std::string_view argument) {
    return mil::parameter_of(mil::Op{std::move(kind)}, argument).role;
  });
}

// The members of `mil::Input`.
using IrInputs =
    std::vector<std::tuple<std::string, std::optional<IrValue>, std::vector<std::string>, bool>>;

mil::Module module_of_block(mil::Block body, const IrInputs& inputs,
                            std::vector<std::string> outputs) {
  if (inputs.size() != body.params.size() || outputs.size() != body.results.size()) {
    fail("every input and output needs a name");
  }
  mil::Module module;
  mil::Function& function = module.functions.emplace_back();
  function.body = std::move(body);
  function.outputs = std::move(outputs);
  for (const auto& [name, initial, dim_names, strict_dims] : inputs) {
    function.inputs.push_back(
        {name, initial ? initial->value->constant : nullptr, dim_names, strict_dims});
  }
  mil::remove_dead_ops(function.body);
  return module;
}

py::tuple open_function(const mil::Module& module, const std::string& name) {
  mil::Function function = module.function(name);
  mil::normalize(function.body);
  IrInputs inputs;
  for (const mil::Input& input : function.inputs) {
    std::optional<IrValue> initial;
    if (input.initial) initial = IrValue{mil::make_value(input.initial)};
    inputs.emplace_back(input.name, initial, input.dim_names, input.strict_dims);
  }
  return py::make_tuple(std::move(function.body), inputs, function.outputs);
}

void forget_lines(mil::Block& block) {
  for (mil::Op& op : block.ops) {
    op.origin.line = 0;
    for (mil::Block& inner : op.blocks) forget_lines(inner);
  }
}

void name_ports(mil::Module& module, std::size_t index, std::string name,
                const std::vector<std::string>& inputs, std::vector<std::string> outputs) {
  mil::Function& function = module.functions.at(index);
  if (inputs.size() != function.inputs.size() || outputs.size() != function.outputs.size()) {
    fail("every input and output needs a name");
  }
  function.name = std::move(name);
  for (std::size_t i = 0; i < inputs.size(); ++i) function.inputs[i].name = inputs[i];
  function.outputs = std::move(outputs);
}

mil::Module parse_ir_module(const std::string& text, const std::string& file, std::string folder) {
  const py::gil_scoped_release unlocked;
  mil::WeightFiles files(std::move(folder));
  return mil::parse(text, file, &files);
}

// `mil::Calibration` in a form that JSON can hold. Without its sizes, it vouches for every shape.
using IrCalibration = std::tuple<std::map<std::string, std::array<double, 5>>,
                                 std::map<std::string, std::string>, bool, double>;

IrCalibration get_ir_calibration(const mil::Module& module) {
  const mil::Calibration calibration = mil::calibration_in(module.function().attributes);
  IrCalibration fields{
      {}, calibration.cpu_ops, calibration.is_provisional, calibration.least_tabled};
  for (const auto& [key, range] : calibration.ranges)
    std::get<0>(fields)[key] = {range.peak, range.typical, range.least, range.terms,
                                range.lowest_peak};
  return fields;
}

void set_ir_calibration(mil::Module& module, const IrCalibration& fields) {
  mil::Calibration calibration{{}, std::get<1>(fields), std::get<2>(fields), std::get<3>(fields)};
  for (const auto& [key, range] : std::get<0>(fields))
    calibration.ranges[key] = {range[0], range[1], range[2], range[3], range[4]};
  mil::set_calibration(module.functions.at(0).attributes, calibration);
}

void bind_ir_module(py::module_& module) {
  py::class_<mil::Module, std::shared_ptr<mil::Module>>(module, "Module")
      .def(py::init(&module_of_block))
      .def_static("parse", &parse_ir_module, py::arg("text"), py::arg("file") = "<text>",
                  py::arg("folder") = "")
      .def("__str__",
           [](mil::Module self) {
             for (mil::Function& function : self.functions) mil::spell_out_rounding(function.body);
             return mil::print(self);
           })
      .def("function", &open_function, py::arg("name") = "")
      .def("settings",
           [](const mil::Module& self, const std::string& name) {
             const mil::Function& function = self.function(name);
             const mil::Calibration calibration = mil::calibration_in(function.attributes);
             return py::make_tuple(function.buckets, !calibration.ranges.empty(),
                                   !calibration.cpu_ops.empty());
           })
      .def_property("calibration", &get_ir_calibration, &set_ir_calibration)
      .def("with_rounded_activations",
           [](mil::Module self) {
             self.functions.at(0).may_round_activations = true;
             return self;
           })
      .def("require_unchanged",
           [](const mil::Module& self) {
             for (const mil::Function& function : self.functions)
               mil::files_of(function).require_unchanged();
           })
      .def("rename", &name_ports)
      .def("forget_lines",
           [](mil::Module& self) {
             for (mil::Function& function : self.functions) forget_lines(function.body);
           })
      .def_property_readonly("functions", [](const mil::Module& self) {
        std::vector<std::string> names;
        names.reserve(self.functions.size());
        for (const mil::Function& function : self.functions) names.push_back(function.name);
        return names;
      });
}

}  // namespace

void bind_ir(py::module_& module) {
  bind_ir_bytes(module);
  bind_ir_value(module);
  bind_ir_op(module);
  bind_op_table(module);
  bind_ir_module(module);
}

}  // namespace aneext::bindings
