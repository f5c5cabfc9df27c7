#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "control.h"

// The control interface for C++ tests: DOUBLE(inject)("late", 1, 0, 0).
#define DOUBLE(name)                                 \
  reinterpret_cast<decltype(&aneext_double_##name)>( \
      ::aneext_double::find_control("aneext_double_" #name))

namespace aneext_double {

inline bool is_requested() {
  const char* path = std::getenv("ANEEXT_DOUBLE");
  return path != nullptr && *path != '\0';
}

inline void* find_control(const char* name) {
  static void* library = is_requested() ? dlopen(std::getenv("ANEEXT_DOUBLE"), RTLD_NOW) : nullptr;
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) throw std::runtime_error("run this test under scripts/with-double");
  return function;
}

/// The misuses seen since the last call; empty if there were none.
inline std::string take_violations() {
  char text[4096];
  DOUBLE(take_violations)(text, sizeof text);
  return text;
}

}  // namespace aneext_double
