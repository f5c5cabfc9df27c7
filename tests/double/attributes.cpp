// A loaded program's `modelAttributes`.

#include <algorithm>
#include <utility>

#include "knobs.hpp"
#include "program.hpp"

namespace aneext_double {
namespace {

using aneext::DType;
using aneext::backends::ane::Property;

enum Side : std::uint8_t { kInputs = 1, kOutputs = 2 };

Property number(std::int64_t value) { return {.kind = Property::Kind::Number, .number = value}; }
Property text(std::string value) {
  return {.kind = Property::Kind::Text, .text = std::move(value)};
}
Property array() { return {.kind = Property::Kind::Array}; }

void put(Property& dictionary, const std::string& key, Property value) {
  dictionary.kind = Property::Kind::Dictionary;
  const auto found = std::find(dictionary.keys.begin(), dictionary.keys.end(), key);
  if (found != dictionary.keys.end()) {
    dictionary.items[static_cast<std::size_t>(found - dictionary.keys.begin())] = std::move(value);
  } else {
    dictionary.keys.push_back(key);
    dictionary.items.push_back(std::move(value));
  }
}

const char* type_name(DType dtype) {
  if (dtype == DType::Float16) return "Float16";
  if (dtype == DType::Float32) return "Float32";
  return dtype == DType::Int8 ? "Int8" : "UInt8";
}

Property describe_tensor(const Port& port, Side side) {
  const std::int64_t wrong = knobs().wrong_strides.whole();
  const Geometry shown(port.type,
                       port.geometry.row_padding + (wrong == 1 || wrong == side + 1 ? 64 : 0));
  Property tensor;
  put(tensor, "Name", text(port.symbol));
  put(tensor, "Symbol", text(port.symbol));
  put(tensor, "Type", text(type_name(port.type.dtype)));
  put(tensor, "Batches", number(shown.batches));
  put(tensor, "Depth", number(shown.depth));
  put(tensor, "Channels", number(shown.channels));
  put(tensor, "Height", number(shown.height));
  put(tensor, "Width", number(shown.width));
  put(tensor, "Interleave", number(1));
  put(tensor, "BatchStride", number(shown.batch_stride));
  put(tensor, "DepthStride", number(shown.depth_stride));
  put(tensor, "PlaneStride", number(shown.plane_stride));
  put(tensor, "RowStride", number(shown.row_stride));

  const std::int64_t bad = knobs().bad_attributes.whole();
  if (bad == 1) put(tensor, "PlaneStride", number(std::int64_t{1} << 62));
  if (bad == 2) put(tensor, "RowStride", number(2));
  if (bad == 2) put(tensor, "PlaneStride", number(2));
  if (bad == 3) put(tensor, "RowStride", text("64"));
  if (bad == 4) put(tensor, "Interleave", number(8));
  if (bad == 5) put(tensor, "Batches", number(shown.batches + 1));
  return tensor;
}

Property describe_tensors(const std::vector<Port>& ports, Side side, bool states) {
  // In reverse, because nothing says that this order is the declared one, or that of the symbols.
  Property list = array();
  for (auto port = ports.rbegin(); port != ports.rend(); ++port) {
    if (port->type.is_state() == states) list.items.push_back(describe_tensor(*port, side));
  }
  return list;
}

Property describe_symbols(const std::vector<std::string>& symbols, Side side) {
  Property list = array();
  for (const std::string& symbol : symbols) list.items.push_back(text(symbol));
  if (knobs().swap_ports.whole() == side && symbols.size() > 1) {
    std::swap(list.items[0], list.items[1]);
  }
  return list;
}

Property describe_indices(const std::vector<Port>& ports) {
  Property list = array();
  for (const Port& port : ports) list.items.push_back(number(port.index));
  std::sort(list.items.begin(), list.items.end(),
            [](const Property& a, const Property& b) { return a.number < b.number; });
  return list;
}

}  // namespace

Property Program::describe() const {
  Property attributes{.kind = Property::Kind::Dictionary};
  if (knobs().bad_attributes.whole() == 6) return attributes;

  Property ids;
  Property entries = array();
  Property networks = array();
  for (const auto& procedure : procedures) {
    const Property id = number(static_cast<std::int64_t>(entries.items.size()));
    put(ids, procedure->name(), id);
    Property& entry = entries.items.emplace_back();
    put(entry, "ANEFModelProcedureID", id);
    put(entry, "ANEFModelInputSymbolIndexArray", describe_indices(procedure->inputs()));
    put(entry, "ANEFModelOutputSymbolIndexArray", describe_indices(procedure->outputs()));
    Property& network = networks.items.emplace_back();
    put(network, "Name", text(procedure->name()));
    put(network, "LiveInputList", describe_tensors(procedure->inputs(), kInputs, false));
    put(network, "LiveOutputList", describe_tensors(procedure->outputs(), kOutputs, false));
    const Property states = describe_tensors(procedure->inputs(), kInputs, true);
    if (!states.items.empty()) put(network, "LiveStateList", states);
  }
  Property description;
  put(description, "kANEFModelInputSymbolsArrayKey", describe_symbols(input_symbols, kInputs));
  put(description, "kANEFModelOutputSymbolsArrayKey", describe_symbols(output_symbols, kOutputs));
  put(description, "kANEFModelProcedureNameToIDMapKey", ids);
  put(description, "ANEFModelProcedures", entries);
  put(attributes, "ANEFModelDescription", description);
  put(attributes, "NetworkStatusList", networks);
  return attributes;
}

}  // namespace aneext_double
