#include "runtime/engine/verify.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "backends/ane/backend.hpp"
#include "backends/convert.hpp"
#include "backends/cpu/backend.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::engine {
namespace {

using backends::Layout;
using backends::View;
using ProbeValues = std::vector<std::vector<float>>;

constexpr double kGrossError = 0.1;
constexpr double kErrorToOverrule = 0.02;  // For a probe to outweigh one that showed a mismatch.

// No one kind of input suits every program: a logarithm needs positive values, and a mask that is
// not 0 or 1 makes attention hang on the last bit of a rounding.
enum class Probe : std::uint8_t { Signed, Binary, Positive };

std::vector<float> probe_values(Probe probe, const Layout& layout, std::size_t port) {
  std::vector<float> values(static_cast<std::size_t>(element_count(layout.shape)));
  // Each input has a mean of its own, so that two exchanged ones show even after a reduction.
  const auto level =
      static_cast<float>(0.9 - 0.6 * std::fmod(0.618 * static_cast<double>(port), 1));
  std::uint64_t state = port + 1;
  for (float& value : values) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    const float unit = static_cast<float>(state >> 40) * 0x1p-24F;
    if (probe == Probe::Binary || !is_float(layout.dtype)) {
      value = unit < level ? 1 : 0;
    } else {
      value = level * (probe == Probe::Signed ? 2 * unit - 1 : 0.25F + unit);
    }
  }
  return values;
}

ProbeValues run_probe(backends::Executable& executable, const ProbeValues& values,
                      std::shared_ptr<backends::Buffer> (*allocate)(std::size_t)) {
  std::vector<View> inputs;
  for (const Layout& layout : executable.inputs()) {
    const View view{allocate(layout.size), layout};
    backends::Conversion(Layout::dense(DType::Float32, layout.shape), layout)
        .run(values[inputs.size()].data(), view.buffer->data());
    inputs.push_back(view);
  }
  std::vector<View> outputs;
  for (const Layout& layout : executable.outputs()) {
    outputs.push_back({allocate(layout.size), layout});
    // All ones is a NaN, so a float that is never written cannot pass for a result.
    std::memset(outputs.back().buffer->data(), 0xff, layout.size);
  }
  executable.bind(std::move(inputs), outputs)->run();

  ProbeValues results;
  for (const View& view : outputs) {
    results.emplace_back(static_cast<std::size_t>(element_count(view.layout.shape)));
    backends::Conversion(view.layout, Layout::dense(DType::Float32, view.layout.shape))
        .run(view.buffer->data(), results.back().data());
  }
  return results;
}

struct Agreement {
  double error = 0;          ///< Relative, in the L2 norm.
  bool informative = false;  ///< Most expected values are finite, and not all are 0.
};

// Where the emulation overflows, it says nothing about the engine; the reverse is a mismatch.
Agreement compare_output(const std::vector<float>& got, const std::vector<float>& expected) {
  constexpr double kSmallestNormalHalf = 0x1p-14;
  double difference = 0;
  double magnitude = 0;
  std::size_t finite = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (!std::isfinite(expected[i])) continue;
    if (!std::isfinite(got[i])) return {std::numeric_limits<double>::infinity(), true};
    const double wanted = expected[i];
    difference += (got[i] - wanted) * (got[i] - wanted);
    magnitude += wanted * wanted;
    ++finite;
  }
  if (finite == 0) return {};
  const double noise = kSmallestNormalHalf * kSmallestNormalHalf * static_cast<double>(finite);
  return {std::sqrt(difference / std::max(magnitude, noise)),
          magnitude > noise && 2 * finite >= got.size()};
}

std::shared_ptr<backends::Executable> load_emulation(const mil::Function& function) {
  try {
    return backends::cpu::load(function, {.emulate = backends::ane::status().chip});
  } catch (const CompileError& error) {
    fail<DeviceError>("verify cannot emulate the program (", error.what(),
                      "); verify=False runs it unchecked");
  }
}

}  // namespace

const char* version() { return ANEEXT_VERSION; }

void verify(backends::Executable& loaded, const mil::Function& function) {
  const auto emulation = load_emulation(function);
  // An output stands once some probe bears it out, and falls if one contradicts it and none does.
  std::vector<bool> confirmed(loaded.outputs().size());
  std::vector<double> errors(loaded.outputs().size());
  for (const Probe probe : {Probe::Signed, Probe::Binary, Probe::Positive}) {
    ProbeValues values;
    for (const Layout& layout : loaded.inputs()) {
      values.push_back(probe_values(probe, layout, values.size()));
    }
    ProbeValues expected;
    try {
      expected = run_probe(*emulation, values, backends::cpu::allocate);
    } catch (const InputError&) {
      continue;  // The values made an index that is out of range.
    }
    const ProbeValues got = run_probe(loaded, values, backends::ane::allocate_surface);
    for (std::size_t i = 0; i < got.size(); ++i) {
      const Agreement agreement = compare_output(got[i], expected[i]);
      // A few zeros and ones can agree by chance, even through wrong strides.
      const bool telling = probe != Probe::Binary || got[i].size() >= 16;
      const double allowed = errors[i] > kGrossError ? kErrorToOverrule : kGrossError;
      if (agreement.informative && telling && agreement.error <= allowed) confirmed[i] = true;
      errors[i] = std::max(errors[i], agreement.error);
    }
    if (std::find(confirmed.begin(), confirmed.end(), false) == confirmed.end()) return;
  }
  for (std::size_t i = 0; i < errors.size(); ++i) {
    if (confirmed[i] || errors[i] <= kGrossError) continue;
    fail<DeviceError>("verify failed: on probe inputs, the engine's output ", i, " of shape ",
                      loaded.outputs()[i].shape,
                      " differs from its emulation by a relative error of ",
                      std::round(errors[i] * 100) / 100, ", where ", kGrossError,
                      " is allowed. Please report this, with the result of `aneext selftest`");
  }
}

}  // namespace aneext::engine
