#include "compiler/layout/port_form.hpp"

#include <cstddef>

namespace aneext::compiler {
namespace {

// Merges the leading axes into the three other axes of a port, in the first way that fits.
std::optional<PortForm> deal_axes(Dims leading, std::int64_t last, bool as_channels,
                                  std::int64_t extent) {
  const std::size_t count = leading.size();
  for (std::size_t inner = count == 0 ? 0 : 1, tries = 0; tries <= count;
       ++tries, inner = (inner + 1) % (count + 1)) {
    const std::size_t rest = count - inner;
    for (std::size_t step = 0; step <= rest; ++step) {
      const std::size_t middle = (step + 1) % (rest + 1);
      const std::int64_t a = element_count(leading.first(rest - middle));
      const std::int64_t b = element_count(leading.subspan(rest - middle, middle));
      const std::int64_t c = element_count(leading.last(inner));
      PortForm form{as_channels ? Shape{a, last, b, c} : Shape{a, b, c, last}, as_channels};
      if (fits(form.shape, extent)) return form;
    }
  }
  return std::nullopt;
}

// Each row takes a multiple of 64 bytes (R7).
double padded_bytes(const PortForm& form) {
  const Dims shape = form.shape;
  return static_cast<double>(element_count(shape.first(3))) *
         static_cast<double>(ceil_div(shape[3], 32) * 64);
}

}  // namespace

std::optional<PortForm> port_form(const mil::Type& type, const Target& target) {
  constexpr double kWorthSaving = 1 << 20;
  const Shape& shape = type.shape;
  const std::int64_t last = shape.empty() ? 1 : shape.back();
  const Dims leading = Dims(shape).first(shape.empty() ? 0 : shape.size() - 1);
  for (const std::int64_t extent : {target.extent, target.likely_extent}) {
    const std::optional<PortForm> in_rows = deal_axes(leading, last, false, extent);
    std::optional<PortForm> in_channels = deal_axes(leading, last, true, extent);
    if (!in_rows && !in_channels) continue;
    // Rows as short as a pixel are mostly padding. But an fp16 port is the user's own surface, so
    // it keeps the rows that a new `Tensor` has.
    const bool saves = in_rows && in_channels && type.dtype != DType::Float16 &&
                       padded_bytes(*in_rows) > 2 * padded_bytes(*in_channels) + kWorthSaving;
    return in_rows && !saves ? in_rows : in_channels;
  }
  return std::nullopt;
}

}  // namespace aneext::compiler
