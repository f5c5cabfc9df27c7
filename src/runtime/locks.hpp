#pragma once

#include <mutex>

// Locks that a forked child cannot hang on.
namespace aneext::runtime {

/// Holds the one lock over every program's lists and pools, which `fork` also takes. While it is
/// held nothing may block, warn, or destroy a request or a program.
class BriefLock {
 public:
  BriefLock();
  BriefLock(const BriefLock&) = delete;
  BriefLock& operator=(const BriefLock&) = delete;
  ~BriefLock();
};

/// A mutex for long work, such as compiling. Never wait for it with Python's lock held.
class SlowMutex {
 public:
  /// Throws `Error` in a child that was forked while another thread had it.
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
  // Guarded by `BriefLock`.
  int users_ = 0;
  long process_ = 0;
};

}  // namespace aneext::runtime
