#include "backends/ane/verify.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <vector>

#include "backends/ane/backend.hpp"
#include "backends/ane/driver/driver.hpp"
#include "backends/convert.hpp"
#include "backends/cpu/backend.hpp"
#include "backends/emulator/backend.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

using ProbeValues = std::vector<std::vector<float>>;

constexpr double kGrossError = 0.1;
constexpr double kErrorToOverrule = 0.02;  // For a probe to outweigh one that showed a mismatch.

// No one kind of input suits every program: a logarithm needs positive values, and a mask that is
// not 0 or 1 makes attention hang on the last bit of a rounding.
enum class Probe : std::uint8_t { Signed, SignedAgain, Binary, Positive, Large, Zeros };

float probe_value(Probe probe, DType dtype, float level, float unit) {
  if (probe == Probe::Zeros) return 0;
  if (probe == Probe::Large) return std::floor(128 * level * unit);  // Pixels that fit int8 too.
  if (probe == Probe::Binary || !is_float(dtype)) return unit < level ? 1 : 0;
  return level * (probe == Probe::Positive ? 0.25F + unit : 2 * unit - 1);
}

std::vector<float> probe_values(Probe probe, const Layout& layout, std::size_t port) {
  std::vector<float> values(static_cast<std::size_t>(element_count(layout.shape)));
  // Each input has a mean of its own, so that two exchanged ones show even after a reduction.
  const auto level =
      static_cast<float>(0.9 - 0.6 * std::fmod(0.618 * static_cast<double>(port), 1));
  std::uint64_t state = probe == Probe::SignedAgain ? ~port : port + 1;
  for (float& value : values) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    value = probe_value(probe, layout.dtype, level, static_cast<float>(state >> 40) * 0x1p-24F);
  }
  return values;
}

ProbeValues probe_inputs(Probe probe, const Executable& executable) {
  ProbeValues inputs;
  for (const Layout& layout : executable.inputs())
    inputs.push_back(probe_values(probe, layout, inputs.size()));
  return inputs;
}

/// A function on one device.
struct Subject {
  /// The outputs, and then the states as the run leaves them.
  ProbeValues run(const ProbeValues& values) const {
    std::vector<View> inputs;
    for (const Layout& layout : executable.inputs()) {
      const float* dense = values[inputs.size()].data();
      inputs.push_back(allocate_view(layout, allocator));
      Conversion(Layout::dense(DType::Float32, layout.shape), layout)
          .run(dense, inputs.back().buffer->data());
    }
    std::vector<View> written;
    for (const Layout& layout : executable.outputs()) {
      written.push_back(allocate_view(layout, allocator));
      // All ones is a NaN, so a float that is never written cannot pass for a result.
      std::memset(written.back().buffer->data(), 0xff, layout.size);
    }
    executable.bind(inputs, written)->run();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (function.body.params[i]->type.is_state()) written.push_back(inputs[i]);
    }

    ProbeValues results;
    for (const View& view : written) {
      results.emplace_back(static_cast<std::size_t>(element_count(view.layout.shape)));
      Conversion(view.layout, Layout::dense(DType::Float32, view.layout.shape))
          .run(view.buffer->data(), results.back().data());
    }
    return results;
  }

  /// Empty if the values make an index that is out of range.
  ProbeValues run_if_valid(const ProbeValues& values) const {
    try {
      return run(values);
    } catch (const InputError&) {
      return {};
    }
  }

  const mil::Function& function;
  Executable& executable;
  const Backend* allocator = nullptr;
};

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

std::shared_ptr<Executable> load_emulation(const mil::Function& function,
                                           emulator::Products products) {
  try {
    return emulator::backend(status().chip, products).load(function, {}).executable;
  } catch (const CompileError& error) {
    fail<DeviceError>("verify cannot emulate the program (", error.what(),
                      "); verify=False runs it unchecked");
  }
}

class Verifier {
 public:
  Verifier(Executable& loaded, const mil::Function& function,
           const std::optional<mil::Function>& feeder, emulator::Products products)
      : function_(function),
        feeder_(feeder),
        emulated_feeder_(feeder ? load_emulation(*feeder, emulator::Products::Quick) : nullptr),
        emulated_(load_emulation(function, products)),
        emulation_{function, *emulated_},
        engine_{function, loaded, &backend()},
        at_rest_(engine_.run(inputs_for(Probe::Zeros))),
        verdicts_(at_rest_.size()) {}

  void verify() {
    for (const Probe probe : {Probe::Signed, Probe::Binary, Probe::Positive}) {
      if (!all(&Verdict::confirmed)) weigh(probe);
    }
    for (std::size_t i = 0; i < verdicts_.size(); ++i) {
      const Verdict& verdict = verdicts_[i];
      if (!verdict.confirmed && is_disputed(verdict)) reject(i, verdict.error);
    }
    if (std::ranges::any_of(verdicts_, is_disputed)) review_overruled();
    if (!all(&Verdict::moved)) try_large_values();
  }

 private:
  /// A result stands once some probe bears it out, and falls if one contradicts it and none does.
  struct Verdict {
    double error = 0;
    bool confirmed = false;
    bool moved = false;  ///< A probe took it far from what zeros give, so lost inputs would show.
  };

  static bool is_disputed(const Verdict& verdict) { return verdict.error > kGrossError; }

  bool all(bool Verdict::*flag) const {
    return std::ranges::all_of(verdicts_, [&](const Verdict& verdict) { return verdict.*flag; });
  }

  ProbeValues inputs_for(Probe probe) const {
    if (!feeder_) return probe_inputs(probe, engine_.executable);
    return Subject{*feeder_, *emulated_feeder_}.run(probe_inputs(probe, *emulated_feeder_));
  }

  void weigh(Probe probe) {
    const ProbeValues inputs = inputs_for(probe);
    const ProbeValues expected = emulation_.run_if_valid(inputs);
    if (expected.empty()) return;
    const ProbeValues got = engine_.run(inputs);
    for (std::size_t i = 0; i < got.size(); ++i) {
      Verdict& verdict = verdicts_[i];
      const Agreement agreement = compare_output(got[i], expected[i]);
      // A few zeros and ones can agree by chance, even through wrong strides.
      const bool telling = probe != Probe::Binary || got[i].size() >= 16;
      const double allowed = is_disputed(verdict) ? kErrorToOverrule : kGrossError;
      if (agreement.informative && telling && agreement.error <= allowed) {
        verdict.confirmed = true;
        verdict.moved |= compare_output(at_rest_[i], expected[i]).error > kGrossError;
      }
      verdict.error = std::max(verdict.error, agreement.error);
    }
  }

  /// The engine's gross error in each result, or 0. It counts only where the CPU bears out the
  /// emulation, which is otherwise no guide: the values may be too much for fp16, or make no sense.
  std::vector<double> proven_errors(Probe probe) const {
    std::vector<double> errors(verdicts_.size());
    const ProbeValues inputs = inputs_for(probe);
    ProbeValues expected = emulation_.run_if_valid(inputs);
    if (expected.empty()) return errors;
    const ProbeValues got = engine_.run(inputs);
    ProbeValues exact;
    for (std::size_t i = 0; i < got.size(); ++i) {
      if (compare_output(got[i], expected[i]).error <= kGrossError) continue;
      if (exact.empty()) {
        exact =
            Subject{function_, *cpu::backend().load(function_, {}).executable}.run_if_valid(inputs);
      }
      if (exact.empty()) break;
      const Agreement range = compare_output(expected[i], exact[i]);
      if (!range.informative || range.error > kErrorToOverrule) continue;
      for (std::size_t j = 0; j < exact[i].size(); ++j) {
        if (std::isnan(exact[i][j])) expected[i][j] = exact[i][j];
      }
      const double error = compare_output(got[i], expected[i]).error;
      if (error > kGrossError) errors[i] = error;
    }
    return errors;
  }

  // A probe can agree because it shows little: any long attention gives about the mean of positive
  // values. It takes two draws to say so, since one can put a value right on a threshold.
  void review_overruled() const {
    const std::vector<double> first = proven_errors(Probe::Signed);
    const std::vector<double> second = proven_errors(Probe::SignedAgain);
    for (std::size_t i = 0; i < first.size(); ++i) {
      if (first[i] > 0 && second[i] > 0) reject(i, first[i]);
    }
  }

  // To a program that divides pixels by 255, the other probes are all black images.
  void try_large_values() const {
    const std::vector<double> errors = proven_errors(Probe::Large);
    for (std::size_t i = 0; i < errors.size(); ++i) {
      if (!verdicts_[i].moved && errors[i] > 0) reject(i, errors[i]);
    }
  }

  [[noreturn]] void reject(std::size_t result, double error) const {
    const std::vector<Layout>& outputs = engine_.executable.outputs();
    fail<Mismatch>("verify failed: on probe inputs, the engine's ",
                   result < outputs.size()
                       ? cat("output ", result, " of shape ", outputs[result].shape)
                       : cat("state ", result - outputs.size()),
                   " differs from its emulation by a relative error of ",
                   std::round(error * 100) / 100, ", where ", kGrossError,
                   " is allowed. Please report this, with the result of `aneext selftest`");
  }

  const mil::Function& function_;
  const std::optional<mil::Function>& feeder_;
  std::shared_ptr<Executable> emulated_feeder_;
  std::shared_ptr<Executable> emulated_;
  Subject emulation_;
  Subject engine_;
  ProbeValues at_rest_;
  std::vector<Verdict> verdicts_;
};

}  // namespace

void verify(Executable& loaded, const mil::Function& function,
            const std::optional<mil::Function>& feeder) {
  try {
    // Sums in fp32 are several times quicker to emulate, and nearly always close enough.
    Verifier(loaded, function, feeder, emulator::Products::Quick).verify();
  } catch (const Mismatch&) {
    // The probes may only have made products too small for the engine (R64).
    Verifier(loaded, function, feeder, emulator::Products::Exact).verify();
  }
}

}  // namespace aneext::backends::ane
