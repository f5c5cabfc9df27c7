#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "compiler/compilation.hpp"
#include "compiler/precision/trial.hpp"

// Running a compilation, or a piece of it, as the chip and the CPU would.
namespace aneext::compiler {

/// The values of the prepared body during one run.
class Memory {
 public:
  Constants read(const Values& values) const;
  void write(const Values& values, const Constants& contents);
  void forget(const ValuePtr& value) { contents_.erase(value.get()); }

 private:
  std::unordered_map<const mil::Value*, mil::ConstantPtr> contents_;
};

/// A connected cluster, loaded for `device`. Both references must outlive it.
class ClusterRunner {
 public:
  ClusterRunner(Compilation& compilation, const Cluster& cluster, Device device);
  void run(Memory& memory) const;

 private:
  Constants run_on_engine(const Runner& runner, const Constants& arguments) const;

  const Target& target_;
  const Cluster& cluster_;
  bool on_engine_ = false;
  std::optional<Runner> runner_;  ///< None if it only narrows a float, which the CPU never does.
};

/// Every segment of a compilation, which must outlive it.
class Emulation {
 public:
  explicit Emulation(Compilation& compilation);

  /// Whether the engine's ports take these, as a run's conversions would.
  bool inputs_fit(const Constants& arguments) const;

  /// The results of the prepared body. Throws `InputError` for an index out of range.
  Constants run(Constants arguments) const;

 private:
  const mil::Block& body_;
  ValueSet masks_;
  ValueSet at_ports_;
  std::vector<ClusterRunner> runners_;
};

}  // namespace aneext::compiler
