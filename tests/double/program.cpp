#include "program.hpp"

#include <algorithm>
#include <cstring>

#include "backends/convert.hpp"
#include "backends/emulator/backend.hpp"
#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "knobs.hpp"

namespace aneext_double {
namespace {

using aneext::Shape;
using aneext::backends::Conversion;
using aneext::backends::Layout;
using aneext::backends::View;

std::vector<Port> sorted_symbols(const std::vector<aneext::mil::ValuePtr>& values,
                                 const std::string& suffix, std::vector<std::string>& symbols,
                                 std::int64_t row_padding) {
  const auto first = static_cast<std::ptrdiff_t>(symbols.size());
  for (const auto& value : values) symbols.push_back(value->name + suffix);
  std::sort(symbols.begin() + first, symbols.end());
  std::vector<Port> ports;
  for (const auto& value : values) {
    const auto symbol = std::find(symbols.begin() + first, symbols.end(), value->name + suffix);
    ports.push_back(
        {*symbol, symbol - symbols.begin(), value->type, Geometry(value->type, row_padding)});
  }
  return ports;
}

std::vector<View> host_tensors(const std::vector<Layout>& layouts) {
  std::vector<View> views;
  views.reserve(layouts.size());
  for (const Layout& layout : layouts) {
    views.push_back({aneext::backends::allocate_host(layout.size), layout});
  }
  return views;
}

SurfaceMemory* surface_at(const std::vector<BoundSurface>& surfaces, const Port& port) {
  for (const BoundSurface& surface : surfaces) {
    if (surface.index == port.index) return surface.memory;
  }
  return nullptr;
}

Failure check_side(const std::vector<Port>& ports, const std::vector<BoundSurface>& surfaces) {
  for (const Port& port : ports) {
    const SurfaceMemory* memory = surface_at(surfaces, port);
    if (memory == nullptr || ports.size() != surfaces.size()) {
      return Failure::engine(8, "Program Inference error: status=0x2");
    }
    if (memory->is_locked_by_this_thread()) violation("a locked surface was evaluated");
    if (memory->size < port.geometry.layout.size ||
        static_cast<std::int64_t>(memory->size) < knobs().minimum_surface.whole()) {
      return Failure::engine(knobs().short_surface_code.whole(),
                             "Program Inference error: status=0x1d");
    }
  }
  return {};
}

}  // namespace

Geometry::Geometry(const aneext::mil::Type& type, std::int64_t extra_row_bytes)
    : row_padding(extra_row_bytes) {
  Shape axes = type.shape;
  if (axes.size() < 4) axes.insert(axes.begin(), 4 - axes.size(), 1);
  const bool has_depth = axes.size() == 5;
  batches = axes[0];
  channels = axes[1];
  depth = has_depth ? axes[2] : 1;
  height = axes[axes.size() - 2];
  width = axes.back();

  const auto item = static_cast<std::int64_t>(aneext::item_size(type.dtype));
  row_stride = aneext::round_up(width * item, knobs().row_alignment.whole()) + extra_row_bytes;
  plane_stride = height * row_stride + knobs().plane_padding.whole();
  depth_stride = channels * plane_stride;
  batch_stride = depth * depth_stride;

  Shape strides = has_depth ? Shape{batch_stride, plane_stride, depth_stride, row_stride, item}
                            : Shape{batch_stride, plane_stride, row_stride, item};
  strides.erase(strides.begin(), strides.end() - static_cast<std::ptrdiff_t>(type.rank()));
  layout = {type.dtype, type.shape, strides, static_cast<std::size_t>(batches * batch_stride)};
}

Procedure::Procedure(const aneext::mil::Function& function, std::vector<std::string>& input_symbols,
                     std::vector<std::string>& output_symbols)
    : name_(function.name),
      row_padding_(knobs().wider_rows.strikes() ? 128 : 0),
      inputs_(sorted_symbols(function.body.params, "", input_symbols, row_padding_)),
      outputs_(sorted_symbols(function.body.results, "@output", output_symbols, row_padding_)) {
  const auto loaded =
      aneext::backends::emulator::backend(knobs().chip).load(function, {.threads = 1}).executable;
  dense_inputs_ = host_tensors(loaded->inputs());
  dense_outputs_ = host_tensors(loaded->outputs());
  emulation_ = loaded->bind(dense_inputs_, dense_outputs_);
}

Failure Procedure::check(const BoundSurfaces& surfaces) const {
  if (Failure failure = check_side(inputs_, surfaces.inputs)) return failure;
  return check_side(outputs_, surfaces.outputs);
}

Failure Procedure::compute(const BoundSurfaces& surfaces) {
  constexpr int kHalfOfNan = 0x7e;
  const std::lock_guard lock(computing_);
  const auto write = [](const View& from, const Port& port, SurfaceMemory& memory) {
    std::memset(memory.data, kHalfOfNan, port.geometry.layout.size);
    Conversion(from.layout, port.geometry.layout).run(from.buffer->data(), memory.data);
  };
  try {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      Conversion(inputs_[i].geometry.layout, dense_inputs_[i].layout)
          .run(surface_at(surfaces.inputs, inputs_[i])->data, dense_inputs_[i].buffer->data());
    }
    emulation_->run();
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      write(dense_outputs_[i], outputs_[i], *surface_at(surfaces.outputs, outputs_[i]));
    }
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (!inputs_[i].type.is_state() || !knobs().writes_states.on()) continue;
      write(dense_inputs_[i], inputs_[i], *surface_at(surfaces.inputs, inputs_[i]));
    }
    return {};
  } catch (const std::exception& error) {
    return Failure::engine(8, error.what());
  }
}

Program::Program(const aneext::mil::Module& module) {
  for (const aneext::mil::Function& function : module.functions) {
    procedures.push_back(std::make_unique<Procedure>(function, input_symbols, output_symbols));
  }
}

}  // namespace aneext_double
