#pragma once

#include <memory>
#include <vector>

#include "backends/ane/backend.hpp"
#include "runtime/engine/cache_entry.hpp"
#include "runtime/engine/spellings.hpp"

namespace aneext::engine {

struct Built {
  backends::ane::Loaded loaded;
  std::shared_ptr<CacheEntry> entry;
};

/// Loads the first of `spellings` that Apple's compiler takes, starting with the one that it took
/// before. `ports` gives the function and its ports. Without `cache`, or with a warning if the
/// cache cannot be written, the files go to a temporary folder. Throws `DeviceError`.
Built build(const std::vector<Spelling>& spellings, backends::ane::ModelSource ports, bool cache);

}  // namespace aneext::engine
