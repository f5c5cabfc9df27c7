#include "backends/ane/driver/wiring.hpp"

#include <algorithm>
#include <optional>

#include "core/dtype.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

using Kind = Property::Kind;

template <class... Parts>
[[noreturn]] void fail_to_wire(const Parts&... parts) {
  fail<DeviceError>("the engine describes the loaded program in a way that aneext cannot use: ",
                    parts...);
}

const Property& field(const Property& dictionary, std::string_view key, Kind kind) {
  const Property* value = dictionary.find(key);
  if (value == nullptr) fail_to_wire(key, " is missing");
  if (value->kind != kind) fail_to_wire(key, " is of an unexpected class");
  return *value;
}

std::int64_t number_field(const Property& dictionary, std::string_view key) {
  return field(dictionary, key, Kind::Number).number;
}

const Property& item_at(const Property& array, std::int64_t index, std::string_view what) {
  if (index < 0 || static_cast<std::size_t>(index) >= array.items.size()) {
    fail_to_wire("there is no ", what, " ", index);
  }
  return array.items[static_cast<std::size_t>(index)];
}

bool names_port(const std::string& symbol, const Port& port) {
  return symbol == port.name || symbol == port.name + "@output";
}

DType reported_dtype(const Property& tensor) {
  const std::string& name = field(tensor, "Type", Kind::Text).text;
  if (name == "Float16") return DType::Float16;
  if (name == "Float32") return DType::Float32;
  if (name == "Int8") return DType::Int8;
  if (name == "UInt8") return DType::UInt8;
  if (name == "Int32") return DType::Int32;
  fail_to_wire("a tensor has the type ", quote(name));
}

struct EngineAxis {
  std::int64_t size;
  std::int64_t stride;
};

/// The strides of `shape`, if its axes longer than 1 are those of `axes`, in order.
std::optional<Shape> strides_over(const Shape& shape, std::vector<EngineAxis> axes,
                                  std::int64_t item) {
  Shape strides(shape.size());
  const bool one_to_one = shape.size() == axes.size();
  if (!one_to_one) std::erase_if(axes, [](const EngineAxis& axis) { return axis.size == 1; });
  std::int64_t span = item;
  for (std::size_t i = shape.size(); i-- > 0;) {
    strides[i] = span;
    if (shape[i] == 1 && !one_to_one) continue;
    if (axes.empty() || axes.back().size != shape[i]) return std::nullopt;
    strides[i] = axes.back().stride;
    span = axes.back().stride * shape[i];
    axes.pop_back();
  }
  return axes.empty() ? std::optional(strides) : std::nullopt;
}

Layout read_layout(const Property& tensor, const Port& port) {
  const std::string name = quote(port.name);
  if (tensor.find("4CCFormat") != nullptr) fail_to_wire(name, " is an image");
  if (const DType dtype = reported_dtype(tensor); dtype != port.dtype) {
    fail_to_wire(name, " is ", dtype, ", not ", port.dtype);
  }
  if (tensor.find("Interleave") != nullptr && number_field(tensor, "Interleave") != 1) {
    fail_to_wire(name, " is interleaved");
  }
  const auto read_axis = [&](std::string_view size, std::string_view stride) {
    return EngineAxis{number_field(tensor, size), number_field(tensor, stride)};
  };
  const auto item = static_cast<std::int64_t>(item_size(port.dtype));
  const EngineAxis width{number_field(tensor, "Width"), item};
  const EngineAxis height = read_axis("Height", "RowStride");
  const EngineAxis channels = read_axis("Channels", "PlaneStride");
  const EngineAxis batches = read_axis("Batches", "BatchStride");
  const EngineAxis depth = tensor.find("Depth") != nullptr && number_field(tensor, "Depth") != 1
                               ? read_axis("Depth", "DepthStride")
                               : EngineAxis{1, batches.stride};

  std::int64_t extent = item;
  for (const EngineAxis& axis : {width, height, channels, depth, batches}) {
    if (axis.size < 1 || axis.stride < 0 || axis.stride % item != 0 ||
        axis.size > limits::kTensorBytes / std::max<std::int64_t>(axis.stride, 1)) {
      fail_to_wire(name, " has an axis of ", axis.size, " with a stride of ", axis.stride,
                   " bytes");
    }
    if (axis.size > 1 && axis.stride < extent) fail_to_wire("the strides of ", name, " overlap");
    extent += (axis.size - 1) * axis.stride;
  }

  // Only rank 4 is known to map axis by axis; `verify` checks the guess for the others.
  const auto strides =
      port.shape.size() == 4 && depth.size == 1
          ? strides_over(port.shape, {batches, channels, height, width}, item)
          : strides_over(port.shape, {batches, channels, depth, height, width}, item);
  if (!strides) {
    fail_to_wire(name, " has the shape ",
                 Shape{batches.size, channels.size, height.size, width.size}, ", not ", port.shape);
  }
  const std::int64_t size = std::max(extent, batches.size * batches.stride);
  return {port.dtype, port.shape, *strides, static_cast<std::size_t>(size)};
}

const Property& find_tensor(const Property& network, const std::vector<std::string_view>& lists,
                            const Port& port) {
  for (const std::string_view key : lists) {
    const Property* list = network.find(key);
    if (list == nullptr) continue;
    for (const Property& tensor : list->items) {
      if (names_port(field(tensor, "Name", Kind::Text).text, port)) return tensor;
    }
  }
  fail_to_wire("no tensor is named ", quote(port.name));
}

PortWiring wire_ports(const std::vector<Port>& ports, const Property& symbols,
                      const Property& indices, const Property& network,
                      const std::vector<std::string_view>& lists) {
  if (indices.items.size() != ports.size()) {
    fail_to_wire(lists[0], " has ", indices.items.size(), " ports, not ", ports.size());
  }
  PortWiring wiring;
  for (const Port& port : ports) {
    const auto index = std::ranges::find_if(indices.items, [&](const auto& i) {
      return i.kind == Kind::Number && names_port(item_at(symbols, i.number, "symbol").text, port);
    });
    if (index == indices.items.end()) fail_to_wire("no symbol is named ", quote(port.name));
    wiring.names.push_back(port.name);
    wiring.symbols.push_back(index->number);
    wiring.layouts.push_back(read_layout(find_tensor(network, lists, port), port));
  }
  return wiring;
}

const Property& find_procedure(const Property& description, const std::string& function) {
  const Property& procedures = field(description, "ANEFModelProcedures", Kind::Array);
  if (procedures.items.size() == 1) return procedures.items[0];
  const std::int64_t id = number_field(
      field(description, "kANEFModelProcedureNameToIDMapKey", Kind::Dictionary), function);
  for (const Property& procedure : procedures.items) {
    if (number_field(procedure, "ANEFModelProcedureID") == id) return procedure;
  }
  fail_to_wire("there is no procedure ", id);
}

}  // namespace

std::string Wiring::to_string() const {
  std::string text = cat("procedure ", procedure, "\n");
  for (const PortWiring* side : {&inputs, &outputs}) {
    for (std::size_t i = 0; i < side->names.size(); ++i) {
      text += cat(side->names[i], ": symbol ", side->symbols[i], ", strides ",
                  side->layouts[i].strides, ", ", side->layouts[i].size, " bytes\n");
    }
  }
  return text;
}

Wiring read_wiring(const Property& attributes, const ModelSource& source) {
  const Property& description = field(attributes, "ANEFModelDescription", Kind::Dictionary);
  const Property& procedure = find_procedure(description, source.function);
  const std::int64_t id = number_field(procedure, "ANEFModelProcedureID");
  const Property& network =
      item_at(field(attributes, "NetworkStatusList", Kind::Array), id, "network");
  std::vector<std::size_t> states;
  for (std::size_t i = 0; i < source.inputs.size(); ++i) {
    if (source.inputs[i].is_state) states.push_back(i);
  }
  return {
      id,
      wire_ports(source.inputs, field(description, "kANEFModelInputSymbolsArrayKey", Kind::Array),
                 field(procedure, "ANEFModelInputSymbolIndexArray", Kind::Array), network,
                 {"LiveInputList", "LiveStateList", "LiveInputParamList"}),
      wire_ports(source.outputs, field(description, "kANEFModelOutputSymbolsArrayKey", Kind::Array),
                 field(procedure, "ANEFModelOutputSymbolIndexArray", Kind::Array), network,
                 {"LiveOutputList"}),
      std::move(states)};
}

}  // namespace aneext::backends::ane
