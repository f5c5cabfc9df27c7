#pragma once

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "aneext/request.hpp"
#include "compiler/plan.hpp"
#include "runtime/program_core.hpp"

namespace aneext::runtime {

struct SpecializedProgram;

/// A step of the plan, over the memory of one request.
struct BoundStep {
  /// The backend that runs it off the CPU, while the caller goes on; otherwise null.
  const backends::Backend* async_backend() const {
    return segment != nullptr && segment->backend->device() != Device::Cpu ? segment->backend
                                                                           : nullptr;
  }

  std::unique_ptr<backends::Binding> binding;
  const compiler::Segment* segment = nullptr;  ///< Null for a copy, or for patches.
};

struct RequestState {
  explicit RequestState(std::shared_ptr<ProgramCore> program) : core(std::move(program)) {}
  ~RequestState();

  /// Marks the request as in flight, until the device has let go. Throws `InputError` if it is
  /// already.
  void begin();
  void end() noexcept { in_flight.store(false, std::memory_order_release); }

  /// Marks it, takes a slot, runs every step and counts the run.
  void run();

  const std::shared_ptr<ProgramCore> core;
  /// In order; there may be none. Use them only between `begin` and `end`: `close` takes them from
  /// an idle request.
  std::vector<BoundStep> steps;
  /// Keeps the plan of a user's request alive, as a `Lease` does for one of the pool.
  std::shared_ptr<SpecializedProgram> specialized;
  Footprint footprint;  ///< Empty for a leased request.
  std::atomic<bool> in_flight = false;

  // These never change once the request is built.
  std::vector<NamedTensor> inputs;
  std::vector<NamedTensor> outputs;
  std::vector<NamedTensor> states;
  /// The declared type of each output. A leased request's tensor can be the engine's fp16 surface
  /// instead, so that a call converts once.
  std::vector<DType> result_dtypes;
  bool brief = false;  ///< It runs on the CPU alone, in a few microseconds.
};

}  // namespace aneext::runtime
