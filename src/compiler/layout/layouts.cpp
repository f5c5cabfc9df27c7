#include <algorithm>
#include <functional>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "compiler/layout/layout_emitter.hpp"
#include "compiler/passes.hpp"

namespace aneext::compiler {
namespace {

bool is_laid_out(const Op& op, const mil::Argument& argument) {
  const Role role = parameter_of(op, argument.name).role;
  return role == Role::Data || role == Role::Condition;
}

// Where the axes of an op that works in any layout lie on the engine.
struct AxisLayout {
  Axes order;           // The axes that are named or longer than 1, outermost first; then the rest.
  Positions positions;  // One for each of the former.

  Shape lengths(const Shape& shape) const {
    Shape result;
    for (std::size_t i = 0; i < positions.size(); ++i)
      result.push_back(shape[static_cast<std::size_t>(order[i])]);
    return result;
  }
  Shape physical(const Shape& shape) const { return placed(lengths(shape), positions); }
  std::int64_t position_of(std::int64_t axis) const {
    return static_cast<std::int64_t>(
        positions[static_cast<std::size_t>(std::ranges::find(order, axis) - order.begin())]);
  }
  // A parameter with `width` values for each axis.
  ValuePtr spread(const Shape& values, std::int64_t neutral, std::size_t width = 1) const {
    Shape result(std::max<std::size_t>(positions.size(), 4) * width, neutral);
    for (std::size_t i = 0; i < positions.size() * width; ++i) {
      result[positions[i / width] * width + i % width] =
          values[static_cast<std::size_t>(order[i / width]) * width + i % width];
    }
    return mil::ints_value(result);
  }
};

// The axes of `view` as they lie in memory; in their own order if one is not in one piece. An axis
// of length 1 stays behind its neighbour.
Axes stored_order(const StridedValue& view) {
  Axes order = first_axes(view.shape.size());
  const auto axes = view.is_contiguous() ? std::nullopt : view.runs_by_axis();
  if (!axes) return order;
  Shape strides;
  for (const Runs& runs : *axes) {
    if (runs.size() > 1) return order;
    strides.push_back(!runs.empty()     ? runs[0].stride
                      : strides.empty() ? count_of(view.base)
                                        : strides.back());
  }
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t axis) {
    return strides[static_cast<std::size_t>(axis)];
  });
  return order;
}

class LayoutAssignment {
 public:
  explicit LayoutAssignment(PassContext& context)
      : context_(context), emitter_(context.target.extent) {}

  void run(mil::Block& block) {
    for (const Op& op : block.ops) {
      emitter_.set_origin(op.origin);
      views_.emplace(op.results[0].get(), result_of(op));
    }
    const UseDef ir(block);
    for (ValuePtr& result : block.results) {
      emitter_.set_origin(ir.producer(result)->origin);
      result = emitter_.realize(view_of(result), shape_of(result));
    }
    block.ops = emitter_.take();
    mil::remove_dead_ops(block);
  }

 private:
  StridedValue view_of(const ValuePtr& value) const {
    const auto found = views_.find(value.get());
    return found == views_.end() ? StridedValue(value) : found->second;
  }

  StridedValue result_of(const Op& op) {
    if (has_trait(op, Trait::Reshapes))
      return view_of(op.input("x")).reshaped(shape_of(op.results[0]));
    if (op.kind == "transpose")
      return emitter_.permuted(view_of(op.input("x")), op.integers("perm"));
    if (op.kind == "matmul") return multiply(op);
    if (!op.is_constexpr() && !has_trait(op, Trait::Spatial)) return apply_in_layout(op);
    // Lowering has put the operands at rank 4.
    std::vector<mil::Argument> args = op.args;
    for (mil::Argument& argument : args) {
      for (ValuePtr& value : argument.values)
        value = emitter_.realize(view_of(value), shape_of(value));
    }
    return StridedValue(emitter_.emit(op.kind, std::move(args)));
  }

  // An operand that lies transposed is read through the op's own flag.
  ValuePtr matrix_operand(const ValuePtr& value, bool& is_transposed) {
    StridedValue view = view_of(value).reshaped(with_rank(shape_of(value), 4));
    const auto flipped = view.is_contiguous() ? std::nullopt : view.transposed({0, 1, 3, 2});
    if (flipped && flipped->runs.size() < view.runs.size()) {
      view = *flipped;
      is_transposed = !is_transposed;
    }
    return emitter_.realize(view, view.shape);
  }

  StridedValue multiply(const Op& op) {
    bool transpose_x = op.flag("transpose_x");
    bool transpose_y = op.flag("transpose_y");
    const ValuePtr x = matrix_operand(op.input("x"), transpose_x);
    const ValuePtr y = matrix_operand(op.input("y"), transpose_y);
    const Shape& shape = shape_of(op.results[0]);
    if (!transpose_y || op.flag("transpose_y")) {
      return StridedValue(emitter_.matmul(x, y, transpose_x, transpose_y)).reshaped(shape);
    }
    // The columns of y came from channels, as attention's values do, and will go back to them.
    const StridedValue product(emitter_.matmul(y, x, false, !transpose_x));
    return emitter_.permuted(product, {0, 1, 3, 2}).reshaped(shape);
  }

  AxisLayout choose_layout(const Op& op, const std::vector<StridedValue>& operands) const {
    const Shape& result = shape_of(op.results[0]);
    std::vector<Shape> shapes = {result};
    const StridedValue* lead = nullptr;
    const auto merit = [](const StridedValue& view) {
      return std::tuple(!view.base->constant, element_count(view.shape), !view.is_contiguous());
    };
    for (const StridedValue& view : operands) {
      shapes.push_back(view.shape);
      if (lead == nullptr || merit(view) > merit(*lead)) lead = &view;
    }
    const Axes named = op.has("axes")   ? axes_of(op)
                       : op.has("axis") ? Axes{concat_or_softmax_axis(op)}
                                        : Axes{};
    const auto length = [&](std::int64_t axis) {
      std::int64_t longest = 1;
      for (const Shape& shape : shapes)
        longest = std::max(longest, shape[static_cast<std::size_t>(axis)]);
      return longest;
    };
    const bool is_broadcast = op.has("y") || op.has("cond");
    AxisLayout layout{
        is_broadcast && lead->shape != result ? first_axes(result.size()) : stored_order(*lead),
        {}};
    const auto units =
        std::stable_partition(layout.order.begin(), layout.order.end(), [&](std::int64_t axis) {
          return length(axis) > 1 || std::ranges::find(named, axis) != named.end();
        });
    const auto count = static_cast<std::size_t>(units - layout.order.begin());

    const auto all_fit = [&](const Positions& positions) {
      layout.positions = positions;
      return std::ranges::all_of(
          shapes, [&](const Shape& shape) { return emitter_.holds(layout.physical(shape)); });
    };
    const auto keeps_lead = [&](const Positions& positions) {
      return all_fit(positions) && layout.physical(lead->shape) == shape_of(lead->base);
    };
    if (find_positions(count, keeps_lead) || find_positions(count, all_fit) || count == 0)
      return layout;
    // Only the channels hold the longest axis.
    const auto longest = std::ranges::max_element(layout.order.begin(), units, {}, length);
    std::rotate(layout.order.begin(), longest, longest + 1);
    if (count >= 4) std::swap(layout.order[0], layout.order[1]);
    find_positions(count, all_fit);
    return layout;
  }

  bool starts_inside_rows(const Op& op, const AxisLayout& layout) const {
    return !context_.target.slices_rows && op.has("begin") &&
           layout.spread(op.integers("begin"), 0)->constant->integers().back() > 0;
  }

  // The length of the rows that the op would write. 0 if the layout will not do.
  std::int64_t row_length(const Op& op, const AxisLayout& layout) const {
    const Shape result = layout.physical(shape_of(op.results[0]));
    const auto fits = [&](const ValuePtr& x) {
      return emitter_.holds(layout.physical(shape_of(x)));
    };
    const bool will_do = !starts_inside_rows(op, layout) && emitter_.holds(result) &&
                         std::ranges::all_of(operands_in_role(op, Role::Data), fits);
    return will_do ? result.back() : 0;
  }

  // Short rows are mostly padding (R54), and some chips cannot start a slice inside one (R41).
  // Either is worth a transpose that puts another axis last.
  AxisLayout with_long_rows(const Op& op, AxisLayout layout) {
    constexpr std::int64_t kShortRow = 4;
    const std::size_t count = layout.positions.size();
    const std::int64_t length = row_length(op, layout);
    // A thin slice writes less, with all its padding, than a transpose of the whole.
    const bool is_thin =
        op.has("x") && kLongRow * count_of(op.results[0]) < length * count_of(op.input("x"));
    if (length > kShortRow || is_thin) return layout;
    std::optional<AxisLayout> best;
    std::int64_t longest = kLongRow - 1;
    for (std::ptrdiff_t i = 0; i + 1 < static_cast<std::ptrdiff_t>(count); ++i) {
      AxisLayout other{layout.order, consecutive_positions(count)};
      const auto axis = other.order.begin() + i;
      std::rotate(axis, axis + 1, other.order.begin() + static_cast<std::ptrdiff_t>(count));
      if (const std::int64_t row = row_length(op, other); row > longest) {
        longest = row;
        best = std::move(other);
      }
    }
    if (best && starts_inside_rows(op, layout))
      context_.note(op, Rule::RowSlices, kSliceTransposed);
    return best.value_or(std::move(layout));
  }

  static std::int64_t concat_or_softmax_axis(const Op& op) {
    return static_cast<std::int64_t>(normalize_axis(op.integer("axis"), rank_of(op.results[0])));
  }

  static void respell_axes(Op& op, const Op& source, const AxisLayout& layout) {
    if (op.has("axis"))
      op.set({"axis", mil::int_value(layout.position_of(concat_or_softmax_axis(source)))});
    if (op.has("axes")) {
      Axes axes = axes_of(source);
      for (std::int64_t& axis : axes) axis = layout.position_of(axis);
      std::ranges::sort(axes);
      op.set({"axes", mil::ints_value(axes)});
    }
    if (op.has("begin")) op.set({"begin", layout.spread(source.integers("begin"), 0)});
    if (op.has("size")) op.set({"size", layout.spread(source.integers("size"), 1)});
    if (op.has("reps")) op.set({"reps", layout.spread(source.integers("reps"), 1)});
    if (op.has("pad")) op.set({"pad", layout.spread(source.integers("pad"), 0, 2)});
  }

  StridedValue apply_in_layout(const Op& source) {
    const Shape& shape = shape_of(source.results[0]);
    std::vector<StridedValue> operands;
    for (const mil::Argument& argument : source.args) {
      if (!is_laid_out(source, argument)) continue;
      for (const ValuePtr& value : argument.values) {
        operands.push_back(view_of(value).reshaped(with_rank(shape_of(value), shape.size())));
      }
    }
    AxisLayout layout = choose_layout(source, operands);
    if (source.kind == "slice_by_size" || source.kind == "concat")
      layout = with_long_rows(source, std::move(layout));
    Op op{source.kind, source.args};
    auto operand = operands.begin();
    for (mil::Argument& argument : op.args) {
      if (!is_laid_out(source, argument)) continue;
      for (ValuePtr& value : argument.values) {
        const StridedValue& view = *operand++;
        const bool is_scalar =
            value->constant && count_of(value) == 1 && argument.name != "values" &&
            std::ranges::any_of(operands,
                                [](const StridedValue& other) { return !other.base->constant; });
        value = is_scalar ? emitter_.reshape(value, {})
                          : emitter_.realize(emitter_.permuted(view, layout.order),
                                             layout.physical(view.shape));
      }
    }
    respell_axes(op, source, layout);

    Shape ordered;
    Axes inverse(shape.size());
    for (std::size_t i = 0; i < shape.size(); ++i) {
      ordered.push_back(shape[static_cast<std::size_t>(layout.order[i])]);
      inverse[static_cast<std::size_t>(layout.order[i])] = static_cast<std::int64_t>(i);
    }
    return emitter_.permuted(
        StridedValue(emitter_.emit(op.kind, std::move(op.args))).reshaped(ordered), inverse);
  }

  PassContext& context_;
  LayoutEmitter emitter_;
  std::unordered_map<const mil::Value*, StridedValue> views_;
};

}  // namespace

void assign_layouts(mil::Block& block, PassContext& context) {
  LayoutAssignment(context).run(block);
}

}  // namespace aneext::compiler
