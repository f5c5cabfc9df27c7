#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/step_binder.hpp"

namespace aneext::runtime {

/// The shapes that a call has, before it is padded to a bucket.
struct TrueShapes {
  std::vector<Shape> inputs;
  std::vector<Shape> outputs;
};

/// The tensors that a request shows, in the order of a plan's ports. They outlast any plan.
struct PortViews {
  std::vector<backends::View> inputs = {};
  std::vector<backends::View> outputs = {};
  std::vector<backends::View> states = {};
  std::vector<bool> is_carried = {};  ///< For each input.
  /// The request's own, which says in each run how much of each tensor is no padding.
  const std::shared_ptr<const TrueShapes>* true_shapes = nullptr;
};

/// One plan over a request's tensors, copying those that it cannot take as they lie. Its steps
/// change no state; `commit` does.
class Route {
 public:
  Route(std::shared_ptr<LoadedPlan> loaded, PortViews ports);
  Route(const Route&) = delete;
  Route& operator=(const Route&) = delete;

  /// Once. They must not outlive this. In a guarded plan an `InputError` may come of an overflow,
  /// so they keep it for `error`, and skip the CPU's remaining work.
  std::vector<BoundStep> take_steps() { return std::move(steps_); }

  // These concern the last run of the steps. None but `results` allocates.
  const std::exception_ptr& error() const { return error_; }
  bool is_admitted() const;
  bool is_all_zeros() const;  ///< Its inputs and states.
  bool saw_infinity() const;
  void widen_envelope(double error, double room) const;
  void commit() const;
  /// Dense copies of what `commit` would leave in the outputs, and then in the states.
  std::vector<backends::View> results() const;

  const std::shared_ptr<LoadedPlan>& loaded() const { return loaded_; }
  const PortViews& ports() const { return ports_; }
  /// Null unless the last run was padded.
  const TrueShapes* true_shapes() const { return ports_.true_shapes->get(); }

 private:
  struct Reading {
    const std::byte* high = nullptr;  ///< Null if `source` must be read.
    const std::byte* low = nullptr;
    std::optional<backends::View> source = {};
    bool is_fed_back = false;  ///< It may grow without a check.
    compiler::Watch::Kind kind = compiler::Watch::Kind::Inner;
    std::optional<std::size_t> output = {};  ///< That which `source` is the whole of.
  };

  void bind_steps();
  void locate_readings();
  std::vector<BoundStep> bind_commits(std::span<const backends::View> outputs,
                                      std::span<const backends::View> states) const;
  bool waits_for_commit(std::size_t output) const;
  bool is_in_envelope() const;
  bool holds_news(std::size_t input) const;
  float filled_share(std::size_t input) const;
  Extremes read(const Reading& reading) const;

  const std::shared_ptr<LoadedPlan> loaded_;
  const PortViews ports_;
  Storage storage_;
  std::vector<BoundStep> steps_;
  std::vector<BoundStep> commits_;
  std::vector<Reading> readings_;
  std::exception_ptr error_;
};

}  // namespace aneext::runtime
