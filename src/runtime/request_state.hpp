#pragma once

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "aneext/request.hpp"
#include "backends/backend.hpp"
#include "runtime/program_core.hpp"

namespace aneext::runtime {

struct Variant;

/// One step of a run: a segment, or on the CPU a conversion at a port or a write to a state.
struct Stage {
  std::unique_ptr<backends::Binding> binding;
  Device device = Device::Cpu;
  int segment = -1;  ///< Its index in the placement; -1 for the others.
};

struct RequestState {
  explicit RequestState(std::shared_ptr<ProgramCore> program) : core(std::move(program)) {}
  ~RequestState();

  /// Marks the request as in flight, until the device has let go. Throws `InputError` if it is
  /// already.
  void begin();
  void end() noexcept { in_flight.store(false, std::memory_order_release); }

  /// Marks it, takes a slot, runs every stage and counts the run.
  void run();

  const std::shared_ptr<ProgramCore> core;
  /// In order; there may be none. Use them only between `begin` and `end`: `close` takes them from
  /// an idle request.
  std::vector<Stage> stages;
  std::shared_ptr<Variant> variant;  ///< Set for a user's request; cleared with the stages.
  Footprint footprint;               ///< Empty for a leased request.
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
