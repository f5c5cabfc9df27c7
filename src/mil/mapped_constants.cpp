#include "mil/mapped_constants.hpp"

#include "mil/walk.hpp"

namespace aneext::mil {

MappedFiles files_of(const Block& block) {
  MappedFiles files;
  const auto add = [&](const ValuePtr& value) {
    if (value->constant) files.add(value->constant->data);
  };
  for (const Op& op : block.ops) for_each_operand(op, add);
  for (const ValuePtr& result : block.results) add(result);
  return files;
}

MappedFiles files_of(const Function& function) {
  MappedFiles files = files_of(function.body);
  for (const Input& input : function.inputs) {
    if (input.initial) files.add(input.initial->data);
  }
  return files;
}

}  // namespace aneext::mil
