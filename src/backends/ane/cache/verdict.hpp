#pragma once

#include <optional>
#include <string>

#include "aneext/error.hpp"
#include "backends/ane/cache/cache_entry.hpp"
#include "backends/inquiry.hpp"

namespace aneext::backends::ane {

/// How a program failed, and what an inquiry made of it. The entry's key has the chip and OS build.
struct Verdict {
  Fault fault;
  DeviceError error;
  std::string findings;  ///< Empty if no op is to blame.
};

/// Any trial may have met a passing trouble, so a verdict holds only for a day, unless it blames
/// the same ops as the one before it. One that blames no op is not always kept.
void write_verdict(const CacheEntry& entry, const Verdict& verdict);

/// None if the record is missing, damaged, out of date, or from another version of aneext.
std::optional<Verdict> read_verdict(const CacheEntry& entry);

}  // namespace aneext::backends::ane
