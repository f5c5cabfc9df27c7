#pragma once

#include <string>
#include <vector>

#include "aneext/dtype.hpp"

// For the self-test: submissions straight to the backend, with none of the cache's checks or the
// queue's ordering, to see what the engine itself does.
namespace aneext::backends::ane {

struct Burst {
  std::string folder;  ///< Its model has one fp16 input "x" and one output "y", both of `shape`.
  std::string key;
  Shape shape;
  int requests = 1;      ///< To each program, at most the queue's depth.
  int programs = 1;      ///< How many times the model is loaded.
  bool chained = false;  ///< Each request reads the surface that the one before it writes.
  bool gated = false;    ///< All wait for an event until the last is submitted, where events work.
  bool keep = false;     ///< Leaves the compiled program in Apple's cache.
};

struct BurstResult {
  bool cache_hit = false;
  std::string wiring;
  int peak_in_flight = 0;
  std::vector<int> order;           ///< The requests, as their handlers were called.
  std::vector<float> first_values;  ///< Of each request's output; the first input is zeros.
  std::vector<std::string> errors;
};

/// Returns once the engine has let go of every request. Throws `DeviceError` or `InputError`.
BurstResult run_burst(const Burst& burst);

}  // namespace aneext::backends::ane
