#include <algorithm>

#include "backends/cpu/kernels/around_axis.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {
namespace {

void plan_fill(OpContext& context) {
  const Slot value = context.input("value");
  const Slot y = context.output();
  const std::int64_t count = element_count(context.output_shape());
  context.emit([=](const Frame& frame) {
    std::fill_n(frame.at<std::uint32_t>(y), count, std::uint32_t{*frame.at<std::uint32_t>(value)});
  });
}

void plan_shape(OpContext& context) {
  const Shape shape = context.op().shape("x");
  for (const std::int64_t dim : shape) {
    if (dim > integer_range(DType::Int32).max) fail("the dimension ", dim, " does not fit int32");
  }
  const Slot y = context.output();
  context.emit([=](const Frame& frame) {
    auto* out = frame.at<std::int32_t>(y);
    for (const std::int64_t dim : shape) *out++ = static_cast<std::int32_t>(dim);
  });
}

void plan_range(OpContext& context) {
  const double start = context.op().number("start");
  const double step = context.op().number("step");
  const Slot y = context.output();
  const std::int64_t count = context.output_shape()[0];
  const bool floats = is_float(context.output_dtype());
  if (!floats && bit_width(context.output_dtype()) > 32) {
    for (const double value : {start, start + static_cast<double>(count - 1) * step}) {
      if (value < INT32_MIN || value > INT32_MAX) fail("the value ", value, " does not fit int32");
    }
  }
  context.emit([=](const Frame& frame) {
    for (std::int64_t i = 0; i < count; ++i) {
      const double value = start + static_cast<double>(i) * step;
      if (floats) {
        frame.at(y)[i] = static_cast<float>(value);
      } else {
        frame.at<std::int32_t>(y)[i] = static_cast<std::int32_t>(static_cast<std::int64_t>(value));
      }
    }
  });
}

void plan_one_hot(OpContext& context) {
  const Shape& shape = context.output_shape();
  const AroundAxis lanes(shape, normalize_axis(context.op().integer("axis"), shape.size()));
  const Slot indices = context.input("indices");
  const Slot on = context.input("on_value");
  const Slot off = context.input("off_value");
  const Slot y = context.output();
  context.emit([=](const Frame& frame) {
    auto* out = frame.at<std::uint32_t>(y);
    std::fill_n(out, lanes.outer * lanes.size * lanes.inner,
                std::uint32_t{*frame.at<std::uint32_t>(off)});
    const auto* index = frame.at<std::int32_t>(indices);
    for (std::int64_t outer = 0; outer < lanes.outer; ++outer) {
      for (std::int64_t column = 0; column < lanes.inner; ++column, ++index) {
        if (*index < 0 || *index >= lanes.size) {
          fail<InputError>("index ", *index, " is out of range for a vector of size ", lanes.size);
        }
        out[(outer * lanes.size + *index) * lanes.inner + column] = *frame.at<std::uint32_t>(on);
      }
    }
  });
}

// A plan has fixed shapes, so this serves constants, and programs that declare the count.
void plan_non_zero(OpContext& context) {
  const Shape shape = context.op().shape("x");
  const std::int64_t count = element_count(shape);
  const std::int64_t declared = context.output_shape()[0];
  const std::uint32_t significant = is_float(context.op().type("x").dtype) ? 0x7fffffffU : ~0U;
  const Slot x = context.input("x");
  const Slot y = context.output();
  context.emit([=](const Frame& frame) {
    std::int64_t found = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      if ((frame.at<std::uint32_t>(x)[i] & significant) == 0 || found++ >= declared) continue;
      std::int32_t* row = frame.at<std::int32_t>(y) + (found - 1) * std::ssize(shape);
      std::int64_t rest = i;
      for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
        row[axis] = static_cast<std::int32_t>(rest % shape[axis]);
      }
    }
    if (found != declared)
      fail<InputError>(found, " elements are not zero, but the result has room for exactly ",
                       declared);
  });
}

}  // namespace

void add_generator_kernels(KernelTable& table) {
  table["fill"] = plan_fill;
  table["fill_like"] = plan_fill;
  table["non_zero"] = plan_non_zero;
  table["one_hot"] = plan_one_hot;
  table["range_1d"] = plan_range;
  table["shape"] = plan_shape;
}

}  // namespace aneext::backends::cpu
