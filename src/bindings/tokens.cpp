#include "runtime/tokens.hpp"

#include <pybind11/numpy.h>

#include <cmath>

#include "bindings/bindings.hpp"

namespace aneext::bindings {

void bind_tokens(py::module_& module) {
  module.def("choose_token", [](const py::array_t<float, py::array::c_style>& logits, double rate,
                                std::uint64_t seed) {
    const std::span all(logits.data(), static_cast<std::size_t>(logits.size()));
    const bool is_drawn = rate > 0 && std::isfinite(rate);
    return is_drawn ? runtime::draw_token(all, rate, seed) : runtime::best_token(all);
  });
}

}  // namespace aneext::bindings
