#pragma once

#include "mil/emitter.hpp"
#include "mil/op_table.hpp"
#include "mil/walk.hpp"
#include "transforms/use_def.hpp"

// The names of the IR that the whole compiler uses.
namespace aneext::compiler {

using mil::kNoSource;
using mil::Op;
using mil::Role;
using mil::Trait;
using mil::ValuePtr;
using mil::Values;
using transforms::ValueSet;

}  // namespace aneext::compiler
