#pragma once

#include <Python.h>
#include <unistd.h>

namespace aneext::bindings {

/// Releases the GIL while it lives, if asked to.
class WithoutGil {
 public:
  explicit WithoutGil(bool release = true) : thread_(release ? PyEval_SaveThread() : nullptr) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  ~WithoutGil() {
    if (thread_ == nullptr) return;
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      // An exiting interpreter ends a daemon thread here by unwinding it, which would abort the
      // process. The thread sleeps instead, as it does from Python 3.14 on.
      for (;;) pause();
    }
  }

 private:
  PyThreadState* thread_;
};

template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil unlocked;
  return work();
}

}  // namespace aneext::bindings
