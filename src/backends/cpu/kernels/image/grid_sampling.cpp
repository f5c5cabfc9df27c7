#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string>

#include "backends/cpu/kernels/around_axis.hpp"
#include "backends/cpu/kernels/image/sampling.hpp"
#include "backends/cpu/kernels/integers.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {
namespace {

enum class Outside : std::uint8_t { Constant, Border, Reflect, Symmetric };

struct ImagePoint {
  double x;
  double y;
};

/// Reads every channel of `[N, C, H, W]` images at points given in pixels.
struct ImageSampler {
  std::int64_t channels;
  std::int64_t height;
  std::int64_t width;
  Outside outside = Outside::Constant;
  bool nearest = false;
  float padding = 0;

  /// The pixel that stands for `index`, or -1 for the padding.
  std::int64_t fold(std::int64_t index, std::int64_t size) const {
    if (index >= 0 && index < size) return index;
    if (outside == Outside::Constant) return -1;
    if (outside == Outside::Border || size == 1) return index < 0 ? 0 : size - 1;
    const std::int64_t period = outside == Outside::Reflect ? 2 * size - 2 : 2 * size;
    index = (index % period + period) % period;
    return index < size ? index : period - index - (outside == Outside::Symmetric ? 1 : 0);
  }

  /// A point is mirrored into the image before it is rounded, which decides where ties go.
  double place(double at, std::int64_t size) const {
    at = std::clamp(at, -0x1p40, 0x1p40);
    if (!nearest) return at;
    if (outside >= Outside::Reflect && size > 1) {
      const double edge = outside == Outside::Symmetric ? 0.5 : 0;
      at = std::abs(std::remainder(at + edge, 2 * (static_cast<double>(size - 1) + 2 * edge))) -
           edge;
    }
    return std::nearbyint(at);
  }

  void sample(const float* images, std::int64_t image, ImagePoint point, float* out,
              std::int64_t out_stride) const {
    std::array<std::int64_t, 4> pixels{};
    std::array<float, 4> weights{};
    std::size_t taps = 0;
    float base = 0;
    if (std::isnan(point.x) || std::isnan(point.y)) {
      base = std::numeric_limits<float>::quiet_NaN();
    } else {
      const double x = place(point.x, width);
      const double y = place(point.y, height);
      for (const double row : {std::floor(y), std::floor(y) + 1}) {
        for (const double column : {std::floor(x), std::floor(x) + 1}) {
          const auto weight =
              static_cast<float>((1 - std::abs(y - row)) * (1 - std::abs(x - column)));
          if (weight == 0) continue;
          const std::int64_t r = fold(static_cast<std::int64_t>(row), height);
          const std::int64_t c = fold(static_cast<std::int64_t>(column), width);
          if (r < 0 || c < 0) {
            base += weight * padding;
          } else {
            pixels[taps] = r * width + c;
            weights[taps++] = weight;
          }
        }
      }
    }
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      const float* plane = images + (image * channels + channel) * height * width;
      float sum = base;
      for (std::size_t tap = 0; tap < taps; ++tap) sum += weights[tap] * plane[pixels[tap]];
      out[channel * out_stride] = sum;
    }
  }
};

/// An operand that can hold floats or integers.
struct Coordinates {
  Coordinates(OpContext& context, std::string_view name)
      : slot(context.input(name)),
        floats(is_float(context.op().type(name).dtype)),
        type(floats ? DType::Int32 : context.op().type(name).dtype) {}

  double at(const Frame& frame, std::int64_t index) const {
    return floats ? frame.at(slot)[index]
                  : static_cast<double>(type.widen(frame.at<std::int32_t>(slot)[index]));
  }

  Slot slot;
  bool floats;
  IntegerType type;
};

/// Fills the result, whose last axes are `[C, H, W]`. `locate(frame, picture, row, column, point)`
/// sets the point and gives the image to read.
template <class Locate>
void emit_sampling(OpContext& context, const ImageSampler& sampler, Locate locate) {
  const Shape& shape = context.output_shape();
  const AroundAxis planes(shape, shape.size() - 2);
  const std::int64_t area = planes.size * planes.inner;
  const Slot x = context.input("x");
  const Slot y = context.output();
  context.add_work(8 * element_count(shape));
  context.emit([=](const Frame& frame) {
    const auto sample_line = [&](std::int64_t line, int) {
      const std::int64_t picture = line / planes.size;
      const std::int64_t row = line % planes.size;
      float* out = frame.at(y) + picture * sampler.channels * area + row * planes.inner;
      for (std::int64_t column = 0; column < planes.inner; ++column) {
        ImagePoint point{};
        const std::int64_t image = locate(frame, picture, row, column, point);
        sampler.sample(frame.at(x), image, point, out + column, area);
      }
    };
    parallel_each(frame.threads(), planes.outer / sampler.channels * planes.size,
                  grain_for(8 * planes.inner * sampler.channels), sample_line);
  });
}

ImageSampler grid_sampler(const mil::Op& op) {
  const Shape& x = op.shape("x");
  const std::string& mode = op.text("padding_mode");
  const Outside outside = mode == "constant"     ? Outside::Constant
                          : mode == "border"     ? Outside::Border
                          : mode == "reflection" ? Outside::Reflect
                                                 : Outside::Symmetric;
  return {x[1],
          x[2],
          x[3],
          outside,
          op.text("sampling_mode") == "nearest",
          static_cast<float>(op.number("padding_value"))};
}

/// From the op's coordinates to pixels, along an axis of `size`.
struct PixelScale {
  PixelScale(const mil::Op& op, std::int64_t size) {
    const std::string& mode = op.text("coordinates_mode");
    if (mode == "unnormalized") return;
    const bool aligned = op.flag("align_corners");
    scale = static_cast<double>(aligned ? size - 1 : size);
    offset = aligned ? 0 : -0.5;
    if (mode == "normalized_minus_one_to_one") {
      scale /= 2;
      offset += scale;
    }
  }

  double operator()(double coordinate) const { return coordinate * scale + offset; }

  double scale = 1;
  double offset = 0;
};

void plan_resample(OpContext& context) {
  const ImageSampler sampler = grid_sampler(context.op());
  const PixelScale across(context.op(), sampler.width);
  const PixelScale down(context.op(), sampler.height);
  const Coordinates grid(context, "coordinates");
  const std::int64_t rows = context.output_shape()[2];
  const std::int64_t columns = context.output_shape()[3];
  emit_sampling(context, sampler,
                [=](const Frame& frame, std::int64_t picture, std::int64_t row, std::int64_t column,
                    ImagePoint& point) {
                  const std::int64_t at = 2 * ((picture * rows + row) * columns + column);
                  point = {across(grid.at(frame, at)), down(grid.at(frame, at + 1))};
                  return picture;
                });
}

void plan_affine(OpContext& context) {
  const mil::Op& op = context.op();
  const ImageSampler sampler = grid_sampler(op);
  const PixelScale across(op, sampler.width);
  const PixelScale down(op, sampler.height);
  const PixelScale columns(op, context.output_shape()[3]);
  const PixelScale rows(op, context.output_shape()[2]);
  const Slot matrices = context.input("transform_matrix");
  const std::int64_t step = op.shape("transform_matrix")[0] == 1 ? 0 : 6;
  emit_sampling(
      context, sampler,
      [=](const Frame& frame, std::int64_t picture, std::int64_t row, std::int64_t column,
          ImagePoint& point) {
        const auto normalized = [](const PixelScale& axis, std::int64_t pixel) {
          return axis.scale == 0 ? 0 : (static_cast<double>(pixel) - axis.offset) / axis.scale;
        };
        const double x = normalized(columns, column);
        const double y = normalized(rows, row);
        const float* m = frame.at(matrices) + picture * step;
        point = {across(m[0] * x + m[1] * y + m[2]), down(m[3] * x + m[4] * y + m[5])};
        return picture;
      });
}

/// One axis of the boxes of a `crop_resize`.
struct BoxAxis {
  std::int64_t field;  // of its first number in a box; the second is two further
  std::int64_t points;
  double last;  // pixel of the image
  double scale;
  bool centred;
  Sampling sampling;

  /// A point outside the image moves far enough out to read nothing but padding.
  double position(double first, double second, std::int64_t index) const {
    const double start = (centred ? first - second / 2 : first) * scale;
    const double extent = (centred ? second : second - first) * scale;
    if (!std::isfinite(start + extent)) return std::numeric_limits<double>::quiet_NaN();
    const double at = start + sample_position(sampling, index, points, extent);
    constexpr double kSlack = 1e-4;
    return at < -kSlack || at > last + kSlack ? -2 : std::clamp(at, 0.0, last);
  }
};

BoxAxis box_axis(const mil::Op& op, bool vertical) {
  const std::string& mode = op.text("box_coordinate_mode");
  const auto last = static_cast<double>(op.shape("x")[vertical ? 2 : 3] - 1);
  return {mode.ends_with("HEIGHT_FIRST") == vertical ? 0 : 1,
          op.integer(vertical ? "target_height" : "target_width"),
          last,
          op.number("spatial_scale") * (op.flag("normalized_coordinates") ? last : 1),
          mode.starts_with("CENTER"),
          sampling_named(op.text("sampling_mode"))};
}

void plan_crop_resize(OpContext& context) {
  const mil::Op& op = context.op();
  const Shape& x = op.shape("x");
  const ImageSampler sampler{
      x[1], x[2], x[3], Outside::Constant, false, static_cast<float>(op.number("pad_value"))};
  // Core ML's own tests show it disregarding the boxes in this mode, against its documentation.
  if (op.text("sampling_mode") == "UNALIGN_CORNERS")
    fail("the sampling mode UNALIGN_CORNERS is not supported");
  const BoxAxis down = box_axis(op, true);
  const BoxAxis across = box_axis(op, false);
  const bool roi = op.has("roi");
  if (roi && op.has("box_indices")) fail("\"box_indices\" goes with \"boxes\", not with \"roi\"");
  const Coordinates boxes(context, roi ? "roi" : "boxes");
  const Slot indices = context.input("box_indices");
  const std::int64_t fields = roi ? op.shape("roi")[2] : 4;
  const std::int64_t per_box = roi ? context.output_shape()[1] : 1;
  const std::int64_t images = x[0];
  emit_sampling(context, sampler,
                [=](const Frame& frame, std::int64_t picture, std::int64_t row, std::int64_t column,
                    ImagePoint& point) {
                  const std::int64_t box = picture / per_box * fields + fields - 4;
                  const auto along = [&](const BoxAxis& axis, std::int64_t index) {
                    return axis.position(boxes.at(frame, box + axis.field),
                                         boxes.at(frame, box + axis.field + 2), index);
                  };
                  point = {along(across, column), along(down, row)};
                  if (!indices && fields == 4) return roi ? picture % per_box : picture;
                  const double image =
                      indices ? frame.at<std::int32_t>(indices)[picture] : boxes.at(frame, box - 1);
                  if (!(image >= 0 && image < static_cast<double>(images))) {
                    fail<InputError>("index ", image, " is out of range for a batch of ", images);
                  }
                  return static_cast<std::int64_t>(image);
                });
}

}  // namespace

void add_grid_sampling_kernels(KernelTable& table) {
  table["affine"] = plan_affine;
  table["crop_resize"] = plan_crop_resize;
  table["resample"] = plan_resample;
}

}  // namespace aneext::backends::cpu
