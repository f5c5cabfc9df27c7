#pragma once

#include <atomic>
#include <deque>
#include <string>
#include <utility>

#include "core/warning.hpp"

namespace aneext::runtime {

/// A program's warnings from inside a run, or from the background. A warning runs the user's code,
/// so it waits here for a thread that holds no lock and no slot.
class Mailbox {
 public:
  /// Drops every warning about precision but the first.
  void post(std::string message, WarningKind kind);
  bool has_warned_of_precision() const { return has_warned_of_precision_.load(); }

  /// Throws as `warn` does.
  void deliver() {
    if (has_mail_.load(std::memory_order_relaxed)) deliver_all();
  }

 private:
  void deliver_all();

  std::atomic<bool> has_mail_ = false;
  std::atomic<bool> has_warned_of_precision_ = false;
  std::deque<std::pair<std::string, WarningKind>> mail_;  ///< Guarded by `BriefLock`.
};

}  // namespace aneext::runtime
