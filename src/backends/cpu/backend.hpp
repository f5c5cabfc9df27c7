#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "core/chip.hpp"
#include "mil/ir.hpp"

namespace aneext::backends::cpu {

class WeightCache;

/// Lets the programs loaded with it share packed and widened weights. Safe from many threads.
std::shared_ptr<WeightCache> make_weight_cache();

struct Options {
  int threads = 0;  ///< 0 chooses for the machine.
  /// Computes as this chip does: nothing is fused, and every fp16 result is rounded to fp16.
  std::optional<Chip> emulate = {};
  std::shared_ptr<WeightCache> weights = {};  ///< Null for a cache of the program's own.
};

/// Plans `function`, which need not be normalised. Its ports prefer dense layouts of their declared
/// dtypes. Throws `CompileError`, naming every op that has no kernel or whose shape is not fixed.
std::shared_ptr<Executable> load(mil::Function function, const Options& options = {});

/// Zeroed host memory, aligned to 64 bytes.
std::shared_ptr<Buffer> allocate(std::size_t bytes);

/// The results, in their declared dtypes, of an op whose operands are all constants and whose
/// results are tensors of fixed shapes. Throws `CompileError`, for a bad value such as an index
/// too.
std::vector<mil::ConstantPtr> evaluate(const mil::Op& op);

/// Whether the CPU can run ops of this kind.
bool has_kernel(const std::string& kind);

/// Whether `executable` is the CPU's, and a run of it takes only a few microseconds.
bool is_brief(const Executable& executable);

struct OpTiming {
  std::string kind;         ///< After fusion, so it can stand for several of the model's ops.
  std::string description;  ///< As `mil::Op::describe` gives it.
  std::uint64_t start_nanoseconds = 0;  ///< Since the run began.
  std::uint64_t nanoseconds = 0;
};

/// Runs a CPU binding once, timing each op that does any work. Empty, with no run, for a binding of
/// another device.
std::vector<OpTiming> profile(Binding& binding);

}  // namespace aneext::backends::cpu
