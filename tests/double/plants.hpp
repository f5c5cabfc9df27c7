#pragma once

#include <cstdint>
#include <string_view>

#include "mil/ir.hpp"

// Faults that belong to particular ops, as control.h describes them.
namespace aneext_double {

enum class Plant : std::uint8_t { Refused, Crashes, Unloadable, Wrong };

/// False for an unknown fault.
bool add_plant(std::string_view fault, std::string_view ops);
void clear_plants();

bool has_plant(const aneext::mil::Module& module, Plant fault);

/// Changes what the ops that are planted as wrong compute.
void spoil_wrong_ops(aneext::mil::Module& module);

}  // namespace aneext_double
