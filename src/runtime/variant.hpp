#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/loaded_plan.hpp"
#include "runtime/request_state.hpp"

namespace aneext::runtime {

using compiler::TensorId;

/// The present value of each parameter, dense, by name.
using ParameterValues = std::map<std::string, backends::View>;

/// One specialisation of a program, loaded: what every request for it is built from.
struct Variant {
  struct Storage {
    backends::Layout layout;
    /// The layout in which engine ports, real or emulated, see the memory. Only `layout` fits then.
    std::optional<backends::Layout> port = {};
    bool surface = false;
    /// Set for a parameter, or a conversion of one, which all requests share.
    std::optional<backends::View> shared = {};
    int uses = 0;            ///< By the steps of a run.
    bool converted = false;  ///< One of those steps is a copy.
  };

  struct Step {
    std::shared_ptr<backends::Executable> executable;  ///< Null for a copy.
    std::vector<TensorId> inputs;
    std::vector<TensorId> outputs;
    int segment = -1;
    bool engine_ports = false;
    bool copies_mask = false;
  };

  Variant(LoadedPlan loaded, const ParameterValues& values, std::shared_ptr<ProgramCore> program);

  /// Brings the shared tensors up to date, after the parameters have changed.
  void refresh_parameters() const;

  TensorSpec spec(const compiler::NamedTensor& port) const;

  /// For messages about a copy: the port that it reads or writes, as in `input "x"`.
  std::string describe_copy(TensorId from, TensorId to) const;

  std::shared_ptr<ProgramCore> core;
  std::vector<Storage> tensors;
  std::vector<Step> steps;
  std::vector<compiler::Patch> patches;  ///< They follow the steps.
  std::vector<compiler::NamedTensor> inputs;
  std::vector<compiler::NamedTensor> outputs;
  std::vector<compiler::NamedTensor> states;
  std::vector<Segment> placement;
  bool brief = true;
  compiler::Specialization fixed;  ///< What was given to make it.

  // Guarded by `BriefLock`.
  std::vector<std::shared_ptr<RequestState>> idle_requests;
  bool builds_quickly = false;  ///< Whether a new one costs little.
  std::uint64_t last_use = 0;

 private:
  void add_segment(const compiler::Segment& planned, const LoadedSegment& loaded, int index,
                   std::vector<compiler::PlanTensor>& planned_tensors);
  void add_copy(const compiler::Copy& copy);
  void share_parameters(const compiler::Plan& plan, const ParameterValues& values);
  void count_uses();

  std::vector<std::unique_ptr<backends::Binding>> parameter_copies_;
};

}  // namespace aneext::runtime
