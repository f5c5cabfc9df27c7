#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "backends/ane/driver/object.hpp"
#include "failure.hpp"
#include "program.hpp"

// Evaluation: the permits, the 127 slots, the engine's one queue, and the faults.
namespace aneext_double {

struct EventPoint {
  std::atomic<std::uint64_t>* counter;
  std::uint64_t value;
};

/// What the driver sees of an `_ANERequest`.
class DriverRequest {
 public:
  DriverRequest() = default;
  DriverRequest(const DriverRequest&) = delete;
  DriverRequest& operator=(const DriverRequest&) = delete;
  virtual ~DriverRequest() = default;

  virtual bool has_handler() const = 0;
  virtual void call_handler(const Failure& failure) const = 0;
  bool is_valid() const;

  BoundSurfaces surfaces;
  bool indices_match = true;
  std::int64_t procedure = 0;
  std::vector<EventPoint> waits;
  std::vector<EventPoint> signals;
  std::atomic<std::uint64_t> engine_nanoseconds = 0;
};

/// `owner` is the Objective-C object that `request` lives in.
Failure evaluate(const std::shared_ptr<Program>& program, DriverRequest& request, void* owner,
                 bool statistics);

void raise_event(const EventPoint& point);

// As in control.h.
void hold_requests(bool synchronous);
void release_requests(std::int64_t count, bool newest_first);
void let_stuck_requests_go();

/// Two for the process. Evaluations through `_ANEClient` take one.
class Permit {
 public:
  Permit();
  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;
  ~Permit();

  explicit operator bool() const { return taken_; }

 private:
  bool taken_;
};

/// Where a blocking evaluation waits while the gate is closed to those too.
void pass_synchronous_gate();

}  // namespace aneext_double
