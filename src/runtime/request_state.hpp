#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "aneext/request.hpp"
#include "runtime/guard/route.hpp"
#include "runtime/in_place.hpp"
#include "runtime/program_core.hpp"

namespace aneext::runtime {

class Guard;
struct SpecializedProgram;

struct RequestState {
  explicit RequestState(std::shared_ptr<ProgramCore> program) : core(std::move(program)) {}
  ~RequestState();

  /// Marks the request as in flight, until the device has let go, and takes up its guard's latest
  /// plan. Throws `InputError` if it is in flight already.
  void begin();
  void end() noexcept { in_flight.store(false, std::memory_order_release); }

  /// Marks it, takes a slot, runs every step, and then gives the program's warnings.
  void run(bool counts = true);

  /// An output of a leased request, without what padding added.
  ArrayRef result(std::size_t output) const;

  /// Whether its guard has replaced the plan of its steps.
  bool is_outdated() const;

  /// Gives the program's warnings, but for those about runs of other requests. Throws as `warn`
  /// does.
  void warn_user() const { core->mailbox.deliver(&guarded.by_cpu); }

  /// Puts the steps of the guard's present plan before the carries.
  void follow_guard();

  const std::shared_ptr<ProgramCore> core;
  /// In order; there may be none. Use them only between `begin` and `end`: `close` takes them from
  /// an idle request.
  std::vector<BoundStep> steps;
  /// Keeps the plan of a user's request alive, as a `Lease` does for one of the pool.
  std::shared_ptr<SpecializedProgram> specialized;
  /// What it needs to change plans; `guard` is null if it has none. The steps keep that alive.
  struct Guarded {
    Guard* guard = nullptr;
    PortViews ports = {};
    std::uint64_t generation = 0;
    std::size_t carries = 0;
    bool by_cpu = false;  ///< In the last run.
  } guarded;
  Footprint footprint;        ///< Empty for a leased request.
  Footprint reset_footprint;  ///< The states, which `reset` only writes.
  std::atomic<bool> in_flight = false;

  /// Set by a lease whose inputs were padded to a bucket.
  std::shared_ptr<const TrueShapes> true_shapes;
  InPlacePorts in_place;  ///< Of a leased request.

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
