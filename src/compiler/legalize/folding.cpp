#include <algorithm>
#include <optional>

#include "compiler/passes.hpp"

namespace aneext::compiler {
namespace {

/// One axis of a tensor as two, of which the second has the length `inner`.
struct Fold {
  std::size_t axis;
  std::int64_t inner;

  Shape apply(Shape shape, std::size_t at) const {
    const std::int64_t part = std::min(inner, shape[at]);
    shape[at] /= part;
    return with_axis(shape, at + 1, part);
  }

  Axes apply(const Axes& axes) const {
    const auto own = static_cast<std::int64_t>(axis);
    Axes folded;
    for (const std::int64_t each : axes) {
      if (each <= own) folded.push_back(each);
      if (each >= own) folded.push_back(each + 1);
    }
    return folded;
  }
};

std::optional<Fold> choose_fold(const Shape& shape, const Shape& source, std::int64_t extent) {
  if (std::ranges::count_if(shape, is_too_long) != 1 || shape.size() >= kEngineRank)
    return std::nullopt;
  const auto axis =
      static_cast<std::size_t>(std::ranges::find_if(shape, is_too_long) - shape.begin());
  const auto suits = [&](std::int64_t inner) {
    return shape[axis] % inner == 0 && shape[axis] / inner <= extent;
  };
  // The rows that it was flattened from need no rearranging.
  if (axis + 1 == shape.size() && source.back() > 1 && suits(source.back()))
    return Fold{axis, source.back()};
  for (std::int64_t inner = extent; inner > 1; --inner) {
    if (suits(inner)) return Fold{axis, inner};
  }
  return std::nullopt;
}

class Folder {
 public:
  explicit Folder(PassContext& context) : context_(context) {}

  ValuePtr visit(Rewriter& rewriter, const Op& op) {
    if (op.results.size() != 1 || !op.blocks.empty()) return nullptr;
    bool reads_weights_only = !has_trait(op, Trait::Random);
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      reads_weights_only = reads_weights_only && is_weight(value);
    });
    if (reads_weights_only) {
      weights_.insert(op.results[0].get());
      return nullptr;
    }
    if (has_trait(op, Trait::Reshapes) && has_long_axis(op.input("x"))) {
      const ValuePtr source = short_source(rewriter, op.input("x"));
      return source ? rewriter.reshape(source, shape_of(op.results[0])) : nullptr;
    }
    const bool is_norm = op.kind == "layer_norm" || op.kind == "instance_norm";
    const bool reduces = has_trait(op, Trait::Reduces) && op.has("axes");
    if (!is_norm && !reduces && !has_trait(op, Trait::Elementwise)) return nullptr;
    const Shape& whole = is_norm || reduces ? op.shape("x") : shape_of(op.results[0]);
    const std::optional<Fold> fold = find_fold(rewriter, op, whole);
    if (!fold || (op.kind == "instance_norm" && fold->axis < 2)) return nullptr;

    context_.note(op, Rule::Extent,
                  cat("its axis of ", whole[fold->axis], " is held in rows of ", fold->inner));
    Op folded{op.kind, op.args};
    for (mil::Argument& argument : folded.args) {
      ValuePtr& value = argument.values[0];
      Shape shape = shape_of(value);
      const auto own = std::ranges::find_if(shape, is_too_long);
      if (own != shape.end()) {
        shape = fold->apply(shape, static_cast<std::size_t>(own - shape.begin()));
      } else if (!is_norm && !reduces && shape.size() + fold->axis >= whole.size() &&
                 count_of(value) > 1) {
        shape = fold->apply(shape, shape.size() + fold->axis - whole.size());
      } else {
        continue;
      }
      const ValuePtr source = short_source(rewriter, value);
      value = rewriter.reshape(source ? source : value, shape);
    }
    if (op.has("axes")) folded.set({"axes", mil::ints_value(fold->apply(axes_of(op)))});
    return rewriter.reshape(rewriter.emit(folded.kind, folded.args), shape_of(op.results[0]));
  }

 private:
  bool is_weight(const ValuePtr& value) const {
    return value->constant || weights_.contains(value.get());
  }

  // The tensor with no long axis that `value` is a view of, or null.
  static ValuePtr short_source(const UseDef& ir, ValuePtr value) {
    while (has_long_axis(value)) {
      const Op* view = ir.producer(value);
      if (view == nullptr || !has_trait(*view, Trait::Reshapes)) return nullptr;
      value = view->input("x");
    }
    return value;
  }

  // Any other long operand comes from the CPU, which may then as well do this op.
  std::optional<Fold> find_fold(const UseDef& ir, const Op& op, const Shape& whole) const {
    ValuePtr source;
    for (const mil::Argument& argument : op.args) {
      const ValuePtr& value = argument.values[0];
      if (!has_long_axis(value) || is_weight(value)) continue;
      source = short_source(ir, value);
      if (!source) return std::nullopt;
    }
    if (!source || count_of(source) == 0) return std::nullopt;
    return choose_fold(whole, shape_of(source), context_.target.extent);
  }

  PassContext& context_;
  ValueSet weights_;
};

}  // namespace

void fold_long_axes(mil::Block& block, PassContext& context) {
  const auto flattens = [](const Op& op) {
    return has_trait(op, Trait::Reshapes) && has_long_axis(op.results[0]);
  };
  if (std::ranges::none_of(block.ops, flattens)) return;
  Folder folder(context);
  Rewriter::run(block,
                [&](Rewriter& rewriter, const Op& op) { return folder.visit(rewriter, op); });
}

}  // namespace aneext::compiler
