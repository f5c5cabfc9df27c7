#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "compiler/legalize/window.hpp"
#include "compiler/lower/lowering.hpp"
#include "compiler/precision/bands.hpp"

namespace aneext::compiler {
namespace {

// Pools at a stride that the engine takes, and keeps the results that the true one would give.
ValuePtr pool_and_sample(Lowering& engine, Op pool, const Windows& windows) {
  engine.note(Rule::Strides, "its stride is too long, so it becomes a denser pool and slices");
  Windows dense = windows;
  for (mil::WindowAxis& window : dense) {
    // This padding stands in for `ceil_mode`, which rounds by the stride.
    window.pad_after = std::max<std::int64_t>(
        span_of(window, window.output) - window.input - window.pad_before, 0);
    window.stride = std::gcd(window.stride, kKnownStride);
  }
  pool.set({"ceil_mode", mil::bool_value(false)});
  set_windows(pool, dense);
  ValuePtr x = engine.native(pool);
  for (std::size_t i = 0; i < 2; ++i)
    x = engine.sample(x, i + 2, 0, windows[i].output, windows[i].stride / dense[i].stride);
  return x;
}

Values lower_pool(Lowering& engine, const Op& op) {
  Windows windows = mil::window_axes(op);
  const Shape& shape = op.shape("x");
  const bool is_global = std::ranges::all_of(windows, [](const mil::WindowAxis& axis) {
    return axis.kernel == axis.input && axis.output == 1 && axis.pad_before == 0 &&
           axis.pad_after == 0;
  });
  if (is_global) {
    const Axes axes = spatial_axes(shape.size());
    return {
        engine.reduce(op.kind == "max_pool" ? "reduce_max" : "reduce_mean", op.input("x"), axes)};
  }
  if (windows.size() > 2) refuse(Rule::Rank, "the engine is not known to pool over three axes");
  if (windows.size() == 1) windows.insert(windows.begin(), mil::WindowAxis{1, 1});
  if (windows[0].kernel > kEngineKernelHeight || windows[1].kernel > engine.target().kernel_width) {
    engine.note(Rule::KernelSize, "its window is larger than a convolution's may be",
                Verdict::Uncertain);
  }
  Op pool{op.kind, op.args};
  pool.set({"x", engine.reshape(op.input("x"),
                                {shape[0], shape[1], windows[0].input, windows[1].input})});
  if (op.kind == "max_pool" && std::max(windows[0].stride, windows[1].stride) > kKnownStride) {
    return {engine.reshape(pool_and_sample(engine, pool, windows), shape_of(op.results[0]))};
  }
  set_windows(pool, windows);
  return {engine.reshape(engine.native(pool), shape_of(op.results[0]))};
}

// Resampling one axis is linear, so its matrix is what the op makes of the identity.
ValuePtr resampling_matrix(Lowering& engine, const Op& op, bool vertical) {
  const std::size_t axis = op.type("x").rank() - (vertical ? 2 : 1);
  const std::int64_t from = op.shape("x")[axis];
  std::vector<float> identity(static_cast<std::size_t>(from * from));
  for (std::int64_t i = 0; i < from; ++i) identity[static_cast<std::size_t>(i * from + i)] = 1;
  const Shape shape = vertical ? Shape{from, from, 1} : Shape{from, 1, from};
  Op probe{op.kind, op.args};
  probe.set({"x", mil::make_value(mil::make_constant(DType::Float32, shape, identity))});
  const std::string other = vertical ? "width" : "height";
  probe.set({(op.kind.starts_with("resize") ? "target_size_" : "scale_factor_") + other,
             mil::int_value(1)});
  return engine.reshape(engine.emit(probe.kind, probe.args), {from, shape_of(op.results[0])[axis]});
}

// The weights of a result sum to 1, so a diagonal of ones leaves none for any other element.
bool keeps_axis(Lowering& engine, const Op& op, bool vertical) {
  const mil::ConstantPtr matrix =
      engine.weights().expanded(resampling_matrix(engine, op, vertical));
  for (std::int64_t i = 0; i < matrix->count(); i += matrix->type.shape[0] + 1) {
    if (matrix->number(i) != 1) return false;
  }
  return true;
}

Values lower_resize(Lowering& engine, const Op& op) {
  constexpr std::int64_t kMaxResampledAxis = 2048;
  for (const mil::Argument& argument : op.args) {
    if (argument.name != "x" && !argument.values[0]->constant)
      refuse(Rule::StaticShapes, "its size is known only at run time");
  }
  const Shape& shape = op.shape("x");
  const Shape& result = shape_of(op.results[0]);
  const std::int64_t height = shape[shape.size() - 2];
  const std::int64_t width = shape.back();
  const std::int64_t batch = shape.size() > 3 ? shape[0] : 1;
  const ValuePtr x = engine.reshape(
      op.input("x"), {batch, element_count(shape) / (batch * height * width), height, width});
  // A fractional factor would change when it is rounded to fp16.
  const bool is_whole = std::ranges::none_of(op.args, [](const mil::Argument& argument) {
    const double factor = scalar_of(argument.values[0]).value_or(1);
    return factor != std::floor(factor);
  });
  const bool fits_products = std::max(height, width) <= kMaxResampledAxis;
  if (shape == result && fits_products && keeps_axis(engine, op, false) &&
      keeps_axis(engine, op, true)) {
    return {op.input("x")};
  }
  if (engine.target().has_resize && is_whole) {
    Op resize{op.kind, op.args};
    resize.set({"x", x});
    for (const char* name : {"scale_factor_height", "scale_factor_width"}) {
      if (op.has(name)) resize.set({name, mil::int_value(op.integer(name))});
    }
    return {engine.reshape(engine.native(resize), result)};
  }
  if (!fits_products) refuse(Rule::Resizing, "the image is too large to resize by products");
  engine.note(Rule::Resizing, "it becomes a product along each axis");
  const ValuePtr across = resampling_matrix(engine, op, false);
  const ValuePtr down = resampling_matrix(engine, op, true);
  const auto resample = [&](const ValuePtr& image, double factor) {
    return engine.matmul(down, engine.matmul(image, engine.scale(across, factor)), true);
  };
  // Values that are far above a product's grid (R64) only need halving, to stay finite (R29).
  constexpr double kAboveGrid = 0x1p-5;
  if (engine.typical_size(engine.source().input("x")) >= kAboveGrid)
    return {engine.reshape(engine.scale(resample(x, 0.5), 2), result)};
  const auto resample_band = [&](const ValuePtr& band) { return resample(band, 1); };
  return {engine.reshape(multiply_in_bands(engine, x, 1, resample_band), result)};
}

// Both orders of the channels differ by a transpose.
Values lower_pixel_unshuffle(Lowering& engine, const Op& op) {
  const Shape& result = shape_of(op.results[0]);
  const std::int64_t channels = op.shape("x")[1];
  const ValuePtr block = mil::int_value(op.integer("downscale_factor"));
  const ValuePtr x = engine.native("space_to_depth", {{"x", op.input("x")}, {"block_size", block}});
  const ValuePtr cut =
      engine.reshape(x, {result[0], result[1] / channels, channels, result[2], result[3]});
  return {engine.reshape(engine.swap_axes(cut, 1, 2), result)};
}

Values lower_depth_to_space(Lowering& engine, const Op& op) {
  const Shape& shape = op.shape("x");
  const std::int64_t channels = shape_of(op.results[0])[1];
  const ValuePtr cut =
      engine.reshape(op.input("x"), {shape[0], shape[1] / channels, channels, shape[2], shape[3]});
  const ValuePtr x = engine.reshape(engine.swap_axes(cut, 1, 2), shape);
  return {engine.native("pixel_shuffle", {{"x", x}, {"upscale_factor", op.input("block_size")}})};
}

Values lower_crop(Lowering& engine, const Op& op) {
  Shape begin(op.type("x").rank(), 0);
  begin[begin.size() - 2] = op.integers("crop_height")[0];
  begin.back() = op.integers("crop_width")[0];
  return {engine.slice(op.input("x"), begin, shape_of(op.results[0]))};
}

}  // namespace

void add_image_rewrites(EngineOps& table) {
  table["avg_pool"] = table["max_pool"] = {Rule::Products, lower_pool};
  for (const char* kind : {"resize_bilinear", "resize_nearest_neighbor", "upsample_bilinear",
                           "upsample_nearest_neighbor"}) {
    table[kind] = {Rule::Resizing, lower_resize};
  }
  table["pixel_shuffle"] = table["space_to_depth"] = {Rule::Movement, keep_native};
  table["pixel_unshuffle"] = {Rule::ProbedOps, lower_pixel_unshuffle,
                              "space_to_depth and a transpose"};
  table["depth_to_space"] = {Rule::Movement, lower_depth_to_space, "a transpose and pixel_shuffle"};
  table["crop"] = {Rule::Movement, lower_crop, "a slice"};
}

}  // namespace aneext::compiler
