#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>

#include "compiler/legalize/window.hpp"
#include "compiler/lower/lowering.hpp"

namespace aneext::compiler {
namespace {

constexpr std::int64_t kMaxTaps = 1024;

// A convolution over two axes. `windows` agrees with the shapes of `x` and `weight`.
struct Convolution {
  ValuePtr x;
  ValuePtr weight;
  ValuePtr bias;  // May be null.
  Windows windows;
  std::int64_t groups;
};

ValuePtr convolve(Lowering& engine, Convolution conv);

Convolution read_convolution(Lowering& engine, const Op& op) {
  Windows windows = mil::window_axes(op);
  if (windows.size() > 2) refuse(Rule::Rank, "the engine is not known to convolve over three axes");
  if (windows.size() == 1) windows.insert(windows.begin(), mil::WindowAxis{1, 1});
  const Shape& x = op.shape("x");
  const Shape& weight = op.shape("weight");
  return {engine.reshape(op.input("x"), {x[0], x[1], windows[0].input, windows[1].input}),
          engine.reshape(op.input("weight"),
                         {weight[0], weight[1], windows[0].kernel, windows[1].kernel}),
          op.input_or_null("bias"), windows, op.integer("groups")};
}

ValuePtr with_bias(Lowering& engine, const ValuePtr& result, const ValuePtr& bias) {
  return bias ? engine.add(result, engine.along(bias, 1, 4)) : result;
}

ValuePtr native_convolution(Lowering& engine, Op op, Convolution conv) {
  op.set({"x", conv.x});
  op.set({"weight", conv.weight});
  op.set({"groups", mil::int_value(conv.groups)});
  if (conv.bias && engine.is_fixed(conv.bias)) op.set({"bias", std::exchange(conv.bias, nullptr)});
  set_windows(op, conv.windows);
  return with_bias(engine, engine.native(op), conv.bias);
}

// Pads or crops `x` on axis `i` to `length`, the window's own padding first.
void apply_padding(Lowering& engine, Convolution& conv, std::size_t i, std::int64_t length) {
  mil::WindowAxis& window = conv.windows[i];
  conv.x = engine.pad(conv.x, i + 2, window.pad_before, length - window.input - window.pad_before);
  window.input = length;
  window.pad_before = window.pad_after = 0;
}

// Moves each position within a step of `stride` along `axis` to a channel of its own.
ValuePtr phases_to_channels(Lowering& engine, const ValuePtr& x, std::size_t axis,
                            std::int64_t stride) {
  Shape shape = shape_of(x);
  shape[axis] /= stride;
  const Shape cut = with_axis(shape, axis + 1, stride);
  shape[1] *= stride;
  const Axes perm = axis == 2 ? Axes{0, 1, 3, 2, 4} : Axes{0, 1, 4, 2, 3};
  return engine.reshape(engine.transpose(engine.reshape(x, cut), perm), shape);
}

// The inverse of `phases_to_channels`.
ValuePtr channels_to_phases(Lowering& engine, const ValuePtr& x, std::size_t axis,
                            std::int64_t stride) {
  Shape shape = shape_of(x);
  shape[1] /= stride;
  const Shape cut = with_axis(shape, 2, stride);
  shape[axis] *= stride;
  const Axes perm = axis == 2 ? Axes{0, 1, 3, 2, 4} : Axes{0, 1, 3, 4, 2};
  return engine.reshape(engine.transpose(engine.reshape(x, cut), perm), shape);
}

ValuePtr fold_stride(Lowering& engine, Convolution conv, std::size_t i) {
  engine.note(Rule::KernelSize,
              "its kernel is too large, so its stride is folded into the channels");
  mil::WindowAxis& window = conv.windows[i];
  const std::int64_t stride = window.stride;
  const std::int64_t taps = ceil_div(window.kernel, stride);
  apply_padding(engine, conv, i, (window.output - 1 + taps) * stride);
  const ValuePtr weight = engine.pad(conv.weight, i + 2, 0, taps * stride - window.kernel);
  conv.x = phases_to_channels(engine, conv.x, i + 2, stride);
  conv.weight = phases_to_channels(engine, weight, i + 2, stride);
  window = {window.output - 1 + taps, window.output, taps};
  return convolve(engine, std::move(conv));
}

ValuePtr split_kernel(Lowering& engine, Convolution conv, std::size_t i, std::int64_t most) {
  if (conv.windows[i].kernel > kMaxTaps)
    refuse(Rule::KernelSize, "its kernel is too large for the engine");
  engine.note(Rule::KernelSize, "its kernel is too large, so it becomes a sum of convolutions");
  apply_padding(engine, conv, i, span_of(conv.windows[i], conv.windows[i].output));
  ValuePtr sum;
  for (std::int64_t first = 0; first < conv.windows[i].kernel; first += most) {
    Convolution part = conv;
    mil::WindowAxis& window = part.windows[i];
    window.kernel = std::min(most, window.kernel - first);
    window.input = span_of(window, window.output);
    part.x = engine.slice(conv.x, i + 2, first * window.dilation, window.input);
    part.weight = engine.slice(conv.weight, i + 2, first, window.kernel);
    if (sum) part.bias = nullptr;
    const ValuePtr term = convolve(engine, std::move(part));
    sum = sum ? engine.add(sum, term) : term;
  }
  return sum;
}

// Takes `count` of the `total` equal parts of an axis.
struct Share {
  Lowering& engine;
  std::int64_t first;
  std::int64_t count;
  std::int64_t total;

  ValuePtr operator()(const ValuePtr& value, std::size_t axis) const {
    const std::int64_t each = shape_of(value)[axis] / total;
    return engine.slice(value, axis, first * each, count * each);
  }
};

// Splits the groups, or else the outputs, or else the inputs, whose parts are then added.
ValuePtr split_channels(Lowering& engine, const Convolution& conv) {
  engine.note(Rule::Channels,
              cat("it is split into convolutions of at most ", kConvolutionChannels, " channels"));
  const std::int64_t outputs = shape_of(conv.weight)[0] / conv.groups;
  const std::int64_t inputs = shape_of(conv.weight)[1];
  const bool by_groups = conv.groups > 1;
  const bool by_inputs = !by_groups && outputs <= kConvolutionChannels;
  const std::int64_t total = by_groups ? conv.groups : by_inputs ? inputs : outputs;
  const std::int64_t step =
      std::max<std::int64_t>(kConvolutionChannels / (by_groups ? std::max(inputs, outputs) : 1), 1);
  Values parts;
  for (std::int64_t first = 0; first < total; first += step) {
    const std::int64_t count = std::min(step, total - first);
    const Share share{engine, first, count, total};
    Convolution part = conv;
    if (by_groups) part.groups = count;
    if (by_groups || by_inputs) part.x = share(conv.x, 1);
    part.weight = share(conv.weight, by_inputs ? 1 : 0);
    if (conv.bias && !by_inputs) part.bias = share(conv.bias, 0);
    if (by_inputs && first > 0) part.bias = nullptr;
    parts.push_back(convolve(engine, std::move(part)));
    if (by_inputs && first > 0) parts = {engine.add(parts[0], parts[1])};
  }
  return engine.concat(parts, 1);
}

ValuePtr multiply_patches(Lowering& engine, Convolution conv) {
  const mil::WindowAxis rows = conv.windows[0];
  const mil::WindowAxis columns = conv.windows[1];
  if (rows.kernel * columns.kernel > kMaxTaps)
    refuse(Rule::FedKernels, "its run-time kernel has too many taps for patches");
  engine.note(Rule::FedKernels,
              "a run-time kernel works at batch 1 only, so it becomes patches and a matmul");
  apply_padding(engine, conv, 0, span_of(rows, rows.output));
  apply_padding(engine, conv, 1, span_of(columns, columns.output));
  const std::int64_t batch = shape_of(conv.x)[0];
  const std::int64_t outputs = shape_of(conv.weight)[0];
  const std::int64_t channels = shape_of(conv.weight)[1];
  // Each patch is a run of channels for each tap, so a kernel's rows share their column slices.
  const auto taps_along = [&](const ValuePtr& x, std::size_t axis, const mil::WindowAxis& window) {
    Values taps;
    for (std::int64_t tap = 0; tap < window.kernel; ++tap) {
      taps.push_back(engine.sample(x, axis, tap * window.dilation, window.output, window.stride));
    }
    return engine.concat(taps, 1);
  };
  const ValuePtr grouped = engine.reshape(
      conv.x, {batch * conv.groups, channels, shape_of(conv.x)[2], shape_of(conv.x)[3]});
  const std::int64_t depth = rows.kernel * columns.kernel * channels;
  const ValuePtr patches =
      engine.reshape(taps_along(taps_along(grouped, 3, columns), 2, rows),
                     {batch, conv.groups, depth, rows.output * columns.output});
  const ValuePtr weight = engine.reshape(engine.transpose(conv.weight, {0, 2, 3, 1}),
                                         {1, conv.groups, outputs / conv.groups, depth});
  const ValuePtr result =
      engine.reshape(engine.matmul(weight, patches), {batch, outputs, rows.output, columns.output});
  return with_bias(engine, result, conv.bias);
}

std::int64_t max_taps(const Lowering& engine, std::size_t i) {
  return i == 0 ? kEngineKernelHeight : engine.target().kernel_width;
}

ValuePtr convolve(Lowering& engine, Convolution conv) {
  if (!engine.is_fixed(conv.weight) && shape_of(conv.x)[0] > 1)
    return multiply_patches(engine, std::move(conv));
  for (std::size_t i = 0; i < 2; ++i) {
    const mil::WindowAxis& window = conv.windows[i];
    if (window.kernel <= max_taps(engine, i)) continue;
    if (window.stride > 1 && window.dilation == 1) return fold_stride(engine, std::move(conv), i);
    return split_kernel(engine, std::move(conv), i, max_taps(engine, i));
  }
  if (std::max(shape_of(conv.x)[1], shape_of(conv.weight)[0]) > kConvolutionChannels)
    return split_channels(engine, conv);
  if (engine.is_fixed(conv.weight))
    std::tie(conv.x, conv.weight) = engine.with_kernel(conv.x, conv.weight);
  return native_convolution(engine, {"conv"}, std::move(conv));
}

Values lower_convolution(Lowering& engine, const Op& op) {
  return {engine.reshape(convolve(engine, read_convolution(engine, op)), shape_of(op.results[0]))};
}

// Puts `step - 1` zeros after each element along `axis`.
ValuePtr spread_out(Lowering& engine, const ValuePtr& x, std::size_t axis, std::int64_t step) {
  Shape shape = shape_of(x);
  const ValuePtr cut = engine.reshape(x, with_axis(shape, axis + 1, 1));
  shape[axis] *= step;
  return engine.reshape(engine.pad(cut, axis + 1, 0, step - 1), shape);
}

// The outputs of a transposed convolution that lie a stride apart meet the same taps. So each
// position within a step is a channel of a plain convolution, with those taps in reverse.
ValuePtr convolve_and_shuffle(Lowering& engine, Convolution conv) {
  const Windows windows = conv.windows;
  if (conv.bias) {
    const Shape phases = {count_of(conv.bias), windows[0].stride * windows[1].stride};
    const ValuePtr column = engine.reshape(conv.bias, {phases[0], 1});
    conv.bias = engine.reshape(engine.broadcast(column, phases), {element_count(phases)});
  }
  for (std::size_t i = 0; i < 2; ++i) {
    mil::WindowAxis& window = conv.windows[i];
    const std::int64_t stride = window.stride;
    if (stride > 1) {
      // Zeros before the taps make the result start at a whole step, which saves cropping it.
      const std::int64_t lead = (stride - window.pad_before % stride) % stride;
      window.pad_before += lead;
      window.kernel = ceil_div(lead + span_of(window), stride);
      if (std::max(window.kernel, stride) > kMaxTaps)
        refuse(Rule::Strides, "its stride or its dilation is too large for the engine");
      const ValuePtr taps =
          spread_out(engine, conv.weight, i + 2, std::exchange(window.dilation, 1));
      const std::int64_t missing = window.kernel * stride - shape_of(taps)[i + 2] - lead;
      conv.weight =
          phases_to_channels(engine, engine.pad(taps, i + 2, lead, missing), i + 2, stride);
    }
    conv.weight = engine.reverse(conv.weight, i + 2);
    window.stride = 1;
    window.output = ceil_div(window.output, stride);
    window.pad_before = span_of(window) - 1 - window.pad_before / stride;
    const std::int64_t length = span_of(window, window.output);
    window.pad_after = length - window.input - window.pad_before;
    const auto [least, most] = std::minmax(window.pad_before, window.pad_after);
    if (least < 0 || most >= window.kernel) apply_padding(engine, conv, i, length);
  }
  const Shape weight = shape_of(conv.weight);
  const std::int64_t inputs = weight[0] / conv.groups;
  const ValuePtr cut =
      engine.reshape(conv.weight, {conv.groups, inputs, weight[1], weight[2] * weight[3]});
  conv.weight = engine.reshape(engine.swap_axes(cut, 1, 2),
                               {conv.groups * weight[1], inputs, weight[2], weight[3]});
  ValuePtr y = convolve(engine, std::move(conv));
  for (std::size_t i = 2; i-- > 0;) {
    const mil::WindowAxis& window = windows[i];
    y = engine.slice(channels_to_phases(engine, y, i + 2, window.stride), i + 2, 0, window.output);
  }
  return y;
}

// The positions multiply the channels, which the shuffle can transpose only so many of.
ValuePtr shuffle_in_parts(Lowering& engine, const Convolution& conv) {
  const std::int64_t outputs = conv.groups * shape_of(conv.weight)[1];
  const std::int64_t phases = conv.windows[0].stride * conv.windows[1].stride;
  if (phases == 1 || outputs == 1 || outputs * phases <= kConvolutionChannels)
    return convolve_and_shuffle(engine, conv);
  const bool by_groups = conv.groups > 1;
  const std::int64_t total = by_groups ? conv.groups : outputs;
  Values halves;
  for (const std::int64_t first : {std::int64_t{0}, total / 2}) {
    const std::int64_t count = first == 0 ? total / 2 : total - first;
    const Share share{engine, first, count, total};
    Convolution part = conv;
    part.groups = by_groups ? count : 1;
    if (by_groups) part.x = share(conv.x, 1);
    part.weight = share(conv.weight, by_groups ? 0 : 1);
    if (conv.bias) part.bias = share(conv.bias, 0);
    halves.push_back(shuffle_in_parts(engine, part));
  }
  return engine.concat(halves, 1);
}

// The rule that keeps a transposed convolution from running as it is, if there is one.
Rule bar_to_transposing(const Lowering& engine, const Convolution& conv) {
  if (!engine.is_fixed(conv.weight)) return Rule::FedKernels;
  for (std::size_t i = 0; i < 2; ++i) {
    const mil::WindowAxis& window = conv.windows[i];
    if (window.stride > kKnownStride || window.dilation > 1) return Rule::Strides;
    if (window.kernel > max_taps(engine, i) || window.pad_after < 0) return Rule::KernelSize;
  }
  const Shape& weight = shape_of(conv.weight);
  return std::max(weight[0], weight[1] * conv.groups) > kConvolutionChannels ? Rule::Channels
                                                                             : Rule::None;
}

Values lower_transposed_convolution(Lowering& engine, const Op& op) {
  Convolution conv = read_convolution(engine, op);
  const Shape& result = shape_of(op.results[0]);
  if (const Rule bar = bar_to_transposing(engine, conv); bar != Rule::None) {
    engine.note(bar, "it becomes a plain convolution and a shuffle");
    return {engine.reshape(shuffle_in_parts(engine, conv), result)};
  }
  const Shape shape = {result[0], result[1], conv.windows[0].output, conv.windows[1].output};
  Op transposed{op.kind, {{"output_shape", mil::ints_value(shape)}}};
  return {
      engine.reshape(native_convolution(engine, std::move(transposed), std::move(conv)), result)};
}

}  // namespace

ValuePtr convolve_pointwise(Lowering& engine, const ValuePtr& x, const ValuePtr& weight,
                            const ValuePtr& bias) {
  const Shape& image = shape_of(x);
  const ValuePtr kernel = engine.reshape(weight, {shape_of(weight)[0], image[1], 1, 1});
  return convolve(engine, {x, kernel, bias, {{image[2], image[2]}, {image[3], image[3]}}, 1});
}

void add_convolution_rewrites(EngineOps& table) {
  table["conv"] = {Rule::Products, lower_convolution};
  table["conv_transpose"] = {Rule::Products, lower_transposed_convolution};
}

}  // namespace aneext::compiler
