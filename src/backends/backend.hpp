#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <utility>
#include <vector>

#include "backends/buffer.hpp"
#include "backends/fence.hpp"

// The seam between the runtime and a device. Validation and queueing live once, above it.
// `cpu::load` and `ane::load` each make an `Executable` from a prepared segment.
namespace aneext::backends {

struct RunReport {
  std::uint64_t engine_nanoseconds = 0;  ///< 0 where the system does not report it.
};

/// Hears how a submission ends. Both calls can come on any thread, even before `submit` returns,
/// and must only record and wake: never block, submit or unload.
class Completion {
 public:
  Completion() = default;
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;
  virtual ~Completion() = default;

  /// Comes at most once, and perhaps never. `error` is null on success.
  virtual void completed(std::exception_ptr error, RunReport report) noexcept = 0;

  /// Comes exactly once, last: the device has let go, and the buffers belong to the CPU again.
  virtual void released() noexcept = 0;
};

struct FencePoint {
  std::shared_ptr<Fence> fence = {};  ///< Null for none; otherwise it has a shared event.
  std::uint64_t value = 0;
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

  /// Starts a run. The engine returns once it has accepted it; the CPU runs it before returning.
  /// Every outcome, a refusal included, goes to `completion`, which like this binding must live
  /// until `released`. Only the engine takes fences.
  virtual void submit(Completion& completion, const FencePoint& wait,
                      const FencePoint& signal) noexcept = 0;
};

/// A binding whose work is done on the caller's thread.
class HostBinding : public Binding {
 public:
  void submit(Completion& completion, const FencePoint& /*wait*/,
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

  /// A state is an input that runs also write. Throws `InputError` for a view that does not fit.
  virtual std::unique_ptr<Binding> bind(std::vector<View> inputs, std::vector<View> outputs) = 0;
};

}  // namespace aneext::backends
