#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "backends/ane/cache/cache_entry.hpp"
#include "backends/ane/driver/driver.hpp"
#include "backends/ane/recipe.hpp"
#include "backends/inquiry.hpp"

namespace aneext::backends::ane {

struct Failure {
  DeviceError error;
  Cause cause = Cause::Unknown;
  std::optional<Fault> fault = {};  ///< Empty if no op could have caused it.
};

using Outcome = std::variant<Loaded, Failure>;

/// The turn of this thread at one program's entry in the cache. A folder that cannot be written
/// throws `CacheError`.
class Build {
 public:
  /// Without `cache`, the entry is in a temporary folder, and goes with the program.
  Build(Recipe recipe, bool cache);

  /// Compiles if need be, loads, and verifies if asked.
  Outcome by_route(Route route, bool verify);

  /// Starts with the route that worked before, and tries the other once if that may help.
  Outcome by_either_route(bool verify);

  /// The one that was tried last.
  Route route() const { return source_.route; }

  const CacheEntry& entry() const { return *entry_; }

  /// Whether the entry held the recipe's files already.
  bool is_stored() const { return is_stored_; }

 private:
  void store();
  void verify_once(const Loaded& loaded) const;
  void note_loaded(std::string_view note) const;

  Recipe recipe_;
  std::string root_;
  ModelSource source_;
  std::shared_ptr<CacheEntry> entry_;
  FileLock turn_;
  bool is_stored_;
};

}  // namespace aneext::backends::ane
