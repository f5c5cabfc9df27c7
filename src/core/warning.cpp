#include "core/warning.hpp"

#include <atomic>
#include <cstdio>
#include <utility>

#include "core/text.hpp"

namespace aneext {

namespace {
std::atomic<WarningSink> warning_sink = nullptr;
thread_local std::vector<std::string>* held_warnings = nullptr;
}  // namespace

void warn(const std::string& message, WarningKind kind) {
  if (held_warnings != nullptr) return held_warnings->push_back(message);
  if (const WarningSink sink = warning_sink.load()) return sink(message, kind);
  std::fprintf(stderr, "aneext: warning: %s\n", escape_message(message).c_str());
}

void set_warning_sink(WarningSink sink) { warning_sink.store(sink); }

HeldWarnings::HeldWarnings(std::vector<std::string>& list)
    : outer_(std::exchange(held_warnings, &list)) {}

HeldWarnings::~HeldWarnings() { held_warnings = outer_; }

}  // namespace aneext
