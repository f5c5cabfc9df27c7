#include "aneext/queue.hpp"

#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "aneext/program.hpp"
#include "bindings/bindings.hpp"
#include "bindings/future_job.hpp"
#include "bindings/interpreter.hpp"
#include "bindings/payload.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "runtime/queue/scheduler.hpp"

namespace aneext::bindings {

namespace {

using runtime::Scheduler;

/// Called after each batch, so that an event loop is woken once for all its results. Never freed.
py::handle batch_listener;

[[noreturn]] void refuse_queue_argument(const char* name, const char* expected, py::handle value) {
  PyErr_Clear();
  fail<InputError>(name, " must be ", expected, ", not ", std::string(py::repr(value)));
}

Seconds seconds_argument(const char* name, py::handle value) {
  const double seconds = PyFloat_AsDouble(value.ptr());
  if (PyErr_Occurred() != nullptr) refuse_queue_argument(name, "a number of seconds", value);
  return Seconds(seconds);
}

std::optional<Seconds> timeout_argument(py::handle value) {
  if (value.is_none()) return {};
  return seconds_argument("timeout", value);
}

std::uint64_t unsigned_argument(const char* name, const char* expected, py::handle value,
                                std::uint64_t most = UINT64_MAX) {
  const auto index = py::reinterpret_steal<py::object>(PyNumber_Index(value.ptr()));
  const std::uint64_t number = index ? PyLong_AsUnsignedLongLong(index.ptr()) : 0;
  if (PyErr_Occurred() != nullptr || number > most) refuse_queue_argument(name, expected, value);
  return number;
}

std::uint64_t event_value_argument(py::handle value) {
  return unsigned_argument("an event's value", "an integer from 0 to 2**64 - 1", value);
}

std::optional<EventPoint> event_point_argument(const char* name, py::handle value) {
  if (value.is_none()) return {};
  if (!PyTuple_Check(value.ptr()) || PyTuple_GET_SIZE(value.ptr()) != 2 ||
      !py::isinstance<Event>(PyTuple_GET_ITEM(value.ptr(), 0))) {
    refuse_queue_argument(name, "a pair (event, value)", value);
  }
  return EventPoint{py::handle(PyTuple_GET_ITEM(value.ptr(), 0)).cast<Event>(),
                    event_value_argument(PyTuple_GET_ITEM(value.ptr(), 1))};
}

void deliver_with_gil(runtime::Borrowed<void> deliver) {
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
        static_cast<int>(unsigned_argument("depth", "from 1 to 127", depth, INT_MAX)),
        seconds_argument("deadline", deadline)};
    state_ = std::make_shared<runtime::QueueState>(runtime::core_of(*program_.impl()), options,
                                                   deliver_with_gil);
    Scheduler::instance().open(state_);
  }
  FutureQueue(const FutureQueue&) = delete;
  FutureQueue& operator=(const FutureQueue&) = delete;
  ~FutureQueue() { Scheduler::instance().close(*state_); }

  /// A ticket that holds a copy of the payload's arrays. With `quick`, None where that is slow.
  py::object stage(py::handle payload, py::handle wait, py::handle signal, bool quick) const {
    auto after = event_point_argument("wait", wait);
    auto then = event_point_argument("signal", signal);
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
    const std::optional<Seconds> patience = timeout_argument(timeout);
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

void bind_event(py::module_& module) {
  py::class_<Event> event(module, "Event", R"(A timeline fence: a counter that only rises, from 0.

Queued requests wait for it and signal it: `queue.submit(x, wait=(event, 1), signal=(event, 2))`.)");
  event.attr("__module__") = "aneext";
  event.def(py::init<>())
      .def_static(
          "from_metal",
          [](py::handle handle) {
            // An integer, or ctypes' `c_void_p`.
            const auto address = static_cast<std::uintptr_t>(
                unsigned_argument("handle", "the address of an MTLSharedEvent",
                                  py::getattr(handle, "value", handle)));
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            return Event::from_metal(reinterpret_cast<void*>(address));
          },
          py::arg("handle"), "Wrap and retain the `MTLSharedEvent` at this address.")
      .def_property_readonly("value", &Event::value)
      .def(
          "signal",
          [](const Event& self, py::handle value) { self.signal(event_value_argument(value)); },
          py::arg("n"), "Raise the counter to `n`, if it is lower.")
      .def(
          "wait",
          [](const Event& self, py::handle value, py::handle timeout) {
            return self.wait(event_value_argument(value), timeout_argument(timeout));
          },
          py::arg("n"), py::arg("timeout") = py::none(),
          "Block until the counter is at least `n`. Return False if `timeout` seconds pass first.")
      .def("__repr__",
           [](const Event& self) { return cat("<aneext.Event at value ", self.value(), ">"); });
}

}  // namespace

void bind_queue(py::module_& module) {
  attach_to_interpreter();
  bind_event(module);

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
             Scheduler::instance().wait(*self.job, timeout_argument(timeout));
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
