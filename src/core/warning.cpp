#include "core/warning.hpp"

#include <atomic>
#include <cstdio>

namespace aneext {

namespace {
std::atomic<WarningSink> warning_sink = nullptr;
}

void warn(const std::string& message) {
  if (const WarningSink sink = warning_sink.load()) return sink(message);
  std::fprintf(stderr, "aneext: warning: %s\n", message.c_str());
}

void set_warning_sink(WarningSink sink) { warning_sink.store(sink); }

}  // namespace aneext
