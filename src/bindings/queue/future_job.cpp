#include "bindings/queue/future_job.hpp"

#include <utility>

#include "bindings/interpreter.hpp"
#include "bindings/queue/payload.hpp"
#include "runtime/queue/scheduler.hpp"

namespace aneext::bindings {

namespace {

struct FutureNames {
  py::handle ticket = PyUnicode_InternFromString("_ticket");
  py::handle outcome = PyUnicode_InternFromString("_outcome");
  py::handle result = PyUnicode_InternFromString("_result");
  py::handle exception = PyUnicode_InternFromString("_exception");
  py::handle watch = PyUnicode_InternFromString("_watch");
  py::handle finished = PyUnicode_InternFromString("FINISHED");
};

const FutureNames& future_names() {
  static const FutureNames names;
  return names;
}

void finish_future(py::handle future, const py::object& result) {
  const FutureNames& names = future_names();
  // No Python code runs between this test and the stores, so the GIL does for the future's lock.
  if (py::len(py::getattr(future, names.watch)) == 0) {
    py::setattr(future, names.result, result);
    py::setattr(future, names.outcome, names.finished);
    py::setattr(future, names.ticket, py::none());
  } else {
    future.attr("_finish")(result, py::none());
  }
}

}  // namespace

FutureJob::FutureJob(const Request& request, std::optional<EventPoint> wait,
                     std::optional<EventPoint> signal)
    : Job(request.impl(), std::move(wait), std::move(signal)) {}

FutureJob::FutureJob(runtime::Lease lease, bool by_name, std::optional<EventPoint> wait,
                     std::optional<EventPoint> signal)
    : Job(lease.request(), std::move(wait), std::move(signal)),
      lease_(std::move(lease)),
      by_name_(by_name) {}

void FutureJob::attach(py::handle future, py::handle ticket, py::handle payload) {
  const FutureNames& names = future_names();
  for (const py::handle name : {names.outcome, names.result, names.exception}) {
    py::setattr(future, name, py::none());
  }
  py::setattr(future, names.watch, py::dict());
  py::setattr(future, names.ticket, ticket);
  future_ = future.inc_ref();
  if (!lease_) request_object_ = payload.inc_ref();
}

void FutureJob::detach() {
  std::exchange(future_, {}).dec_ref();
  std::exchange(request_object_, {}).dec_ref();
}

py::object FutureJob::read_result() {
  if (request_object_) return py::reinterpret_borrow<py::object>(request_object_);
  return copy_outputs(*lease_.request(), by_name_);
}

void FutureJob::resolve() {
  if (resolved_ || !ended()) return;
  const auto future = py::reinterpret_borrow<py::object>(future_);
  py::object result = py::none();
  std::exception_ptr error;
  ++readers_;
  try {
    status().throw_if_failed();
    result = read_result();
    warn_user();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  --readers_;

  if (status().cancelled()) {
    future.attr("_finish_cancelled")();
  } else if (error) {
    future.attr("_finish")(py::none(), to_python_exception(error));
  } else if (!resolved_) {
    finish_future(future, result);
  }
  resolved_ = true;
  // A job that failed may be overdue, with the device still at work on its lease.
  if (readers_ == 0 && status().ok()) lease_ = {};
}

bool FutureJob::add_callback(py::handle callback) {
  if (resolved_) return false;
  callbacks_.push_back(callback);
  callback.inc_ref();
  runtime::Scheduler::instance().expedite(*this);
  return true;
}

std::vector<py::object> FutureJob::take_callbacks() {
  std::vector<py::object> taken;
  taken.reserve(callbacks_.size());
  for (const py::handle callback : callbacks_) {
    taken.push_back(py::reinterpret_steal<py::object>(callback));
  }
  callbacks_.clear();
  return taken;
}

void FutureJob::deliver() {
  try {
    resolve();
  } catch (py::error_already_set& error) {
    error.discard_as_unraisable(py::reinterpret_borrow<py::object>(future_));
  }
  resolved_ = true;
  for (const py::object& callback : take_callbacks()) {
    // Nobody is there to catch even a SystemExit, and the rest of the batch is waiting.
    if (call_unattended(callback, future_)) continue;
    const py::error_already_set raised;
    if (raised.trace()) PyException_SetTraceback(raised.value().ptr(), raised.trace().ptr());
    if (!call_unattended(future_.attr("_log_callback_error"), raised.value())) {
      PyErr_WriteUnraisable(callback.ptr());
    }
  }
  detach();
}

}  // namespace aneext::bindings
