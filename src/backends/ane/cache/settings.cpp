#include "backends/ane/cache/settings.hpp"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "backends/ane/driver/driver.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// By hand, because strtod follows the locale.
double number_setting(const char* name, double fallback) {
  const std::string text = environment(name);
  if (text.empty()) return fallback;
  double number = 0;
  double scale = 1;
  bool in_fraction = false;
  for (const char c : text) {
    if (c == '.' && !in_fraction && text.size() > 1) {
      in_fraction = true;
    } else if (c >= '0' && c <= '9' && number / scale < 1e8) {
      number = number * 10 + (c - '0');
      scale *= in_fraction ? 10 : 1;
    } else {
      fail<InputError>(name, " must be a number from 0 to 999999999, not ", quote(text));
    }
  }
  return number / scale;
}

std::string absolute_folder(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(path, error);
  std::string folder = (error ? path : absolute).string();
  while (folder.size() > 1 && folder.ends_with('/')) folder.pop_back();
  return folder;
}

std::filesystem::path user_cache_folder() {
#ifdef __APPLE__
  // Apple's daemon is known to be allowed to read from here.
  std::array<char, 1024> folder{};
  const std::size_t size = ::confstr(_CS_DARWIN_USER_CACHE_DIR, folder.data(), folder.size());
  if (size > 0 && size <= folder.size()) return folder.data();
#endif
  const std::string chosen = environment("XDG_CACHE_HOME");
  return chosen.empty() ? environment("HOME") + "/.cache" : chosen;
}

}  // namespace

std::string cache_root() {
  const std::string chosen = environment("ANEEXT_CACHE_DIR");
  return absolute_folder(chosen.empty() ? user_cache_folder() / "aneext"
                                        : std::filesystem::path(chosen));
}

std::string scratch_root() {
  std::error_code error;
  const std::filesystem::path temporary = std::filesystem::temp_directory_path(error);
  return absolute_folder((error ? "/tmp" : temporary) / cat("aneext-", ::getuid()));
}

std::uint64_t cache_limit() {
  return static_cast<std::uint64_t>(number_setting("ANEEXT_CACHE_MB", 8000) * 1e6);
}

double compile_timeout() { return number_setting("ANEEXT_COMPILE_TIMEOUT", 600); }

double compile_pause() {
  return number_setting("ANEEXT_COMPILE_PAUSE", status().simulated ? 0 : 15);
}

bool prefers_memory_route() {
  const std::string route = environment("ANEEXT_ROUTE");
  if (!route.empty() && route != "folder" && route != "memory") {
    fail<InputError>("ANEEXT_ROUTE must be folder or memory, not ", quote(route));
  }
  return route == "memory";
}

}  // namespace aneext::backends::ane
