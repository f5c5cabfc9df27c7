#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "aneext/device.hpp"
#include "aneext/queue.hpp"
#include "aneext/request.hpp"
#include "aneext/tensor.hpp"

namespace aneext {

namespace runtime {
class ProgramState;
}

using Shapes = std::map<std::string, Shape>;
using Buckets = std::map<std::string, std::vector<std::int64_t>>;
using Tensors = std::map<std::string, Tensor>;

/// A run of ops on one device.
struct Segment {
  Device device = Device::Cpu;
  std::vector<std::string> ops = {};  ///< Their MIL kinds, in order.
  std::string reason = {};            ///< Why they run there.
};

/// Totals since `compile`, over every specialisation. Times are in seconds.
struct Stats {
  bool cache_hit = false;  ///< There is an engine segment, and none had to be compiled.
  double compile_time = 0;
  double load_time = 0;
  std::uint64_t runs = 0;  ///< Failures included.
  std::uint64_t failures = 0;
  double engine_time = 0;      ///< 0 where the system does not report it.
  std::uint64_t cpu_runs = 0;  ///< Those that the CPU answered in the engine's place.
};

/// One timed span of a run. Ops lie inside their segment; the engine does not time single ops.
struct ProfileEntry {
  enum class Kind : std::uint8_t { Segment, Op, Conversion };

  Kind kind = Kind::Segment;
  Device device = Device::Cpu;
  std::string name = {};
  std::string op = {};  ///< The MIL kind of an op.
  double start = 0;     ///< Seconds from the start of the run.
  double duration = 0;
};

/// A shared handle to a loaded program, safe from many threads.
class Program {
 public:
  /// In declared order. States and parameters are not among them.
  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;

  /// `Ane` if any segment runs on the engine. While dimensions are free, this and `placement`
  /// describe the specialisation compiled last.
  Device device() const;
  std::vector<Segment> placement() const;
  Stats stats() const;

  /// Runs once, from zeroed states, converting the inputs and fixing free dimensions by them.
  /// The results are new dense tensors.
  Tensors run(const Tensors& inputs) const;

  /// Free dimensions must be fixed first, by `specialize` or by the tensors of `options.bind`.
  Request request(const RequestOptions& options = {}) const;

  Queue queue(const QueueOptions& options = {}) const;

  /// A program of its own with these input shapes, compiled now. It starts with the present values
  /// of the parameters.
  Program specialize(const Shapes& shapes) const;

  /// Copies new values in, all or none, after waiting for the work in flight.
  void set_parameters(const Tensors& values) const;

  /// Runs once on zeros, so that the first real run pays for nothing extra. It counts as no run.
  void warm_up() const;

  /// Runs on a real input, which pays for its check too, and waits for any plan that it calls for.
  void warm_up(const Tensors& inputs) const;

  /// Waits until no compile goes on in the background; false if `timeout` passes first. Throws what
  /// `compile` would have, if one failed.
  bool ready(std::optional<Seconds> timeout = {}) const;

  /// Times one run on `inputs`, after another that warms it up.
  std::vector<ProfileEntry> profile(const Tensors& inputs) const;

  /// Writes the program as it was given, with the present parameters, for `compile` to load.
  void save(const std::string& folder) const;

  /// Waits for the work in flight and unloads the program. Tensors stay valid. Repeatable.
  void close() const;

  // For the library's own use.
  explicit Program(std::shared_ptr<runtime::ProgramState> impl) : impl_(std::move(impl)) {}
  const std::shared_ptr<runtime::ProgramState>& impl() const { return impl_; }

 private:
  std::shared_ptr<runtime::ProgramState> impl_;
};

}  // namespace aneext
