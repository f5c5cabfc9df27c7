#pragma once

#include <functional>

#include "compiler/partition/partition.hpp"
#include "compiler/precision/trial.hpp"
#include "compiler/precision/watches.hpp"
#include "compiler/prepare.hpp"

namespace aneext::compiler {

/// Chooses for the engine clusters of one prepared body. The references must outlive it.
class WatchChoice {
 public:
  WatchChoice(const mil::Function& source, const Prepared& prepared,
              const std::vector<Unit>& units);

  /// With `reports` false, the engine is asked for nothing.
  Watches choose(const Cluster& cluster, bool reports) const;

 private:
  class Choice;

  const Prepared& prepared_;
  const std::vector<Unit>& units_;
  const UseDef ir_;
  ValueSet masks_;
  ValueSet exponents_;
  ValueSet fitted_;
  ValueSet parameters_;
  ValueSet states_;
};

/// One fp16 tensor, along whose channels lie the extremes of the watches' `mapped` values.
ValuePtr emit_extremes(mil::Emitter& emitter, const std::vector<Watch>& watches,
                       const std::function<ValuePtr(const ValuePtr&)>& mapped);

}  // namespace aneext::compiler
