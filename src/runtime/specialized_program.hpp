#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/plan.hpp"
#include "runtime/parameters.hpp"
#include "runtime/request_state.hpp"
#include "transforms/specialize.hpp"

namespace aneext::runtime {

using compiler::TensorId;

/// A program for one set of shapes: its loaded plan, and what the requests of that plan share.
struct SpecializedProgram {
  SpecializedProgram(compiler::Plan loaded, const ParameterValues& values,
                     std::shared_ptr<ProgramCore> program);

  /// Brings `shared` up to date, after the parameters have changed.
  void refresh_parameters() const;

  TensorSpec spec(const compiler::PlanPort& port) const;

  /// For messages about a copy: the port that it reads or writes, as in `input "x"`.
  std::string describe_copy(TensorId from, TensorId to) const;

  std::shared_ptr<ProgramCore> core;
  compiler::Plan plan;  ///< Without the copies into `shared`. It never changes.
  std::unordered_map<TensorId, backends::View> shared;  ///< The parameters, and their conversions.
  transforms::Specialization fixed;                     ///< What was given to make it.

  // Guarded by `BriefLock`.
  std::vector<std::shared_ptr<RequestState>> idle_requests;
  bool builds_quickly = false;  ///< Whether a new one costs little.
  std::uint64_t last_use = 0;

 private:
  std::vector<std::unique_ptr<backends::Binding>> parameter_copies_;
};

}  // namespace aneext::runtime
