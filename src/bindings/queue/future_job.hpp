#pragma once

#include <optional>
#include <vector>

#include "aneext/request.hpp"
#include "bindings/bindings.hpp"
#include "runtime/lease.hpp"
#include "runtime/queue/job.hpp"

namespace aneext::bindings {

/// A job whose outcome goes to a future of aneext/_future.py. Its methods need the GIL, and its
/// destructor does not.
class FutureJob final : public runtime::Job {
 public:
  FutureJob(const Request& request, std::optional<EventPoint> wait,
            std::optional<EventPoint> signal);
  FutureJob(runtime::Lease lease, bool by_name, std::optional<EventPoint> wait,
            std::optional<EventPoint> signal);

  /// Keeps `future` until it is delivered, and `payload` too if it is the result.
  void attach(py::handle future, py::handle ticket, py::handle payload);

  /// Undoes `attach`.
  void detach();

  /// Gives the future its outcome, if the job has ended. Any thread may get here before the
  /// delivery thread, which alone runs the callbacks.
  void resolve();

  /// Keeps `callback` for the delivery; false if the future has its outcome already.
  bool add_callback(py::handle callback);
  std::vector<py::object> take_callbacks();

  void deliver() override;

 private:
  py::object read_result();

  runtime::Lease lease_;
  bool by_name_ = false;
  bool resolved_ = false;
  int readers_ = 0;  ///< Copying the outputs can release the GIL.
  // Owned, but leaked if the interpreter exits first.
  py::handle future_;
  py::handle request_object_;
  std::vector<py::handle> callbacks_;
};

}  // namespace aneext::bindings
