#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "core/warning.hpp"

namespace aneext::runtime {

/// A program's warnings from inside a run, or from the background. A warning runs the user's code,
/// so it waits here for a thread that holds no lock and no slot.
class Mailbox {
 public:
  /// Drops every warning about precision but the first. With an `address`, it is for one request.
  void post(std::string message, WarningKind kind, const void* address = nullptr);
  bool has_warned_of_precision() const { return has_warned_of_precision_.load(); }

  /// Gives what is for one request to another.
  void forward(const void* from, const void* to);

  /// Throws as `warn` does.
  void deliver(const void* address) {
    if (has_mail_.load(std::memory_order_relaxed)) deliver_all(address);
  }

 private:
  struct Letter {
    std::string message;
    WarningKind kind = WarningKind::General;
    const void* address = nullptr;
  };

  void deliver_all(const void* address);

  std::atomic<bool> has_mail_ = false;
  std::atomic<bool> has_warned_of_precision_ = false;
  std::vector<Letter> mail_;  ///< Guarded by `BriefLock`.
};

}  // namespace aneext::runtime
