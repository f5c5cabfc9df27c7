#pragma once

#include <exception>
#include <string>
#include <utility>

namespace aneext {

/// How a queued request ended: it ran, it failed, or it was cancelled before it started.
class Status {
 public:
  Status() = default;
  explicit Status(std::exception_ptr error, bool cancelled = false)
      : error_(std::move(error)), cancelled_(cancelled) {}

  bool ok() const noexcept { return !error_; }
  bool cancelled() const noexcept { return cancelled_; }

  /// What went wrong; empty if nothing did.
  std::string message() const;

  /// Throws what a synchronous run would have thrown, or `Error` for a cancelled request.
  void throw_if_failed() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::exception_ptr error_;
  bool cancelled_ = false;
};

}  // namespace aneext
