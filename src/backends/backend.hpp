#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "aneext/device.hpp"
#include "aneext/error.hpp"
#include "backends/buffer.hpp"
#include "backends/fence.hpp"
#include "backends/scratch_pool.hpp"
#include "core/chip.hpp"
#include "mil/ir.hpp"
#include "transforms/constant_pool.hpp"

// The seam between the runtime and a device. Validation and queueing live once, above it.
// A `Backend` loads an `Executable`, which with a tensor at each port is a `Binding`, which runs.
namespace aneext::backends {

struct RunReport {
  std::uint64_t engine_nanoseconds = 0;  ///< 0 where the system does not report it.
  std::int64_t loop_iterations = 0;      ///< For the `LoopBudget` of a run of several steps.
};

/// Hears how a submission ends. Both calls can come on any thread, even before `submit` returns,
/// and must only record and wake: never block, submit or unload.
class CompletionHandler {
 public:
  CompletionHandler() = default;
  CompletionHandler(const CompletionHandler&) = delete;
  CompletionHandler& operator=(const CompletionHandler&) = delete;
  virtual ~CompletionHandler() = default;

  /// Comes at most once, and perhaps never. `error` is null on success.
  virtual void completed(std::exception_ptr error, RunReport report) noexcept = 0;

  /// Comes exactly once, last: the device has let go, and the buffers belong to the CPU again.
  virtual void released() noexcept = 0;
};

struct FencePoint {
  std::shared_ptr<Fence> fence = {};  ///< Null for none; otherwise it has a shared event.
  std::uint64_t value = 0;
};

struct OpTiming {
  std::string kind;         ///< After fusion, so it can stand for several of the model's ops.
  std::string description;  ///< As `mil::Op::describe` gives it.
  std::uint64_t start_nanoseconds = 0;  ///< Since the run began.
  std::uint64_t nanoseconds = 0;
};

/// A loaded segment with a tensor at each port. It keeps the segment and the buffers alive, and
/// serves one run or submission at a time.
class Binding {
 public:
  Binding() = default;
  Binding(const Binding&) = delete;
  Binding& operator=(const Binding&) = delete;
  virtual ~Binding() = default;

  /// Blocks until the outputs are written, allocating nothing. Throws `DeviceError`, or
  /// `InputError` for a value such as an index out of range.
  virtual RunReport run() = 0;

  /// As `run`, timing each op that does any work, where the device can.
  virtual std::vector<OpTiming> profile() {
    run();
    return {};
  }

  /// Makes runs read an input at `data`, aligned to its element and in the layout that was bound,
  /// until `restore_ports`. False if the device cannot.
  virtual bool borrow_input(std::size_t /*input*/, const void* /*data*/) { return false; }
  /// Makes them write an output to new memory, likewise. Null if the device cannot.
  virtual std::shared_ptr<Buffer> divert_output(std::size_t /*output*/) { return nullptr; }
  virtual void restore_ports() noexcept {}

  /// Starts a run. The engine returns once it has accepted it; the CPU runs it before returning.
  /// Every outcome, a refusal included, goes to `completion`, which like this binding must live
  /// until `released`. Fences need `Backend::takes_fences`.
  virtual void submit(CompletionHandler& completion, const FencePoint& wait,
                      const FencePoint& signal) noexcept = 0;
};

/// A binding whose work is done on the caller's thread.
class HostBinding : public Binding {
 public:
  void submit(CompletionHandler& completion, const FencePoint& /*wait*/,
              const FencePoint& /*signal*/) noexcept final {
    std::exception_ptr error;
    try {
      run();
    } catch (...) {
      error = std::current_exception();
    }
    completion.completed(std::move(error), {});
    completion.released();
  }
};

/// A loaded segment, safe from many threads. Its destructor unloads it, and may block.
class Executable : public std::enable_shared_from_this<Executable> {
 public:
  Executable() = default;
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  /// In the order of the function's parameters and results. The engine takes only these layouts,
  /// in surfaces. The CPU prefers them, but takes any strides, and either float type for a float.
  virtual const std::vector<Layout>& inputs() const = 0;
  virtual const std::vector<Layout>& outputs() const = 0;

  /// Whether a run is done on the caller's thread, in a few microseconds.
  virtual bool is_brief() const { return false; }

  /// By output, the input that it is an update of. Given one tensor for both, a run writes only
  /// what changes.
  virtual std::map<std::size_t, std::size_t> updates_in_place() const { return {}; }

  /// A state is an input that runs also write. Throws `InputError` for a view that does not fit.
  virtual std::unique_ptr<Binding> bind(std::vector<View> inputs, std::vector<View> outputs) = 0;
};

/// A model as its author wrote it.
struct ModelText {
  Bytes text = {};
  std::map<std::string, Bytes> weights = {};  ///< As for `mil::WeightFiles`: all that it reads.
  std::string function = {};                  ///< As for `mil::Module::function`.
};

/// A backend ignores those that mean nothing to it.
struct LoadOptions {
  int threads = 0;                                           ///< 0 chooses for the machine.
  std::shared_ptr<transforms::ConstantPool> constants = {};  ///< Null for one of its own.
  std::shared_ptr<ScratchPool> scratch = {};                 ///< Likewise.
  bool cache = true;              ///< Keeps what was compiled, for later processes.
  bool verify = true;             ///< Checks it against an emulation, once.
  bool emulate_refusals = false;  ///< Fails on the legal programs that the real device fails on.
  std::optional<ModelText> verbatim = {};  ///< The function's text, to compile unchanged.
};

struct Loaded {
  std::shared_ptr<Executable> executable;
  bool cache_hit = false;  ///< What it needs was compiled before.
  double compile_seconds = 0;
  double load_seconds = 0;
  std::string wiring = {};  ///< How the device's ports were found to lie, for diagnostics.
};

struct BackendInfo : DeviceInfo {
  std::optional<Chip> chip = {};  ///< The engine that it is, or emulates.
};

/// One way to run segments. It lives as long as the process, and is safe from many threads. What
/// needs a device that is absent throws a `DeviceError` that says why. The defaults suit a backend
/// that works in ordinary memory, on the caller's thread.
class Backend {
 public:
  constexpr Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

  /// Where its work is done. Off the CPU, `Binding::submit` returns before the work ends.
  virtual Device device() const { return Device::Cpu; }
  virtual BackendInfo describe() const = 0;
  virtual void require_available() const {}

  /// At least `size` zeroed bytes that its executables can bind.
  virtual std::shared_ptr<Buffer> allocate(std::size_t size) const { return allocate_host(size); }

  /// Retain a caller's `IOSurfaceRef`, of at least `size` bytes, or `MTLSharedEvent`. They throw
  /// `InputError` for one that the device could not use.
  virtual std::shared_ptr<Buffer> import_buffer(void* /*surface*/, std::size_t /*size*/) const {
    throw InputError("this device takes no surfaces");
  }
  virtual std::shared_ptr<Fence> import_fence(void* /*shared_event*/) const {
    throw InputError("this device takes no shared events");
  }

  /// Whether the device itself can await and signal fences. It neither blocks nor allocates.
  virtual bool takes_fences() const { return false; }

  /// A fence at 0 that the device can use, or null where the system cannot make one.
  virtual std::shared_ptr<Fence> make_fence() const { return nullptr; }

  /// Loads a function of fixed shapes. Throws `CompileError` for what it knows that it cannot run,
  /// and `DeviceError` if the device refuses it, fails, or computes it wrongly.
  virtual Loaded load(mil::Function function, const LoadOptions& options) const = 0;

 protected:
  ~Backend() = default;  // Trivial, since other threads can use a backend while the process exits.
};

/// Zeros, in the memory of `allocator`, or without one in ordinary memory.
inline View allocate_view(Layout layout, const Backend* allocator = nullptr) {
  auto buffer =
      allocator != nullptr ? allocator->allocate(layout.size) : allocate_host(layout.size);
  return {std::move(buffer), std::move(layout)};
}

/// A constant that shares the memory of a dense view.
inline mil::ConstantPtr constant_of(const View& view) {
  return mil::make_constant(view.layout.dtype, view.layout.shape,
                            Bytes(view.buffer->data(), view.layout.size, view.buffer));
}

}  // namespace aneext::backends
