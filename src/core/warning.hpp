#pragma once

#include <string>

namespace aneext {

/// Tells the user of something that went wrong but has a way round: on stderr, or through Python's
/// `warnings`. It may take the GIL, and throws if the user has made warnings errors.
void warn(const std::string& message);

using WarningSink = void (*)(const std::string& message);

/// Replaces the sink for the whole process; null restores stderr.
void set_warning_sink(WarningSink sink);

}  // namespace aneext
