#pragma once

#include <limits>
#include <optional>
#include <string>

#include "compiler/precision/repair.hpp"
#include "compiler/precision/trial.hpp"
#include "runtime/guard/route.hpp"
#include "runtime/loader.hpp"

namespace aneext::runtime {

/// One run that the envelope did not admit, repeated on the CPU.
class Inspection {
 public:
  /// Throws `InputError` if the model itself refuses the inputs. `reference` runs `function`.
  Inspection(const mil::Function& function, const compiler::Runner& reference, const Route& route);

  /// The inputs and the states as they were, without the parameters.
  const compiler::NamedInputs& given() const { return given_; }
  /// For a padded run: the same, with its real rows repeated in place of the padding, which can
  /// hide their errors. None if the model does not take that.
  const std::optional<compiler::NamedInputs>& filled() const { return filled_; }
  /// Why no plan can learn from those, as a clause; empty if one can.
  const std::string& flaw() const { return flaw_; }
  bool is_sample() const { return flaw_.empty(); }

  /// Writes the CPU's outputs and states.
  void answer(const PortViews& ports) const;

  struct Verdict {
    bool holds = false;    ///< The engine's answer may stand.
    bool vouches = false;  ///< So may those of runs like this one.
    double error = std::numeric_limits<double>::infinity();
    double room = std::numeric_limits<double>::infinity();
    std::string cause = {};  ///< Why it does not vouch, if that was looked into.
  };

  /// Of `route`, which has run a plan of `function`. Looking further than the results costs a few
  /// runs on the CPU, so it is done only if it `may_vouch`, or if they stray and it `needs_cause`.
  Verdict judge(const Route& route, const mil::Function& function, const ProgramOptions& options,
                bool may_vouch, bool needs_cause) const;

 private:
  void fill_padding(const mil::Function& function, const compiler::Runner& reference,
                    const Route& route, compiler::NamedInputs all);

  compiler::NamedInputs given_;
  std::optional<compiler::NamedInputs> filled_;
  std::string flaw_;
  compiler::Constants arguments_;
  compiler::Constants filled_arguments_;
  compiler::Constants expected_;  ///< The outputs, and then the states.
};

}  // namespace aneext::runtime
