#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backends/ane/driver/driver.hpp"
#include "backends/ane/driver/object.hpp"

namespace aneext::backends::ane {

/// The inputs or the outputs of a function, in declared order.
struct PortWiring {
  std::vector<std::string> names;
  std::vector<std::int64_t> symbols;
  std::vector<Layout> layouts;
};

/// Where a loaded program expects each port.
struct Wiring {
  std::int64_t procedure = 0;
  PortWiring inputs;
  PortWiring outputs;
  std::vector<std::size_t> states;  ///< The inputs that runs also write.

  std::string to_string() const;
};

/// Looks every port of `source` up by name in a model's `modelAttributes`. Throws `DeviceError` for
/// anything that is missing, of another class, or at odds with the port: a wrong stride would let
/// the engine write outside a surface.
Wiring read_wiring(const Property& attributes, const ModelSource& source);

}  // namespace aneext::backends::ane
