#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "compiler/cpu_ops.hpp"
#include "compiler/partition/partition.hpp"
#include "compiler/precision/watch_choice.hpp"
#include "compiler/prepare.hpp"

namespace aneext::compiler {

/// Throws `CompileError`, naming the input or the op, if a shape is free.
void require_static_shapes(const mil::Function& function);

/// A port of a CPU function: a value of the prepared body, in the type that its tensor has.
struct TypedPort {
  ValuePtr value;
  DType dtype;
};

struct CompilationOptions {
  std::optional<mil::Calibration> calibration = {};  ///< In place of the function's own.
  bool guard = false;                                ///< The engine's segments get watches.
};

/// Every decision about one function on one chip. Plans and reports are read off it.
class Compilation {
 public:
  /// `function` is specialised, and must outlive this.
  Compilation(const mil::Function& function, Chip chip, const CompilationOptions& options);

  /// Moves these ops, and forms the clusters again. Only what cannot do without them follows: a
  /// piece that they cut off stays on the engine, however small. False if there were too many
  /// pieces for that, so that those which do not pay for a dispatch have gone too.
  bool keep_on_cpu(const std::vector<CpuOps>& requests);

  /// Whether `keep_on_cpu` moved it.
  bool is_kept(std::size_t unit) const { return kept_.contains(unit); }

  const mil::Function& source() const { return source_; }
  const Target& target() const { return target_; }
  const Prepared& prepared() const { return prepared_; }
  const std::vector<Unit>& units() const { return units_; }
  const std::vector<Cluster>& clusters() const { return clusters_; }

  /// The legal function of an engine cluster; an empty one for a CPU cluster.
  const mil::Function& engine_function(std::size_t cluster) const { return functions_[cluster]; }

  /// Whether an activation is the engine's own table, whose error grows as its results shrink.
  bool uses_tables() const { return lowering_.uses_tables(); }

  /// False without the option, or if the engine only moves and picks fp16 values.
  bool is_guarded() const { return is_guarded_; }
  /// Samples of about these shapes were measured, and judged as it is planned.
  bool is_sampled() const { return is_sampled_; }
  /// Empty unless it is guarded, and the cluster is the engine's.
  const Watches& watches(std::size_t cluster) const { return watches_[cluster]; }

  /// Takes the watches' ops out of the segments, for an engine that fails on them.
  void stop_reporting();

  /// Builds the engine function of any cluster, with one more output if it has `watches`. Adds to
  /// `notes`, by unit index.
  mil::Function legalize(const Cluster& cluster, Notes& notes,
                         const std::vector<Watch>& watches = {});

  /// The prepared ops of `cluster`, with the weights that they need and casts at the ports.
  mil::Function cpu_function(const Cluster& cluster, const std::vector<TypedPort>& inputs,
                             const std::vector<TypedPort>& outputs) const;

 private:
  void form_clusters(const Target& costs);
  bool legalize_clusters(const Target& costs);
  bool computes_exactly() const;
  mil::Function legalize_watched(const Cluster& cluster, const WatchChoice& choice, Notes& notes);

  const mil::Function& source_;
  const Target& target_;
  Prepared prepared_;
  Lowering lowering_;
  std::vector<Unit> units_;
  std::unordered_map<const mil::Value*, std::size_t> weight_units_;
  std::set<std::size_t> kept_;
  std::vector<Cluster> clusters_;
  std::vector<mil::Function> functions_;
  const bool wants_guard_;
  bool is_guarded_ = false;
  bool is_sampled_ = false;
  bool reports_ = true;
  std::vector<Watches> watches_;
};

}  // namespace aneext::compiler
