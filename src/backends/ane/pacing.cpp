#include "backends/ane/pacing.hpp"

#include <chrono>
#include <cmath>
#include <mutex>
#include <thread>

#include "backends/ane/cache/settings.hpp"
#include "core/host.hpp"
#include "core/stopwatch.hpp"
#include "core/text.hpp"
#include "core/warning.hpp"

namespace aneext::backends::ane {
namespace {

constexpr int kLongBurst = 50;  // About this many in a row are reported to do no harm.

struct CompilerRest {
  Stopwatch since;
  double seconds = 0;
  bool after_crash = false;
  int number = 0;
};

struct CompilerService {
  std::mutex mutex;
  int refusals_in_a_row = 0;
  CompilerRest rest;
};

CompilerService& compiler_service() {
  static auto* service = new CompilerService;
  return *service;
}

CompilerRest current_rest() {
  const std::lock_guard lock(compiler_service().mutex);
  return compiler_service().rest;
}

}  // namespace

void note_compile(std::optional<Cause> failure) {
  const double pause = compile_pause();
  CompilerService& service = compiler_service();
  const std::lock_guard lock(service.mutex);
  if (failure == Cause::Refusal) ++service.refusals_in_a_row;
  const bool needs_rest = failure == Cause::Crash || service.refusals_in_a_row == kLongBurst;
  if (needs_rest)
    service.rest = {Stopwatch(), pause, failure == Cause::Crash, service.rest.number + 1};
  if (needs_rest || !failure) service.refusals_in_a_row = 0;
}

void wait_for_compiler_service() {
  const CompilerRest rest = current_rest();
  const double left = rest.seconds - rest.since.seconds();
  if (left <= 0) return;
  // Python shows a warning only once unless its text changes, and a search can pause many times.
  warn(cat("waiting ", std::ceil(left), " s for Apple's compiler, which ",
           rest.after_crash ? "has crashed" : cat("has refused ", kLongBurst, " programs in a row"),
           " (pause ", rest.number, " of this process); ANEEXT_COMPILE_PAUSE sets the length"));
  while (rest.since.seconds() < rest.seconds) {
    check_interrupt();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace aneext::backends::ane
