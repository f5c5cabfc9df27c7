#include "bindings/interpreter.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "bindings/without_gil.hpp"
#include "runtime/queue/scheduler.hpp"

namespace aneext::bindings {

namespace {

// At exit, how long the work in flight gets to finish, and then the cancelled to be delivered.
constexpr Seconds kExitGrace{1.0};
constexpr Seconds kExitDeliveryGrace{0.1};

std::atomic<bool> queues_wound_down = false;
std::atomic<int> threads_awaiting_gil = 0;

/// Python ends a thread that asks for the GIL during finalisation by unwinding it, which would run
/// our destructors without the GIL. Such a thread sleeps here instead, until the process ends.
void park_if_unwound(FunctionRef<void> python_call) {
  struct Guard {
    ~Guard() {
      while (!returned) pause();
    }
    bool returned = false;
  } guard;
  python_call();
  guard.returned = true;
}

bool thread_has_gil() {
  return PyGILState_GetThisThreadState() != nullptr && PyGILState_Check() != 0;
}

void sleep_without_gil(FunctionRef<void> sleep) {
  const WithoutGil unlocked(thread_has_gil());
  sleep();
}

void raise_pending_signal() {
  if (thread_has_gil()) {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    return;
  }
  PyThreadState* const state = PyGILState_GetThisThreadState();
  if (state == nullptr || queues_wound_down) return;
  park_if_unwound([&] { PyEval_RestoreThread(state); });
  std::exception_ptr raised;
  if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(py::error_already_set());
  PyEval_SaveThread();
  if (raised) std::rethrow_exception(raised);
}

/// The Python thread state of one of our threads. Making one for each batch would be slow.
class Visitor {
 public:
  Visitor() = default;
  Visitor(const Visitor&) = delete;
  Visitor& operator=(const Visitor&) = delete;
  ~Visitor() {
    if (state_ != nullptr && enter()) {
      park_if_unwound([] { PyGILState_Release(PyGILState_UNLOCKED); });
    }
  }

  bool enter() {
    ++threads_awaiting_gil;
    const bool welcome = !queues_wound_down;
    if (welcome && state_ != nullptr) {
      PyEval_RestoreThread(state_);
    } else if (welcome) {
      PyGILState_Ensure();
    }
    --threads_awaiting_gil;
    return welcome;
  }

  void leave() { state_ = PyEval_SaveThread(); }

 private:
  PyThreadState* state_ = nullptr;
};

void shut_out_our_threads() {
  queues_wound_down = true;
  sleep_without_gil([] {
    while (threads_awaiting_gil != 0) std::this_thread::yield();
  });
}

void wind_down_queues() {
  runtime::Scheduler& scheduler = runtime::Scheduler::instance();
  try {
    if (!scheduler.drain_all(kExitGrace)) {
      scheduler.cancel_unstarted(nullptr);
      scheduler.drain_all(kExitDeliveryGrace);
    }
  } catch (const std::exception&) {
    shut_out_our_threads();
    throw;
  }
  shut_out_our_threads();
}

}  // namespace

void attach_to_interpreter() {
  host() = {sleep_without_gil, raise_pending_signal};
  pthread_atfork(nullptr, nullptr, [] { threads_awaiting_gil = 0; });
  py::module_::import("atexit").attr("register")(py::cpp_function(wind_down_queues));
}

bool interpreter_exiting() { return queues_wound_down; }

void with_interpreter(FunctionRef<void> work) {
  thread_local Visitor visitor;
  if (!visitor.enter()) return;
  work();
  visitor.leave();
}

bool call_unattended(py::handle function, py::handle argument) {
  bool returned = false;
  park_if_unwound([&] {
    PyObject* const result = PyObject_CallFunctionObjArgs(function.ptr(), argument.ptr(), nullptr);
    returned = result != nullptr;
    Py_XDECREF(result);
  });
  return returned;
}

}  // namespace aneext::bindings
