// What Python's graph rewriting needs to know of the core's passes and geometry.

#include <pybind11/stl.h>

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "backends/registry.hpp"
#include "bindings/bindings.hpp"
#include "mil/composite.hpp"
#include "mil/ops/slice.hpp"
#include "mil/ops/window.hpp"
#include "mil/walk.hpp"
#include "transforms/passes.hpp"
#include "transforms/ranges.hpp"
#include "transforms/specialize.hpp"

namespace aneext::bindings {
namespace {

// The ops as every device sees them, but with only those composite ops that are `kept`.
mil::Module raise_ops(const mil::Module& source, const std::set<std::string>& kept) {
  const py::gil_scoped_release unlocked;
  mil::Function function = source.function();
  mil::Block& body = function.body;
  mil::normalize(body);
  transforms::canonicalize(body);
  transforms::raise(body);
  for (mil::Op& op : std::exchange(body.ops, {})) {
    mil::Block alone{{}, {std::move(op)}, {}};
    if (!kept.contains(alone.ops[0].kind)) mil::expand_composites(alone);
    for (mil::Op& part : alone.ops) body.ops.push_back(std::move(part));
  }
  return {.functions = {std::move(function)}};
}

// The members of `mil::Range`.
using RangeTuple = std::tuple<double, double, bool, bool>;

std::vector<RangeTuple> ranges_of_outputs(const mil::Module& source,
                                          const std::map<std::string, RangeTuple>& inputs) {
  mil::Function function = source.function();
  mil::normalize(function.body);
  const transforms::UseDef ir(function.body);
  transforms::Ranges ranges(ir);
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const auto given = inputs.find(function.inputs[i].name);
    if (given == inputs.end()) continue;
    const auto [low, high, is_whole, may_be_nan] = given->second;
    ranges.assume(function.body.params[i], {low, high, is_whole, may_be_nan});
  }
  std::vector<RangeTuple> found;
  for (const mil::ValuePtr& result : function.body.results) {
    const mil::Range range = ranges.of(result);
    found.emplace_back(range.low, range.high, range.is_whole, range.may_be_nan);
  }
  return found;
}

}  // namespace

void bind_rewriting(py::module_& module) {
  module.def("raise_ops", &raise_ops);
  module.def("ranges_of_outputs", &ranges_of_outputs);
  module.def("specialize", [](const mil::Module& source, std::map<std::string, Shape> shapes) {
    const py::gil_scoped_release unlocked;
    transforms::ConstantPool pool(backends::evaluate);
    return mil::Module{
        .functions = {transforms::specialize(source.function(), {std::move(shapes)}, pool)}};
  });
  module.def("window_axes", [](const mil::Op& op) {
    std::vector<std::array<std::int64_t, 7>> rows;
    for (const mil::WindowAxis& axis : mil::window_axes(op)) {
      rows.push_back({axis.input, axis.output, axis.kernel, axis.stride, axis.dilation,
                      axis.pad_before, axis.pad_after});
    }
    return rows;
  });
  module.def("slice_axes", [](const mil::Op& op) {
    std::vector<std::array<std::int64_t, 3>> rows;
    for (const mil::AxisSlice& axis : mil::slice_axes(op)) {
      rows.push_back({axis.begin, axis.stride, axis.count});
    }
    return rows;
  });
}

}  // namespace aneext::bindings
