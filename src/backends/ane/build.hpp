#pragma once

#include <memory>
#include <vector>

#include "backends/ane/cache/cache_entry.hpp"
#include "backends/ane/driver/driver.hpp"
#include "backends/ane/spellings.hpp"

namespace aneext::backends::ane {

struct Built {
  Loaded loaded;
  std::shared_ptr<CacheEntry> entry;
};

/// Loads the first of `spellings` that Apple's compiler takes, starting with the one that it took
/// before. `ports` gives the function and its ports. Without `cache`, or with a warning if the
/// cache cannot be written, the files go to a temporary folder. Throws `DeviceError`.
Built build(const std::vector<Spelling>& spellings, ModelSource ports, bool cache);

}  // namespace aneext::backends::ane
