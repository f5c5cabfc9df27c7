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

}  // namespace

std::optional<PortForm> port_form(const Shape& shape, const Target& target) {
  const std::int64_t last = shape.empty() ? 1 : shape.back();
  const Dims leading = Dims(shape).first(shape.empty() ? 0 : shape.size() - 1);
  for (const std::int64_t extent : {target.extent, target.likely_extent}) {
    for (const bool as_channels : {false, true}) {
      if (auto form = deal_axes(leading, last, as_channels, extent)) return form;
    }
  }
  return std::nullopt;
}

}  // namespace aneext::compiler
