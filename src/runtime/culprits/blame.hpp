#pragma once

#include <string>
#include <vector>

#include "backends/inquiry.hpp"
#include "compiler/compilation.hpp"
#include "compiler/excerpts.hpp"
#include "runtime/culprits/search.hpp"

namespace aneext::runtime {

/// What to do about a segment that failed, and what to tell the user.
struct Blame {
  std::vector<compiler::CpuOps> cpu_ops = {};  ///< Empty if no op is to blame.
  std::string names = {};
  bool blames_watches = false;  ///< The segment fails with the guard's ops, and not without them.
};

/// From the inquiry's earlier findings, or else from a search, which it then remembers.
Blame find_blame(const compiler::Excerpts& ops, backends::Inquiry& inquiry, CulpritSearch& search);

}  // namespace aneext::runtime
