#include "transforms/unbroadcast.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/dtype.hpp"
#include "mil/op_table.hpp"
#include "mil/rearrange.hpp"

namespace aneext::transforms {
namespace {

constexpr int kMaxDepth = 32;

bool broadcasts_to(const Shape& shape, const Shape& whole) {
  return std::ranges::equal(shape, whole, [](auto a, auto b) { return a == 1 || a == b; });
}

class Unbroadcaster {
 public:
  explicit Unbroadcaster(Rewriter& rewriter) : rewriter_(rewriter) {}

  ValuePtr visit(const ValuePtr& value, int depth) {
    if (count_of(value) <= 1 || is_float(value->type.dtype) || depth > kMaxDepth) return value;
    if (const auto known = found_.find(value); known != found_.end()) return known->second;
    const Op* op = rewriter_.producer(value);
    const ValuePtr small = value->constant ? mil::make_value(unbroadcast(value->constant))
                           : op != nullptr ? through(*op, depth + 1)
                                           : nullptr;
    return found_[value] = small && count_of(small) < count_of(value) ? small : value;
  }

 private:
  ValuePtr through(const Op& op, int depth) {
    if (op.kind == "tile") return through_tile(op, visit(op.input("x"), depth));
    if (op.kind == "transpose")
      return rewriter_.emit(op.kind,
                            {{"x", visit(op.input("x"), depth)}, {"perm", op.input("perm")}});
    if (has_trait(op, mil::Trait::Reshapes)) return through_view(op, visit(op.input("x"), depth));
    if (!has_trait(op, mil::Trait::Elementwise)) return nullptr;
    std::vector<mil::Argument> args = op.args;
    for (mil::Argument& argument : args) {
      const mil::Role role = parameter_of(op, argument.name).role;
      if (role == mil::Role::Data || role == mil::Role::Condition)
        argument.values[0] = visit(argument.values[0], depth);
    }
    return rewriter_.emit(op.kind, std::move(args));
  }

  ValuePtr through_tile(const Op& op, const ValuePtr& x) {
    const Shape& whole = shape_of(op.results[0]);
    const Shape shape = with_rank(shape_of(x), whole.size());
    return broadcasts_to(shape, whole) ? rewriter_.reshape(x, shape) : nullptr;
  }

  // Only one that adds or drops axes of length 1.
  ValuePtr through_view(const Op& op, const ValuePtr& x) {
    const Shape& from = op.shape("x");
    Shape shape = shape_of(op.results[0]);
    std::size_t axis = 0;
    for (std::int64_t& size : shape) {
      if (size == 1) continue;
      while (axis < from.size() && from[axis] == 1) ++axis;
      if (axis == from.size() || from[axis] != size) return nullptr;
      size = shape_of(x)[axis++];
    }
    return rewriter_.reshape(x, shape);
  }

  Rewriter& rewriter_;
  std::unordered_map<ValuePtr, ValuePtr> found_;
};

}  // namespace

ValuePtr unbroadcast(Rewriter& rewriter, const ValuePtr& value) {
  return Unbroadcaster(rewriter).visit(value, 0);
}

mil::ConstantPtr unbroadcast(const mil::ConstantPtr& constant) {
  if (!constant->has_data()) return constant;
  const Shape numbers = constant->integers();
  const Shape strides = dense_strides(constant->type.shape);
  Shape shape = constant->type.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto stride = static_cast<std::size_t>(strides[axis]);
    const auto size = static_cast<std::size_t>(shape[axis]);
    bool repeats = true;
    for (std::size_t i = 0; repeats && i < numbers.size(); ++i)
      repeats = i / stride % size == 0 || numbers[i] == numbers[i - stride];
    if (repeats) shape[axis] = 1;
  }
  if (shape == constant->type.shape) return constant;
  return mil::sliced(constant, Shape(shape.size()), shape);
}

ValuePtr before_broadcast(const UseDef& ir, const ValuePtr& value) {
  const Op* tile = ir.producer(value, "tile");
  return tile != nullptr && broadcasts_to(tile->shape("x"), shape_of(value)) ? tile->input("x")
                                                                             : value;
}

}  // namespace aneext::transforms
