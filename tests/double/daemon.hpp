#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "failure.hpp"
#include "program.hpp"

namespace aneext_double {

/// What Apple's daemon does with a model: compile, cache, load and unload, one call at a time.
class DaemonModel {
 public:
  enum State : std::uint8_t { kNew = 1, kCompiled, kLoaded, kUnloaded, kLoadFailed };

  DaemonModel(std::string folder, std::string key);
  DaemonModel(const DaemonModel&) = delete;
  DaemonModel& operator=(const DaemonModel&) = delete;
  ~DaemonModel();

  const std::string& folder() const { return folder_; }
  State state() const { return state_; }

  /// Null unless it is loaded.
  std::shared_ptr<Program> program() const;
  aneext::backends::ane::Property attributes() const;

  /// That of the load. An evaluation gets only the statistics that both ask for.
  int statistics_mask() const { return statistics_mask_; }

  bool is_cached() const;

  /// `is_mil` is whether the options name the model's type; without it, nothing compiles.
  Failure compile(bool is_mil);
  Failure load(bool is_mil, int statistics_mask);
  Failure unload();
  void purge();

 private:
  Failure compile_in_turn(bool is_mil);
  Failure load_in_turn(bool is_mil);

  std::string folder_;
  std::string record_;  // The file in the daemon's cache that stands for the compiled program.
  State state_ = kNew;
  bool counted_ = false;
  std::atomic<int> statistics_mask_ = 0;
  mutable std::mutex mutex_;
  std::shared_ptr<Program> program_;
  aneext::backends::ane::Property attributes_;
};

/// The daemon's daily job: forgets the programs whose source has vanished.
void sweep_daemon_cache();

}  // namespace aneext_double
