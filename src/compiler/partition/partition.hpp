#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "compiler/ir.hpp"
#include "compiler/lower/lowering.hpp"
#include "compiler/plan.hpp"
#include "compiler/prepare.hpp"
#include "core/limits.hpp"

namespace aneext::compiler {

/// An op of the prepared body, which runs whole on one device.
struct Unit {
  const Op* prepared = nullptr;
  /// It computes a weight, so it has no place of its own: each segment that needs it has a copy.
  bool is_weight = false;
  Lowered lowered = {};
  std::int64_t multiply_adds = 0;

  const Op& op() const { return *prepared; }
  std::size_t source() const { return prepared->origin.source; }
  bool suits_engine() const { return !lowered.refusal; }
  void send_to_cpu(Rule rule, std::string why) {
    if (suits_engine()) lowered = {{}, {}, Note{Verdict::Cpu, rule, std::move(why)}};
  }
};

/// The units that will be one segment. Its inputs and outputs are values of the prepared body.
struct Cluster {
  Device device = Device::Cpu;
  std::vector<std::size_t> units = {};
  Values inputs = {};
  Values outputs = {};
  std::int64_t multiply_adds = 0;
  bool follows_port_limit = false;  ///< Split from the previous cluster by the limit on ports.

  bool has_too_many_ports() const {
    return device == Device::Ane && inputs.size() + outputs.size() > limits::kEnginePorts;
  }
};

/// Keeps away from fp16 the token ids, positions and indices that are held as floats, and what is
/// computed from a constant past its range. Keeps tests for NaN away from the engine.
void keep_values_exact(const mil::Block& body, std::vector<Unit>& units);

/// Keeps on the CPU the way from an input to a scatter's patch, if that only moves data:
/// the engine would round it for nothing, and lose its NaN.
void keep_patches_exact(const Prepared& prepared, std::vector<Unit>& units);

/// Groups the units into as few clusters as pay for their dispatch, in an order in which they can
/// run. Those that could run on the engine but do not are given the reason.
std::vector<Cluster> partition(const mil::Block& body, std::vector<Unit>& units,
                               const Target& target);

/// Sets the inputs and outputs of `clusters`, which must cover every unit but the weights.
void connect(std::vector<Cluster>& clusters, const std::vector<Unit>& units, const Values& results);

/// Splits the connected clusters that have too many ports. One of a single unit may still have.
void split_at_port_limit(std::vector<Cluster>& clusters, const std::vector<Unit>& units,
                         const Values& results);

}  // namespace aneext::compiler
