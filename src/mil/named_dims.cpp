#include "mil/named_dims.hpp"

#include <string_view>
#include <unordered_map>

#include "core/text.hpp"

namespace aneext::mil {

void check_named_dims(const Function& function) {
  struct Use {
    std::int64_t size;
    std::string_view input;
  };
  std::unordered_map<std::string_view, Use> first_uses;
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const Input& input = function.inputs[i];
    if (!input.strict_dims) continue;
    for (std::size_t axis = 0; axis < input.dim_names.size(); ++axis) {
      const std::string& name = input.dim_names[axis];
      const std::int64_t size = function.body.params[i]->type.shape.at(axis);
      if (name.empty() || size == kFreeDim) continue;
      const Use& first = first_uses.try_emplace(name, Use{size, input.name}).first->second;
      if (first.size != size) {
        fail<InputError>("the dimension ", quote(name), " is ", first.size, " in input ",
                         quote(first.input), ", but ", size, " in input ", quote(input.name));
      }
    }
  }
}

}  // namespace aneext::mil
