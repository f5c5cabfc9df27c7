#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/plan.hpp"
#include "runtime/guard/envelope.hpp"
#include "runtime/parameters.hpp"

namespace aneext::runtime {

using compiler::TensorId;

/// A plan whose segments are loaded, and what the requests that run it share.
struct LoadedPlan {
  LoadedPlan(compiler::Plan loaded, ParameterValues values);

  /// Brings `shared` up to date, after the parameters have changed.
  void refresh_parameters() const;

  TensorSpec spec(const compiler::PlanPort& port) const;

  /// For messages about a copy: the port that it reads or writes, as in `input "x"`.
  std::string describe_copy(TensorId from, TensorId to) const;

  compiler::Plan plan;  ///< Without the copies into `shared`. It never changes.
  const ParameterValues parameters;
  std::unordered_map<TensorId, backends::View> shared;  ///< The parameters, and their conversions.
  std::unique_ptr<Envelope> envelope;                   ///< Set if the plan is guarded.
  std::atomic<bool> is_replaced = false;                ///< By its guard, with a new one.

 private:
  std::vector<std::unique_ptr<backends::Binding>> parameter_copies_;
};

}  // namespace aneext::runtime
