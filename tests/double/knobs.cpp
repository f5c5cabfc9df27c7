#include "knobs.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <utility>

namespace aneext_double {
namespace {

template <class Knob>
using KnobNames = std::map<std::string_view, Knob Knobs::*>;

#define KNOB(name) \
  { #name, &Knobs::name }

const KnobNames<Setting>& setting_names() {
  static const KnobNames<Setting> names{KNOB(compute),
                                        KNOB(service_seconds),
                                        KNOB(late_seconds),
                                        KNOB(compile_seconds),
                                        KNOB(slot_timeout),
                                        KNOB(permit_timeout),
                                        KNOB(waits_block_queue),
                                        KNOB(program_cap),
                                        KNOB(row_alignment),
                                        KNOB(plane_padding),
                                        KNOB(wrong_strides),
                                        KNOB(swap_ports),
                                        KNOB(bad_attributes),
                                        KNOB(minimum_surface),
                                        KNOB(short_surface_code),
                                        KNOB(old_codes),
                                        KNOB(statistics),
                                        KNOB(refuse_folder_route),
                                        KNOB(vm),
                                        KNOB(writes_states),
                                        KNOB(default_metal_device)};
  return names;
}

const KnobNames<Fault>& fault_names() {
  static const KnobNames<Fault> names{KNOB(early),
                                      KNOB(late),
                                      KNOB(out_of_order),
                                      KNOB(missing),
                                      KNOB(kept),
                                      KNOB(stuck),
                                      KNOB(handler_and_failed_submit),
                                      KNOB(cancelled),
                                      KNOB(no_resources),
                                      KNOB(stalled),
                                      KNOB(failed),
                                      KNOB(refused),
                                      KNOB(exception),
                                      KNOB(compile_refused),
                                      KNOB(compile_crashed),
                                      KNOB(compile_exception),
                                      KNOB(load_failed),
                                      KNOB(wider_rows),
                                      KNOB(load_no_resources)};
  return names;
}

const KnobNames<Counter>& counter_names() {
  static const KnobNames<Counter> names{KNOB(compiles),
                                        KNOB(refusals),
                                        KNOB(loads),
                                        KNOB(unloads),
                                        KNOB(purges),
                                        KNOB(evaluations),
                                        KNOB(completions),
                                        KNOB(faults),
                                        KNOB(busy_nanoseconds),
                                        KNOB(surface_locks),
                                        KNOB(in_flight),
                                        KNOB(peak_in_flight),
                                        KNOB(blocked),
                                        KNOB(programs),
                                        KNOB(objects),
                                        KNOB(surfaces),
                                        {"stuck", &Knobs::stuck_requests}};
  return names;
}

#undef KNOB

template <class Knob>
Knob* find_knob(Knobs& all, const KnobNames<Knob>& names, std::string_view name) {
  const auto found = names.find(name);
  return found != names.end() ? &(all.*found->second) : nullptr;
}

Knobs* read_knobs() {
  auto* all = new Knobs;
  const std::string settings = environment("ANEEXT_DOUBLE_SETTINGS");
  for (std::size_t start = 0; start < settings.size();) {
    const std::size_t end = std::min(settings.find(',', start), settings.size());
    const std::size_t equals = std::min(settings.find('=', start), end);
    Setting* setting = find_knob(*all, setting_names(), settings.substr(start, equals - start));
    if (setting == nullptr || equals == end) {
      std::fprintf(stderr, "ANEEXT_DOUBLE_SETTINGS: cannot read \"%s\"\n",
                   settings.c_str() + start);
      std::_Exit(2);
    }
    setting->start_at(std::strtod(settings.c_str() + equals + 1, nullptr));
    start = end + 1;
  }
  if (const std::string chip = environment("ANEEXT_DOUBLE_CHIP"); !chip.empty()) {
    all->chip = aneext::parse_chip(chip);
  }
  if (const std::string build = environment("ANEEXT_DOUBLE_BUILD"); !build.empty()) {
    all->os_build = build;
  }
  return all;
}

struct Violations {
  std::mutex mutex;
  std::string lines;
};

Violations& violations() {
  static auto* seen = new Violations;
  return *seen;
}

}  // namespace

Clock::duration Setting::time() const {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(get()));
}

void Fault::arm(std::int64_t count, double rate, std::uint64_t seed) {
  const std::lock_guard lock(mutex_);
  count_ = count;
  rate_ = rate;
  state_ = seed;
  armed_ = count > 0 || rate > 0;
}

bool Fault::draw() {
  const std::lock_guard lock(mutex_);
  state_ = state_ * 6364136223846793005U + 1442695040888963407U;
  const bool hit = count_ > 0 || static_cast<double>(state_ >> 11) * 0x1p-53 < rate_;
  if (count_ > 0) --count_;
  if (hit) ++knobs().faults;
  return hit;
}

Knobs& knobs() {
  static Knobs* all = read_knobs();
  return *all;
}

void reset_knobs() {
  for (const auto& setting : setting_names()) (knobs().*setting.second).reset();
  for (const auto& fault : fault_names()) (knobs().*fault.second).arm(0, 0, 0);
  knobs().peak_in_flight = 0;
}

Setting* find_setting(std::string_view name) { return find_knob(knobs(), setting_names(), name); }
Fault* find_fault(std::string_view name) { return find_knob(knobs(), fault_names(), name); }
Counter* find_counter(std::string_view name) { return find_knob(knobs(), counter_names(), name); }

void violation(std::string_view what) {
  const std::lock_guard lock(violations().mutex);
  violations().lines.append(what).push_back('\n');
}

std::string take_violations() {
  const std::lock_guard lock(violations().mutex);
  return std::exchange(violations().lines, {});
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace aneext_double
