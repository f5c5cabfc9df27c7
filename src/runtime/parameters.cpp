#include "runtime/parameters.hpp"

#include <algorithm>

#include "runtime/names.hpp"

namespace aneext::runtime {

Parameters::Parameters(const mil::Function& function) {
  for (const mil::Input& input : function.inputs) {
    if (!input.initial) continue;
    const mil::Type& type = input.initial->type;
    const backends::View view = allocate_view(backends::Layout::dense(type.dtype, type.shape));
    if (input.initial->data.size() != view.layout.size) {
      fail("the parameter ", quote(input.name), " has no value of ", type.dtype, " ", type.shape);
    }
    std::copy_n(input.initial->data.data(), view.layout.size, view.buffer->data());
    input.initial->data.require_unchanged();
    specs_.push_back({input.name, type.shape, type.dtype});
    values_.emplace(input.name, view);
  }
}

ParameterValues Parameters::stage(const NamedArrays& arrays) const {
  ParameterValues staged;
  for (const auto& [name, array] : arrays) {
    const TensorSpec& spec = specs_[require_name(specs_, name, "parameter")];
    if (!std::ranges::equal(array.shape, spec.shape)) {
      fail<InputError>("parameter ", quote(name), ": expected the shape ", spec.shape, ", got ",
                       array.shape);
    }
    staged.emplace(name, dense_copy(array, spec.dtype, "parameter", name));
  }
  return staged;
}

void Parameters::exchange(const ParameterValues& staged) {
  for (const auto& [name, view] : staged) {
    std::byte* data = view.buffer->data();
    std::swap_ranges(data, data + view.layout.size, values_.at(name).buffer->data());
  }
}

void Parameters::store_in(mil::Function& function) const {
  for (mil::Input& input : function.inputs) {
    if (!input.initial) continue;
    const backends::View& view = values_.at(input.name);
    const std::byte* data = view.buffer->data();
    input.initial =
        mil::make_constant(view.layout.dtype, view.layout.shape,
                           Bytes::adopt(std::vector<std::byte>(data, data + view.layout.size)));
  }
}

}  // namespace aneext::runtime
