#include "transforms/raising_branch.hpp"

#include <algorithm>

#include "core/dtype.hpp"
#include "core/text.hpp"
#include "mil/builder.hpp"
#include "mil/walk.hpp"

namespace aneext::transforms {

bool can_be_ruled_out(const mil::Block& branch) {
  return std::ranges::none_of(branch.ops, mil::writes_state) &&
         std::ranges::all_of(branch.results,
                             [](const mil::ValuePtr& result) { return result->type.is_tensor(); });
}

mil::Block raising_branch(const mil::Op& cond, const mil::Block& other, const std::string& cause) {
  mil::Builder builder;
  builder.set_origin(
      {cond.origin.file, cond.origin.line, cat("the branch that was taken cannot run: ", cause)});
  const auto cast = [&](const mil::ValuePtr& x, DType dtype) {
    return builder.add("cast",
                       {{"x", x}, {"dtype", mil::text_value(std::string(mil_name(dtype)))}});
  };
  // MIL has no op that raises, but an index out of range does. A constant one would raise at load.
  const mil::ValuePtr past =
      builder.add("add", {{"x", cast(cond.input("pred"), DType::Int32)}, {"y", mil::int_value(1)}});
  const mil::ValuePtr never = builder.add(
      "reduce_sum",
      {{"x",
        builder.add("gather",
                    {{"x", mil::ints_value({0})},
                     {"indices",
                      builder.add("reshape", {{"x", past}, {"shape", mil::ints_value({1})}})}})}});
  mil::Block branch;
  for (const mil::ValuePtr& like : other.results) {
    Shape shape = like->type.shape;
    std::ranges::replace(shape, kFreeDim, 1);
    mil::ValuePtr filled = never;
    if (!shape.empty()) {
      const mil::ValuePtr one = builder.add(
          "reshape", {{"x", never}, {"shape", mil::ints_value(Shape(shape.size(), 1))}});
      filled = builder.add("tile", {{"x", one}, {"reps", mil::ints_value(shape)}});
    }
    branch.results.push_back(cast(filled, like->type.dtype));
  }
  branch.ops = builder.take();
  return branch;
}

}  // namespace aneext::transforms
