#include "aneext/queue.hpp"

#include <array>
#include <climits>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "aneext/program.hpp"
#include "bindings/arguments.hpp"
#include "bindings/interpreter.hpp"
#include "bindings/queue/future_job.hpp"
#include "bindings/queue/payload.hpp"
#include "core/limits.hpp"
#include "runtime/program_state.hpp"
#include "runtime/queue/scheduler.hpp"

namespace aneext::bindings {

namespace {

using runtime::Scheduler;

/// Called after each batch, so that an event loop is woken once for all its results. Never freed.
py::handle batch_listener;

void deliver_with_gil(FunctionRef<void> deliver) {
  with_interpreter([&] {
    deliver();
    if (batch_listener && !call_unattended(batch_listener)) {
      PyErr_WriteUnraisable(batch_listener.ptr());
    }
  });
}

struct FutureTicket {
  std::shared_ptr<FutureJob> job;
};

class FutureQueue {
 public:
  FutureQueue(Program program, py::handle depth, py::handle deadline, py::type future_type)
      : program_(std::move(program)), future_type_(std::move(future_type)) {
    const QueueOptions options{
        static_cast<int>(unsigned_from_python(depth, "depth", "from 1 to 127", INT_MAX)),
        seconds_from_python(deadline, "deadline")};
    state_ =
        std::make_shared<runtime::QueueState>(program_.impl()->core, options, deliver_with_gil);
    Scheduler::instance().open(state_);
  }
  FutureQueue(const FutureQueue&) = delete;
  FutureQueue& operator=(const FutureQueue&) = delete;
  ~FutureQueue() { Scheduler::instance().close(*state_); }

  /// A ticket that holds a copy of the payload's arrays. With `quick`, None where that is slow.
  py::object stage(py::handle payload, py::handle wait, py::handle signal, bool quick) const {
    auto after = event_point_from_python(wait, "wait");
    auto then = event_point_from_python(signal, "signal");
    if (PyObject_TypeCheck(payload.ptr(), request_type_)) {
      return py::cast(FutureTicket{std::make_shared<FutureJob>(payload.cast<const Request&>(),
                                                               std::move(after), std::move(then))});
    }
    const Payload arrays(program_, payload);
    runtime::Lease lease = quick ? arrays.quick_lease() : arrays.lease();
    if (!lease) return py::none();
    return py::cast(FutureTicket{std::make_shared<FutureJob>(std::move(lease), arrays.by_name(),
                                                             std::move(after), std::move(then))});
  }

  /// The future of a staged payload, or None if no slot came free in time.
  py::object start(const py::object& ticket, py::handle payload, py::handle timeout) {
    if (interpreter_exiting()) throw Error("cannot submit: the interpreter is exiting");
    const std::optional<Seconds> patience = timeout_from_python(timeout);
    const std::shared_ptr<FutureJob>& job = ticket.cast<FutureTicket&>().job;
    // The base class's __init__ builds a lock, which costs more than all the rest.
    auto future = py::reinterpret_steal<py::object>(PyBaseObject_Type.tp_new(
        reinterpret_cast<PyTypeObject*>(future_type_.ptr()), no_arguments_.ptr(), nullptr));
    if (!future) throw py::error_already_set();
    resolve_oldest();

    job->attach(future, ticket, payload);
    bool admitted = false;
    try {
      admitted = Scheduler::instance().submit(state_, job, patience);
    } catch (const std::exception&) {
      job->detach();
      throw;
    }
    if (!admitted) {
      job->detach();
      return py::none();
    }
    recent_[next_recent_] = job;
    next_recent_ = (next_recent_ + 1) % recent_.size();
    return future;
  }

  py::object submit(py::handle payload, py::handle timeout, py::handle wait, py::handle signal) {
    py::object future = start(stage(payload, wait, signal, false), payload, timeout);
    if (future.is_none()) Scheduler::instance().throw_full(*state_);
    return future;
  }

  const std::shared_ptr<runtime::QueueState>& state() const { return state_; }

 private:
  // A thread that only submits keeps the GIL from the delivery thread. If it did not take results
  // out of their leases itself, it would run the pool dry.
  void resolve_oldest() {
    if (const auto oldest = recent_[next_recent_].lock()) oldest->resolve();
  }

  const Program program_;
  const py::type future_type_;
  const py::tuple no_arguments_;
  PyTypeObject* const request_type_ =
      reinterpret_cast<PyTypeObject*>(py::type::handle_of<Request>().ptr());
  std::shared_ptr<runtime::QueueState> state_;
  std::array<std::weak_ptr<FutureJob>, limits::kQueueDepth> recent_;
  std::size_t next_recent_ = 0;
};

}  // namespace

void bind_queue(py::module_& module) {
  attach_to_interpreter();

  py::class_<FutureTicket>(module, "Ticket")
      .def("started", [](const FutureTicket& self) { return self.job->started(); })
      .def("poll", [](const FutureTicket& self) { self.job->resolve(); })
      .def("expedite", [](const FutureTicket& self) { Scheduler::instance().expedite(*self.job); })
      .def("add_callback", [](const FutureTicket& self,
                              py::handle callback) { return self.job->add_callback(callback); })
      .def("require_own",
           [](const FutureTicket& self) { Scheduler::instance().wait(*self.job, Seconds(0)); })
      .def("wait",
           [](const FutureTicket& self, py::handle timeout) {
             Scheduler::instance().wait(*self.job, timeout_from_python(timeout));
             self.job->resolve();
           })
      .def("cancel", [](const FutureTicket& self) {
        // Gives the callbacks of a cancelled future, for the caller to run.
        py::list callbacks;
        if (!Scheduler::instance().cancel(*self.job)) return callbacks;
        self.job->resolve();
        for (const py::object& callback : self.job->take_callbacks()) callbacks.append(callback);
        return callbacks;
      });

  using Self = const FutureQueue&;
  py::class_<FutureQueue>(module, "Queue")
      .def(py::init<Program, py::handle, py::handle, py::type>())
      .def("submit", &FutureQueue::submit)
      .def("stage", &FutureQueue::stage)
      .def("start", &FutureQueue::start)
      .def("announce_room", [](Self self) { Scheduler::instance().announce_room(self.state()); })
      .def("in_flight", [](Self self) { return Scheduler::instance().in_flight(*self.state()); })
      .def("inherited", [](Self self) { return Scheduler::instance().inherited(*self.state()); })
      .def("drain", [](Self self) { Scheduler::instance().drain(*self.state()); })
      .def("close", [](Self self) { Scheduler::instance().close(*self.state()); })
      .def("cancel_unstarted",
           [](Self self) { Scheduler::instance().cancel_unstarted(self.state().get()); });

  module.def("in_callback", &runtime::in_callback);
  module.def("set_batch_listener",
             [](py::handle listener) { batch_listener = listener.inc_ref(); });
}

}  // namespace aneext::bindings
