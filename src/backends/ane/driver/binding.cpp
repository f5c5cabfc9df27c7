#include <atomic>
#include <utility>

#include "backends/ane/driver/failures.hpp"
#include "backends/ane/driver/program.hpp"
#include "backends/ane/driver/surface.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

// A memory fault on the engine is reported to panic the machine (R49), so nothing is assumed.
void check_views(const std::vector<View>& views, const PortWiring& ports) {
  if (views.size() != ports.layouts.size()) {
    fail<InputError>("the segment takes ", ports.layouts.size(), " tensors, not ", views.size());
  }
  for (std::size_t i = 0; i < views.size(); ++i) {
    const Layout& given = views[i].layout;
    const Layout& needed = ports.layouts[i];
    const std::string port = cat("the engine's port ", quote(ports.names[i]));
    if (!views[i].buffer || views[i].buffer->surface() == nullptr) {
      fail<InputError>(port, " needs a tensor in an IOSurface");
    }
    if (given.dtype != needed.dtype || given.shape != needed.shape ||
        !same_strides(needed.shape, given.strides, needed.strides)) {
      fail<InputError>(port, " needs ", needed.dtype, " ", needed.shape, " with strides ",
                       needed.strides, ", not ", given.dtype, " ", given.shape, " with strides ",
                       given.strides);
    }
    if (views[i].buffer->size() < needed.size) {
      fail<InputError>(port, " needs a surface of ", needed.size, " bytes, not ",
                       views[i].buffer->size());
    }
  }
}

std::vector<SurfaceAtSymbol> surfaces_at(const std::vector<View>& views, const PortWiring& ports) {
  std::vector<SurfaceAtSymbol> surfaces;
  surfaces.reserve(views.size());
  for (std::size_t i = 0; i < views.size(); ++i) {
    surfaces.push_back({views[i].buffer->surface(), ports.symbols[i]});
  }
  return surfaces;
}

struct Submission {
  CompletionHandler* completion;
  FencePoint wait;
  FencePoint signal;
  int retries = 0;
};

class EngineBinding final : public Binding {
 public:
  EngineBinding(std::shared_ptr<const EngineProgram> program, std::vector<View> inputs,
                std::vector<View> outputs)
      : program_(std::move(program)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        arguments_(surfaces_at(inputs_, program_->wiring().inputs),
                   surfaces_at(outputs_, program_->wiring().outputs), program_->wiring().procedure),
        request_(make_request(arguments_)) {}

  RunReport run() override {
    require_engine();
    hand_over_inputs();
    const bool timed = program_->reports_time();
    retry_if_transient([&] { program_->model().evaluate(request_, timed); });
    take_back_outputs();
    return {timed ? engine_nanoseconds(request_.get()) : 0};
  }

  void submit(CompletionHandler& completion, const FencePoint& wait,
              const FencePoint& signal) noexcept override {
    start({&completion, wait, signal});
  }

 private:
  class Attempt;

  void start(const Submission& submission) noexcept;

  void hand_over_inputs() const {
    for (const View& view : inputs_) hand_to_engine(view.buffer->surface());
  }

  void take_back_outputs() const {
    for (const View& view : outputs_) hand_to_cpu(view.buffer->surface());
    for (const std::size_t state : program_->wiring().states) {
      hand_to_cpu(inputs_[state].buffer->surface());
    }
  }

  std::shared_ptr<const EngineProgram> program_;
  std::vector<View> inputs_;
  std::vector<View> outputs_;
  RequestArguments arguments_;
  Object request_;
};

/// One asynchronous evaluation. The submitting thread and Apple share it: whichever hears of an
/// outcome first settles it, and whichever lets go last ends it. Apple lets go by calling the
/// handler or else by releasing it, which an autorelease pool can put off for long.
class EngineBinding::Attempt final : public Handler {
 public:
  Attempt(EngineBinding& binding, Submission submission)
      : binding_(binding),
        submission_(std::move(submission)),
        handlers_(binding.program_->handlers()) {
    ++*handlers_;
  }

  ~Attempt() override {
    --*handlers_;
    if (!called_) release_hold();
  }

  void finished(const DeviceError* error, RunReport report) noexcept override {
    if (called_.exchange(true)) return;
    settle(error, report);
    release_hold();
  }

  void settle(const DeviceError* error, RunReport report) noexcept {
    if (settled_.exchange(true)) return;
    if (error == nullptr) {
      binding_.take_back_outputs();
      submission_.completion->completed(nullptr, report);
    } else if (submission_.retries < kRetries && is_transient(*error)) {
      worth_retrying_ = true;
    } else {
      submission_.completion->completed(std::make_exception_ptr(*error), {});
    }
  }

  /// After the second call, the binding may be gone.
  void release_hold() noexcept {
    if (--holders_ > 0) return;
    if (!worth_retrying_ || !retry_later()) submission_.completion->released();
  }

 private:
  bool retry_later() noexcept {
    try {
      ++submission_.retries;
      run_after_pause([&binding = binding_, again = submission_] { binding.start(again); });
      return true;
    } catch (const std::exception&) {
      submission_.completion->completed(std::current_exception(), {});
      return false;
    }
  }

  EngineBinding& binding_;
  Submission submission_;
  std::shared_ptr<std::atomic<int>> handlers_;
  std::atomic<int> holders_ = 2;
  std::atomic<bool> called_ = false;
  std::atomic<bool> settled_ = false;
  bool worth_retrying_ = false;
};

void EngineBinding::start(const Submission& submission) noexcept {
  std::shared_ptr<Attempt> attempt;
  try {
    attempt = std::make_shared<Attempt>(*this, submission);
  } catch (const std::exception&) {
    submission.completion->completed(std::current_exception(), {});
    submission.completion->released();
    return;
  }
  try {
    require_engine();
    if ((submission.wait.fence || submission.signal.fence) && !status().events) {
      fail<DeviceError>("this system's engine does not take shared events");
    }
    hand_over_inputs();
    const bool timed = program_->reports_time();
    program_->model().evaluate(
        make_request(arguments_, submission.wait, submission.signal, attempt, timed), timed);
  } catch (const DeviceError& error) {
    attempt->settle(&error, {});
  } catch (const std::exception& error) {
    const DeviceError failure(error.what());
    attempt->settle(&failure, {});
  }
  attempt->release_hold();
}

}  // namespace

std::unique_ptr<Binding> EngineProgram::bind(std::vector<View> inputs, std::vector<View> outputs) {
  require_engine();
  check_views(inputs, wiring_.inputs);
  check_views(outputs, wiring_.outputs);
  return std::make_unique<EngineBinding>(
      std::static_pointer_cast<const EngineProgram>(shared_from_this()), std::move(inputs),
      std::move(outputs));
}

}  // namespace aneext::backends::ane
