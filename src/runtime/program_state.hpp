#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "aneext/program.hpp"
#include "runtime/loader.hpp"
#include "runtime/locks.hpp"
#include "runtime/plan_store.hpp"
#include "runtime/specialized_program.hpp"
#include "runtime/stages/staged_program.hpp"
#include "runtime/views.hpp"

namespace aneext::runtime {

/// What the handles of one `Program` share: its function, parameters and specialisations. Safe from
/// many threads. Call nothing that compiles or waits with Python's lock held.
class ProgramState {
 public:
  /// Loads `function` now if its shapes are fixed. `seconds` were already spent compiling it.
  ProgramState(mil::Function function, ProgramOptions options, double seconds);

  struct Call {
    std::shared_ptr<SpecializedProgram> specialized;
    /// Set if the arrays are to be padded to a bucket.
    std::shared_ptr<const TrueShapes> true_shapes = {};
  };

  /// For a call's arrays, in declared order. It compiles if need be.
  Call prepare_call(std::span<const ArrayRef> arrays);

  /// The specialisation for a request with these bound tensors.
  std::shared_ptr<SpecializedProgram> specialized_for(const Tensors& bound);

  /// The loaded specialisations, or if there is none, that of the model's default shapes.
  std::vector<std::shared_ptr<SpecializedProgram>> specializations_to_warm();

  /// The loaded specialisation that the arrays' shapes alone select, or null. Hold `BriefLock`.
  const std::shared_ptr<SpecializedProgram>* find_by_shapes(std::span<const ArrayRef> arrays);

  /// The function with the present values of its parameters.
  mil::Function snapshot();

  std::shared_ptr<ProgramState> specialize(const Shapes& shapes);
  void set_parameters(const NamedArrays& arrays);
  bool ready(std::optional<Seconds> timeout);
  void close();

  Device device() const;
  std::vector<Segment> placement() const;
  Stats stats() const;

  const std::shared_ptr<ProgramCore> core = std::make_shared<ProgramCore>();
  // These never change once the program is built.
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<TensorSpec> states;

 private:
  void describe_ports();
  void require_open() const { core->slots.require_open(); }
  std::shared_ptr<SpecializedProgram> find_or_load(const transforms::Specialization& fixed);
  std::shared_ptr<SpecializedProgram> find(const transforms::Specialization& fixed);
  std::shared_ptr<SpecializedProgram> load(const transforms::Specialization& fixed,
                                           LoadReport& report);
  void make_room();
  Call prepare_padded_call(const Shapes& shapes, std::span<const ArrayRef> arrays);
  void check_first_padding(SpecializedProgram& specialized, std::span<const ArrayRef> arrays);

  Shapes default_shapes_;
  bool is_fixed_ = true;     ///< One specialisation serves every call.
  bool by_shapes_ = true;    ///< The shapes of the inputs say which serves a call.
  std::size_t buckets_ = 0;  ///< How many combinations there are.
  std::atomic<std::uint64_t> parameter_version_ = 1;
  const bool uses_engine_;
  const double seconds_before_;
  const std::shared_ptr<PlanStore> store_;
  const std::shared_ptr<StageLoader> loader_;

  SlowMutex mutex_;
  // Guarded by `mutex_`.
  mil::Function function_;
  ProgramOptions options_;
  std::size_t shapes_compiled_ = 0;  ///< By Apple's compiler.

  // Guarded by `BriefLock`.
  std::vector<std::shared_ptr<SpecializedProgram>> specializations_;
  std::uint64_t clock_ = 0;
  struct Padding {
    Shapes padded;
    std::shared_ptr<const TrueShapes> true_shapes;
  };
  std::map<Shapes, Padding> paddings_;  ///< By the shapes of a call.
};

}  // namespace aneext::runtime
