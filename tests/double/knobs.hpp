#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

#include "core/chip.hpp"

// The settings, faults and counters that control.h lists.
namespace aneext_double {

using Clock = std::chrono::steady_clock;

class Setting {
 public:
  explicit Setting(double initial) : initial_(initial), value_(initial) {}

  double get() const { return value_.load(std::memory_order_relaxed); }
  std::int64_t whole() const { return static_cast<std::int64_t>(get()); }
  bool on() const { return get() != 0; }
  Clock::duration time() const;

  void set(double value) { value_ = value; }
  void start_at(double value) { value_ = initial_ = value; }
  void reset() { value_ = initial_; }

 private:
  double initial_;
  std::atomic<double> value_;
};

class Fault {
 public:
  void arm(std::int64_t count, double rate, std::uint64_t seed);

  /// Takes one chance.
  bool strikes() { return armed_.load(std::memory_order_relaxed) && draw(); }

 private:
  bool draw();

  std::atomic<bool> armed_ = false;
  std::mutex mutex_;
  std::int64_t count_ = 0;
  double rate_ = 0;
  std::uint64_t state_ = 0;
};

using Counter = std::atomic<std::int64_t>;

struct Knobs {
  Setting compute{1}, service_seconds{0}, late_seconds{0.002}, compile_seconds{0}, slot_timeout{10},
      permit_timeout{30}, waits_block_queue{0}, program_cap{126}, row_alignment{64},
      plane_padding{0}, wrong_strides{0}, swap_ports{0}, bad_attributes{0}, minimum_surface{0},
      short_surface_code{42}, old_codes{0}, statistics{1}, refuse_folder_route{0}, vm{0},
      writes_states{1}, default_metal_device{1};

  Fault early, late, out_of_order, missing, stuck, kept, handler_and_failed_submit, cancelled,
      no_resources, stalled, failed, refused, exception, compile_refused, compile_crashed,
      compile_exception, load_failed, load_no_resources, wider_rows;

  Counter compiles, refusals, loads, unloads, purges, evaluations, completions, faults,
      busy_nanoseconds, surface_locks, in_flight, peak_in_flight, blocked, stuck_requests, programs,
      objects, surfaces;

  aneext::Chip chip = aneext::Chip::M4;
  std::string os_build = "00A000";
};

Knobs& knobs();

/// Restores the initial settings and cancels the faults.
void reset_knobs();

// Null for an unknown name.
Setting* find_setting(std::string_view name);
Fault* find_fault(std::string_view name);
Counter* find_counter(std::string_view name);

/// Records a misuse that Apple's framework would punish, or might.
void violation(std::string_view what);
std::string take_violations();

/// Empty if the variable is not set.
std::string environment(const char* name);

}  // namespace aneext_double
