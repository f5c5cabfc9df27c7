#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace aneext {

enum class WarningKind : std::uint8_t { General, Precision };

/// Tells the user of something that went wrong but has a way round: on stderr, or through Python's
/// `warnings`. It may take the GIL, and throws if the user has made warnings errors.
void warn(const std::string& message, WarningKind kind = WarningKind::General);

using WarningSink = void (*)(const std::string& message, WarningKind kind);

/// Replaces the sink for the whole process; null restores stderr.
void set_warning_sink(WarningSink sink);

/// While it lives, this thread's warnings go into a list, for work that must not run the user's
/// code.
class HeldWarnings {
 public:
  explicit HeldWarnings(std::vector<std::string>& list);
  HeldWarnings(const HeldWarnings&) = delete;
  HeldWarnings& operator=(const HeldWarnings&) = delete;
  ~HeldWarnings();

 private:
  std::vector<std::string>* outer_;
};

}  // namespace aneext
