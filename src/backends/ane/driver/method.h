// A private method, called through its checked signature and traced. For Objective-C++ files only.
#pragma once

#include <objc/message.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "backends/ane/driver/driver.hpp"
#include "backends/ane/driver/foundation.h"
#include "core/stopwatch.hpp"

struct __IOSurface;

namespace aneext::backends::ane {

using CompletionBlock = void (^)(BOOL, NSError*);

class MethodInfo {
 public:
  /// Adds itself to `table`. `owner` is the class, after "+" or "-". `encoding` is that of arm64,
  /// without offsets.
  MethodInfo(std::vector<const MethodInfo*>& table, std::string_view feature, const char* owner,
             SEL selector, const char* encoding);

  const SelectorCheck& check() const { return check_; }

 protected:
  SelectorCheck check_;
  Class owner_;
  SEL selector_;
};

/// Whether ANEEXT_TRACE asks for a log of calls on stderr.
bool is_tracing();

/// Logs one call when it goes out of scope, however the call ended.
class TracedCall {
 public:
  TracedCall(const std::string& method, const std::vector<std::string>& arguments);
  TracedCall(const TracedCall&) = delete;
  TracedCall& operator=(const TracedCall&) = delete;
  ~TracedCall();

  void returned(std::string result) { result_ = std::move(result); }

 private:
  std::string call_;
  std::string result_ = "exception";
  Stopwatch watch_;
};

std::string traced(id object);
inline std::string traced(NSError**) { return "&error"; }
inline std::string traced(CompletionBlock) { return "^handler"; }
inline std::string traced(__IOSurface*) { return "surface"; }
inline std::string traced(BOOL flag) { return flag ? "YES" : "NO"; }
inline std::string traced(unsigned number) { return std::to_string(number); }
inline std::string traced(std::int64_t number) { return std::to_string(number); }
inline std::string traced(std::uint64_t number) { return std::to_string(number); }

template <class Result, class... Arguments>
class Method : public MethodInfo {
 public:
  using MethodInfo::MethodInfo;

  /// Calls a class method.
  Result operator()(Arguments... arguments) const { return on(owner_, arguments...); }

  Result on(id receiver, Arguments... arguments) const {
    if (!is_tracing()) return send(receiver, arguments...);
    TracedCall call(check_.method, {traced(arguments)...});
    if constexpr (std::is_void_v<Result>) {
      send(receiver, arguments...);
      call.returned("void");
    } else {
      const Result result = send(receiver, arguments...);
      call.returned(traced(result));
      return result;
    }
  }

 private:
  Result send(id receiver, Arguments... arguments) const {
#ifdef __APPLE__
    void* entry = reinterpret_cast<void*>(&objc_msgSend);
#else
    void* entry = reinterpret_cast<void*>(objc_msg_lookup(receiver, selector_));
#endif
    return reinterpret_cast<Result (*)(id, SEL, Arguments...)>(entry)(receiver, selector_,
                                                                      arguments...);
  }
};

}  // namespace aneext::backends::ane
