#pragma once

#include <cstdint>
#include <string>

// The operating system under the engine: its libraries, its own account of the machine, and fork.
namespace aneext::backends::ane {

enum class Library : std::uint8_t { NeuralEngine, IOSurface, Metal };

/// Loads one of Apple's frameworks, for good. Throws `DeviceError` with the reason as a phrase.
void* open_library(Library library);

/// Throws `DeviceError` likewise if there is no such symbol.
void* find_symbol(Library library, const char* name);

template <class Function>
Function* find_function(Library library, const char* name) {
  return reinterpret_cast<Function*>(find_symbol(library, name));
}

/// Whether the test double stands in for the frameworks.
bool is_simulated();

/// A `sysctl` string, such as "kern.osversion"; empty where there is none.
std::string system_string(const char* name);

/// Whether this process was forked from one that had loaded a framework. It must then leave every
/// Apple object alone: the connection to the daemon and the framework's threads did not come along.
bool is_forked_child();

}  // namespace aneext::backends::ane
