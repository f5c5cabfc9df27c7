#include <algorithm>
#include <array>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "compiler/rewrite/kinds.hpp"
#include "compiler/segment/arranger.hpp"
#include "compiler/segment/passes.hpp"

namespace aneext::compiler {
namespace {

// Ops that give their axes meanings. Lowering has put their operands at rank 4.
bool has_fixed_layout(const Op& op) {
  const std::string& kind = op.kind;
  return op.is_constexpr() || kind.starts_with("conv") || kind.ends_with("_pool") ||
         kind.starts_with("pixel_") || kind.starts_with("resize_") ||
         kind.starts_with("upsample_") || kind == "l2_norm";
}

bool is_laid_out(const mil::Argument& argument) {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"x", "y", "cond", "a", "b", "values", "input"});
  return std::find(kNames.begin(), kNames.end(), argument.name) != kNames.end();
}

// Where the axes of an op that works in any layout lie on the engine.
struct Frame {
  Axes order;   // The op's axes that matter, outermost first, and then those of length 1.
  Slots slots;  // For each of those that matter.

  Shape lengths(const Shape& shape) const {
    Shape result;
    for (std::size_t i = 0; i < slots.size(); ++i)
      result.push_back(shape[static_cast<std::size_t>(order[i])]);
    return result;
  }
  Shape physical(const Shape& shape) const { return placed(lengths(shape), slots); }
  std::int64_t slot_of(std::int64_t axis) const {
    return static_cast<std::int64_t>(slots[static_cast<std::size_t>(
        std::find(order.begin(), order.end(), axis) - order.begin())]);
  }
  // A parameter with `width` values for each axis.
  ValuePtr spread(const Shape& values, std::int64_t neutral, std::size_t width = 1) const {
    Shape result(std::max<std::size_t>(slots.size(), 4) * width, neutral);
    for (std::size_t i = 0; i < slots.size() * width; ++i) {
      result[slots[i / width] * width + i % width] =
          values[static_cast<std::size_t>(order[i / width]) * width + i % width];
    }
    return mil::ints_value(result);
  }
};

// The axes of `view` as they lie in memory; in their own order if one is not in one piece. An axis
// of length 1 stays behind its neighbour.
Axes stored_order(const View& view) {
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
  std::stable_sort(order.begin(), order.end(), [&](std::int64_t a, std::int64_t b) {
    return strides[static_cast<std::size_t>(a)] > strides[static_cast<std::size_t>(b)];
  });
  return order;
}

class LayoutChooser {
 public:
  LayoutChooser(Code& code, const Target& target) : arranger_(code, target.extent) {}

  void visit(const Node& node) {
    const Op& op = node.op;
    arranger_.work_for(node);
    views_.emplace(op.results[0].get(), result_of(op));
    producers_.emplace(op.results[0].get(), &node);
  }

  ValuePtr finish(const ValuePtr& result) {
    arranger_.work_for(*producers_.at(result.get()));
    return arranger_.realize(view_of(result), shape_of(result));
  }

 private:
  View view_of(const ValuePtr& value) const {
    const auto found = views_.find(value.get());
    return found == views_.end() ? View(value) : found->second;
  }

  View result_of(const Op& op) {
    if (is_reshape(op)) return view_of(op.input("x")).reshaped(shape_of(op.results[0]));
    if (op.kind == "transpose")
      return arranger_.permuted(view_of(op.input("x")), op.integers("perm"));
    if (op.kind == "matmul") return multiply(op);
    if (!has_fixed_layout(op)) return apply_in_frame(op);
    std::vector<mil::Argument> args = op.args;
    for (mil::Argument& argument : args) {
      for (ValuePtr& value : argument.values)
        value = arranger_.realize(view_of(value), shape_of(value));
    }
    return View(arranger_.emit(op.kind, std::move(args)));
  }

  // An operand that lies transposed is read through the op's own flag.
  ValuePtr matrix_operand(const ValuePtr& value, bool& is_transposed) {
    View view = view_of(value).reshaped(with_rank(shape_of(value), 4));
    const auto flipped = view.is_contiguous() ? std::nullopt : view.transposed({0, 1, 3, 2});
    if (flipped && flipped->runs.size() < view.runs.size()) {
      view = *flipped;
      is_transposed = !is_transposed;
    }
    return arranger_.realize(view, view.shape);
  }

  View multiply(const Op& op) {
    bool transpose_x = op.flag("transpose_x");
    bool transpose_y = op.flag("transpose_y");
    const ValuePtr x = matrix_operand(op.input("x"), transpose_x);
    const ValuePtr y = matrix_operand(op.input("y"), transpose_y);
    const Shape& shape = shape_of(op.results[0]);
    if (!transpose_y || op.flag("transpose_y")) {
      return View(arranger_.matmul(x, y, transpose_x, transpose_y)).reshaped(shape);
    }
    // The columns of y came from channels, as attention's values do, and will go back to them.
    const View product(arranger_.matmul(y, x, false, !transpose_x));
    return arranger_.permuted(product, {0, 1, 3, 2}).reshaped(shape);
  }

  Frame choose_frame(const Op& op, const std::vector<View>& operands) const {
    const Shape& result = shape_of(op.results[0]);
    std::vector<Shape> shapes = {result};
    const View* lead = nullptr;
    const auto merit = [](const View& view) {
      return std::tuple(!view.base->constant, element_count(view.shape), !view.is_contiguous());
    };
    for (const View& view : operands) {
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
    Frame frame{
        is_broadcast && lead->shape != result ? first_axes(result.size()) : stored_order(*lead),
        {}};
    const auto units =
        std::stable_partition(frame.order.begin(), frame.order.end(), [&](std::int64_t axis) {
          return length(axis) > 1 || std::find(named.begin(), named.end(), axis) != named.end();
        });
    const auto count = static_cast<std::size_t>(units - frame.order.begin());

    const auto all_fit = [&](const Slots& slots) {
      frame.slots = slots;
      return std::all_of(shapes.begin(), shapes.end(), [&](const Shape& shape) {
        return arranger_.holds(frame.physical(shape));
      });
    };
    const auto keeps_lead = [&](const Slots& slots) {
      return all_fit(slots) && frame.physical(lead->shape) == shape_of(lead->base);
    };
    if (find_slots(count, keeps_lead) || find_slots(count, all_fit) || count == 0) return frame;
    // Only the channels hold the longest axis.
    const auto longest =
        std::max_element(frame.order.begin(), units,
                         [&](std::int64_t a, std::int64_t b) { return length(a) < length(b); });
    std::rotate(frame.order.begin(), longest, longest + 1);
    if (count >= 4) std::swap(frame.order[0], frame.order[1]);
    find_slots(count, all_fit);
    return frame;
  }

  static std::int64_t concat_or_softmax_axis(const Op& op) {
    return static_cast<std::int64_t>(normalize_axis(op.integer("axis"), rank_of(op.results[0])));
  }

  static void respell_axes(Op& op, const Op& source, const Frame& frame) {
    if (op.has("axis"))
      op.set({"axis", mil::int_value(frame.slot_of(concat_or_softmax_axis(source)))});
    if (op.has("axes")) {
      Axes axes = axes_of(source);
      for (std::int64_t& axis : axes) axis = frame.slot_of(axis);
      std::sort(axes.begin(), axes.end());
      op.set({"axes", mil::ints_value(axes)});
    }
    if (op.has("begin")) op.set({"begin", frame.spread(source.integers("begin"), 0)});
    if (op.has("size")) op.set({"size", frame.spread(source.integers("size"), 1)});
    if (op.has("reps")) op.set({"reps", frame.spread(source.integers("reps"), 1)});
    if (op.has("pad")) op.set({"pad", frame.spread(source.integers("pad"), 0, 2)});
  }

  View apply_in_frame(const Op& source) {
    const Shape& shape = shape_of(source.results[0]);
    std::vector<View> operands;
    for (const mil::Argument& argument : source.args) {
      if (!is_laid_out(argument)) continue;
      for (const ValuePtr& value : argument.values) {
        operands.push_back(view_of(value).reshaped(with_rank(shape_of(value), shape.size())));
      }
    }
    const Frame frame = choose_frame(source, operands);
    Op op{source.kind, source.args};
    auto operand = operands.begin();
    for (mil::Argument& argument : op.args) {
      if (!is_laid_out(argument)) continue;
      for (ValuePtr& value : argument.values) {
        const View& view = *operand++;
        const bool is_scalar = value->constant && count_of(value) == 1 &&
                               argument.name != "values" &&
                               std::any_of(operands.begin(), operands.end(),
                                           [](const View& other) { return !other.base->constant; });
        value = is_scalar ? arranger_.reshape(value, {})
                          : arranger_.realize(arranger_.permuted(view, frame.order),
                                              frame.physical(view.shape));
      }
    }
    respell_axes(op, source, frame);

    Shape ordered;
    Axes inverse(shape.size());
    for (std::size_t i = 0; i < shape.size(); ++i) {
      ordered.push_back(shape[static_cast<std::size_t>(frame.order[i])]);
      inverse[static_cast<std::size_t>(frame.order[i])] = static_cast<std::int64_t>(i);
    }
    return arranger_.permuted(View(arranger_.emit(op.kind, std::move(op.args))).reshaped(ordered),
                              inverse);
  }

  Arranger arranger_;
  std::unordered_map<const mil::Value*, View> views_;
  std::unordered_map<const mil::Value*, const Node*> producers_;
};

}  // namespace

void choose_layouts(Code& code, const Target& target) {
  const std::deque<Node> nodes = std::exchange(code.nodes, {});
  LayoutChooser chooser(code, target);
  for (const Node& node : nodes) chooser.visit(node);
  for (ValuePtr& result : code.results) result = chooser.finish(result);
  remove_dead_nodes(code);
}

}  // namespace aneext::compiler
