#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "backends/inquiry.hpp"

namespace aneext::compiler {
class Excerpts;
}

// Finds the ops that make a segment fail, by trying parts of it on the device.
namespace aneext::runtime {

/// Ops that have the fault when they are a function by themselves.
struct Culprit {
  std::vector<std::size_t> positions;  ///< As `Excerpts` counts them.
  bool is_minimal = true;              ///< False if the compiles ran out before it was narrowed.
};

/// What the searches for one program have found. Layers repeat, and so do specialisations, so ops
/// that are like a culprit are tried first.
struct Suspects {
  struct Record {
    int failures = 0;
    bool has_passed = false;
  };

  std::set<std::size_t> lengths;        ///< Of the runs of ops below.
  std::set<std::string> names;          ///< These outlast a change of shapes.
  std::map<std::string, Record> forms;  ///< See `Excerpts::form`.
};

/// The searches for one plan, which share one allowance of compiles.
class CulpritSearch {
 public:
  explicit CulpritSearch(Suspects& suspects) : suspects_(suspects) {}

  /// Empty if no op is to blame. The rest of the segment may hold more that are refused, which
  /// show when it is loaded without these. Throws `DeviceError` if the machine cannot hold a trial.
  std::vector<Culprit> find(const compiler::Excerpts& ops, backends::Inquiry& inquiry);

  /// Whether a search found that the device fails even on a trivial function.
  bool is_device_broken() const { return device_works_ == false; }

 private:
  class Trials;

  Suspects& suspects_;
  int compiles_left_ = 64;  ///< A process is reported to get about 119 (R47).
  std::optional<bool> device_works_;
};

}  // namespace aneext::runtime
