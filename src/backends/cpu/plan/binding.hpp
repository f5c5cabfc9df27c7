#pragma once

#include <memory>
#include <vector>

#include "backends/backend.hpp"
#include "backends/cpu/plan/schedule.hpp"

namespace aneext::backends::cpu {

/// What a plan expects at a port, and what it is given.
struct PortView {
  Layout planned;
  View view;
  bool is_state = false;
};

/// A port is used in place if it lies as planned and shares no memory with one that runs write.
/// Any other is converted before or after each run.
std::unique_ptr<Binding> bind_schedule(std::shared_ptr<const Schedule> schedule,
                                       std::vector<PortView> inputs, std::vector<PortView> outputs);

}  // namespace aneext::backends::cpu
