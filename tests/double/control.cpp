#include "control.h"

#include <algorithm>
#include <cstdio>

#include "driver.hpp"
#include "knobs.hpp"
#include "plants.hpp"

void aneext_double_reset() {
  aneext_double::reset_knobs();
  aneext_double::clear_plants();
  aneext_double::release_requests(-1, false);
  aneext_double::let_stuck_requests_go();
}

int aneext_double_set(const char* setting, double value) {
  aneext_double::Setting* found = aneext_double::find_setting(setting);
  if (found != nullptr) found->set(value);
  return found != nullptr ? 0 : -1;
}

int aneext_double_inject(const char* fault, int64_t count, double rate, uint64_t seed) {
  aneext_double::Fault* found = aneext_double::find_fault(fault);
  if (found != nullptr) found->arm(count, rate, seed);
  return found != nullptr ? 0 : -1;
}

int aneext_double_plant(const char* fault, const char* ops) {
  return aneext_double::add_plant(fault, ops) ? 0 : -1;
}

int64_t aneext_double_count(const char* counter) {
  const aneext_double::Counter* found = aneext_double::find_counter(counter);
  return found != nullptr ? found->load() : -1;
}

void aneext_double_hold(int synchronous) { aneext_double::hold_requests(synchronous != 0); }

void aneext_double_release(int64_t count, int newest_first) {
  aneext_double::release_requests(count, newest_first != 0);
}

void aneext_double_let_go() { aneext_double::let_stuck_requests_go(); }

size_t aneext_double_take_violations(char* text, size_t capacity) {
  const std::string lines = aneext_double::take_violations();
  std::snprintf(text, capacity, "%s", lines.c_str());
  return static_cast<size_t>(std::count(lines.begin(), lines.end(), '\n'));
}
