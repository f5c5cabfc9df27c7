#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "transforms/specialize.hpp"

namespace aneext::transforms {
namespace {

using NamedShapes = std::map<std::string, Shape>;
using DictEntries = std::vector<std::pair<std::string, const mil::Constant*>>;

DictEntries entries_of(const mil::Constant& dict) {
  DictEntries entries;
  if (dict.type.kind != mil::Type::Kind::Dict) return entries;
  for (std::size_t i = 0; i + 1 < dict.items.size(); i += 2) {
    const std::vector<std::string>& key = dict.items[i]->strings;
    if (key.size() == 1) entries.emplace_back(key[0], dict.items[i + 1].get());
  }
  return entries;
}

DictEntries flexible_section(const mil::Function& function, std::string_view tag) {
  for (const mil::Attribute& attribute : function.attributes) {
    if (attribute.name != "FlexibleShapeInformation") continue;
    for (const mil::ConstantPtr& pair : attribute.value->items) {
      if (pair->items.size() != 2 || pair->items[0]->strings.size() != 1) continue;
      if (pair->items[0]->strings[0] == tag) return entries_of(*pair->items[1]);
    }
  }
  return {};
}

Shape dimensions_in(const mil::Constant& value) {
  if (!value.type.is_tensor() || !is_integer(value.type.dtype) || !value.has_data()) {
    fail("FlexibleShapeInformation has ", mil::to_string(value.type), " in place of a shape");
  }
  return value.integers();
}

NamedShapes shapes_in(const DictEntries& entries) {
  NamedShapes shapes;
  for (const auto& [name, value] : entries) shapes[name] = dimensions_in(*value);
  return shapes;
}

void check_ranges(const std::string& name, const Shape& shape, const mil::Constant& ranges) {
  for (std::size_t axis = 0; axis < std::min(shape.size(), ranges.items.size()); ++axis) {
    const Shape range = dimensions_in(*ranges.items[axis]);
    if (shape[axis] == kFreeDim || range.size() != 2) continue;
    if (shape[axis] < range[0] || (range[1] >= 0 && shape[axis] > range[1])) {
      fail<InputError>(
          "input ", quote(name), " has the shape ", shape, ", but axis ", axis, " must be ",
          range[1] < 0 ? cat("at least ", range[0]) : cat("from ", range[0], " to ", range[1]));
    }
  }
}

std::string describe_shapes(const NamedShapes& shapes) {
  std::vector<std::string> parts;
  for (const auto& [name, shape] : shapes) parts.push_back(cat(quote(name), " ", shape));
  return join(parts, " with ");
}

void check_enumerated(const NamedShapes& given, const DictEntries& choices) {
  std::vector<std::string> admitted;
  NamedShapes named;
  for (const auto& choice : choices) {
    const NamedShapes shapes = shapes_in(entries_of(*choice.second));
    bool matches = true;
    for (const auto& [name, shape] : shapes) {
      const auto found = given.find(name);
      if (found == given.end()) continue;
      named.insert(*found);
      matches = matches && shapes_compatible(found->second, shape);
    }
    if (matches) return;
    admitted.push_back(describe_shapes(shapes));
  }
  if (admitted.empty()) return;
  std::sort(admitted.begin(), admitted.end());
  fail<InputError>("the model does not take ", describe_shapes(named),
                   "; its shapes are: ", join(admitted, "; "));
}

}  // namespace

std::map<std::string, Shape> default_shapes(const mil::Function& function) {
  return shapes_in(flexible_section(function, "DefaultShapes"));
}

void check_flexible_shapes(const mil::Function& function) {
  NamedShapes given;
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    given[function.inputs[i].name] = function.body.params[i]->type.shape;
  }
  for (const auto& [name, ranges] : flexible_section(function, "RangeDims")) {
    if (given.contains(name)) check_ranges(name, given[name], *ranges);
  }
  check_enumerated(given, flexible_section(function, "EnumeratedShapes"));
}

}  // namespace aneext::transforms
