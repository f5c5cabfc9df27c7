#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The compile cache as a whole. Each entry is a folder, ROOT/programs/KEY, that holds:
//   spelling-0/   the model as Apple's compiler reads it. Apple drops what it compiled if this
//                 folder's date changes, so everything else lies beside it.
//   use.lock      shared by the processes that have the program loaded; dated at the last use
//   build.lock    held while one of them writes and compiles
//   loaded.txt    "0" once it has compiled, or "memory" if only the in-memory route worked
//   refused.txt   the error, if it failed
//   verdict.txt   that error again, with the ops that caused it, under a version and a checksum
//   verified.txt  the aneext version and the wiring that passed `verify`
// An entry of `aneext.llm` has the two locks, converted weights, and last of all their
// weights.json.
namespace aneext::backends::ane {

inline constexpr std::string_view kUseLock = "use.lock";
inline constexpr std::string_view kBuildLock = "build.lock";
inline constexpr std::string_view kLoadedNote = "loaded.txt";
inline constexpr std::string_view kRefusedNote = "refused.txt";
inline constexpr std::string_view kVerdictNote = "verdict.txt";
inline constexpr std::string_view kVerifiedNote = "verified.txt";
inline constexpr std::string_view kWeightsNote = "weights.json";

struct CachedProgram {
  std::string folder;
  std::string state;  ///< "verified", "loaded", "refused", "weights" or "incomplete".
  std::uint64_t bytes = 0;
  std::int64_t last_used = 0;  ///< In nanoseconds since 1970.
};

std::string entry_folder(const std::string& root, std::string_view key);

/// Whether the entry has a note of how its build ended, which one left by a killed process lacks.
bool is_complete(const std::string& folder);

std::uint64_t folder_bytes(const std::string& folder);

/// The least recently used first.
std::vector<CachedProgram> list_cache(const std::string& root);

bool is_in_use(const std::string& folder);

/// Removes an entry, unless a process uses it or it cannot be removed.
bool remove_entry(const std::string& folder) noexcept;

/// Removes incomplete entries, and then the least recently used until at most `limit` bytes are
/// left, but none that is in use. Gives the bytes that are left.
std::uint64_t trim_cache(const std::string& root, std::uint64_t limit);

/// Trims the cache to its limit, if it may have passed it or has not been looked at lately.
void note_growth(const std::string& root, std::uint64_t bytes);

}  // namespace aneext::backends::ane
