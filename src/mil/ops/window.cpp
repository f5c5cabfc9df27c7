#include "mil/ops/window.hpp"

#include <algorithm>
#include <cctype>
#include <string>

#include "mil/ops/schema.hpp"

namespace aneext::mil {
namespace {

enum class Padding : std::uint8_t { Valid, Custom, Same, SameLower };

Padding padding_of(const Op& op) {
  std::string name = op.text("pad_type");
  for (char& letter : name)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (name == "valid") return Padding::Valid;
  if (name == "custom") return Padding::Custom;
  if (name == "same") return Padding::Same;
  if (name == "same_lower") return Padding::SameLower;
  fail("\"pad_type\" must be valid, custom, same or same_lower, not ", quote(op.text("pad_type")));
}

std::int64_t reach_of(const WindowAxis& axis) {
  return checked_add(checked_mul(axis.kernel - 1, axis.dilation), 1);
}

void share_padding(WindowAxis& axis, std::int64_t total, Padding padding) {
  total = std::max<std::int64_t>(total, 0);
  axis.pad_before = (padding == Padding::SameLower ? total + 1 : total) / 2;
  axis.pad_after = total - axis.pad_before;
}

void resolve_forward(WindowAxis& axis, Padding padding, bool ceil_mode) {
  const std::int64_t reach = reach_of(axis);
  if (padding >= Padding::Same) {
    const std::int64_t last = (ceil_div(axis.input, axis.stride) - 1) * axis.stride;
    share_padding(axis, checked_add(last, reach) - axis.input, padding);
  }
  const std::int64_t padded = checked_add(axis.input, checked_add(axis.pad_before, axis.pad_after));
  const std::int64_t slack = padded - reach + (ceil_mode ? axis.stride - 1 : 0);
  if (slack < 0 || axis.input == 0) {
    fail("a window of ", reach, " does not fit an axis of ", axis.input, ", padded to ", padded);
  }
  axis.output = slack / axis.stride + 1;
  // Rounding up never adds a window that starts past the input.
  if (ceil_mode && (axis.output - 1) * axis.stride >= axis.input + axis.pad_before) --axis.output;
}

/// `axis.output` is already set if the op has an `output_shape`.
void resolve_transposed(WindowAxis& axis, Padding padding) {
  if (axis.input == 0) fail("a spatial axis is empty");
  const std::int64_t full = checked_add(checked_mul(axis.input - 1, axis.stride), reach_of(axis));
  if (axis.output == kFreeDim) {
    axis.output = padding >= Padding::Same ? checked_mul(axis.input, axis.stride)
                                           : full - axis.pad_before - axis.pad_after;
    if (axis.output < 1) fail("the padding leaves nothing of an output axis of ", full);
  }
  if (padding >= Padding::Same) share_padding(axis, full - axis.output, padding);
  axis.pad_after = full - axis.output - axis.pad_before;
}

}  // namespace

std::vector<WindowAxis> window_axes(const Op& op) {
  using namespace ops;
  const Shape& x = ranked(op, "x", 3, 5);
  const std::size_t count = x.size() - 2;
  const bool pool = op.has("kernel_sizes");
  const Padding padding = padding_of(op);
  Shape kernel = pool ? integer_list(op, "kernel_sizes", count, 1) : ranked(op, "weight", x.size());
  if (!pool) kernel.erase(kernel.begin(), kernel.begin() + 2);
  const Shape strides = integer_list(op, "strides", count, 1);
  const Shape dilations = pool ? Shape(count, 1) : integer_list(op, "dilations", count, 1);
  const Shape pad =
      padding == Padding::Custom ? integer_list(op, "pad", 2 * count, 0) : Shape(2 * count);
  const Shape given = size_list(op, "output_shape", x.size(), 1);
  const bool pending = op.has("output_shape") && op.known("output_shape") == nullptr;

  std::vector<WindowAxis> axes;
  for (std::size_t i = 0; i < count; ++i) {
    WindowAxis axis{x[i + 2],     given[i + 2], kernel[i],     strides[i],
                    dilations[i], pad[2 * i],   pad[2 * i + 1]};
    if (axis.kernel == 0) fail("the kernel is empty");
    if (axis.input != kFreeDim && axis.kernel != kFreeDim && !pending) {
      if (op.kind == "conv_transpose") {
        resolve_transposed(axis, padding);
      } else {
        resolve_forward(axis, padding, pool && op.flag("ceil_mode"));
      }
    }
    axes.push_back(axis);
  }
  return axes;
}

namespace ops {
namespace {

Types windowed_type(const Op& op, const std::vector<WindowAxis>& axes, std::int64_t channels) {
  Shape shape = {op.shape("x")[0], channels};
  for (const WindowAxis& axis : axes) shape.push_back(axis.output);
  return like_x(op, shape);
}

Types infer_pool(const Op& op) {
  const std::vector<WindowAxis> axes = window_axes(op);
  return windowed_type(op, axes, op.shape("x")[1]);
}

Types infer_conv(const Op& op) {
  const std::vector<WindowAxis> axes = window_axes(op);
  const Shape& weight = op.shape("weight");
  const std::int64_t groups = at_least(op, "groups", 1);
  const bool transposed = op.kind == "conv_transpose";
  const std::int64_t grouped = dim_product(weight[1], groups);
  const std::int64_t outputs = transposed ? grouped : weight[0];
  dim_quotient(weight[0], groups, "the first dimension of weight");
  same_dim(op.shape("x")[1], transposed ? weight[0] : grouped,
           "the input channels of x and weight");
  expect_shape(op, "bias", {outputs});
  Types types = windowed_type(op, axes, outputs);
  if (op.known("output_shape") != nullptr &&
      !shapes_compatible(op.integers("output_shape"), types[0].shape)) {
    fail("\"output_shape\" is ", op.integers("output_shape"), ", but the result is ",
         types[0].shape);
  }
  return types;
}

ValuePtr spatial_ones(const Op& op) {
  return ints_value(Shape(ranked(op, "x", 3, 5).size() - 2, 1));
}
ValuePtr valid_padding(const Op& op) {
  const Shape pad = op.has("pad") ? op.integers("pad") : Shape();
  if (std::ranges::any_of(pad, [](std::int64_t amount) { return amount != 0; })) {
    fail("\"pad\" counts only with pad_type=\"custom\"");
  }
  return text_value("valid");
}

ValuePtr no_padding(const Op& op) {
  return ints_value(Shape(2 * ranked(op, "x", 3, 5).size() - 4));
}

}  // namespace

void add_window_ops(Table& table) {
  constexpr Parameter kX = data("x", Float);
  constexpr Parameter kWeight = data("weight", Float);
  constexpr Parameter kBias = omissible(data("bias", Float));
  constexpr Parameter kStrides = sizes("strides", spatial_ones);
  constexpr Parameter kPad = sizes("pad", no_padding);
  constexpr Parameter kDilations = sizes("dilations", spatial_ones);
  constexpr Parameter kGroups = option("groups", Integer, 1);
  constexpr Parameter kSizes = sizes("kernel_sizes");
  constexpr Parameter kCeil = option("ceil_mode", Bool, false);
  constexpr Parameter kPadType = option("pad_type", Text, valid_padding);
  table.add("conv", Contracts | Spatial | MakesNan, range::of_product,
            {kX, kWeight, kBias, kStrides, kPadType, kPad, kDilations, kGroups}, infer_conv);
  table.add("conv_transpose", Contracts | Spatial | MakesNan, range::of_product,
            {kX, kWeight, kBias, kPad, omissible(sizes("output_shape")), kPadType, kStrides,
             kDilations, kGroups},
            infer_conv);
  table.add("avg_pool", Spatial | MakesNan | WithinData, range::of_mean,
            {kX, kSizes, kStrides, kPadType, kPad, kCeil,
             option("exclude_padding_from_average", Bool, false)},
            infer_pool);
  table.add("l2_pool", Spatial, range::of_type, {kX, kSizes, kStrides, kPadType, kPad, kCeil},
            infer_pool);
  table.add("max_pool", Spatial | WithinData, range::of_extreme,
            {kX, kSizes, kStrides, kPadType, kPad, kCeil}, infer_pool);
}

}  // namespace ops
}  // namespace aneext::mil
