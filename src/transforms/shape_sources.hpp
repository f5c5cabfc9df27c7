#pragma once

#include <string>
#include <vector>

#include "mil/op_table.hpp"
#include "transforms/use_def.hpp"

// Which values decide shapes.
namespace aneext::transforms {

/// Whether `op`, or one inside it, has any of `traits`.
bool contains_trait(const mil::Op& op, mil::Trait traits);

/// The values whose elements depend on such an op.
ValueSet find_dependants(const mil::Block& body, mil::Trait traits);

/// Whether `op`, or one inside it, gives a result whose shape is not known.
bool has_free_results(const mil::Op& op);

/// The operands whose values such an op waits for. For a loop they are those that its body reads
/// from outside, and for a `cond`, its predicate.
mil::Values deciding_operands(const mil::Op& op);

/// The inputs on whose values some shape depends, in declared order.
std::vector<std::string> shape_inputs(const mil::Function& function);

/// An op that rounds several of a model's activations to make a size, as a speech model does its
/// durations; or null. In fp16, one of them would often fall the other way.
const mil::Op* find_rounded_size(const mil::Block& body);

/// The *settings* of a body: its short vectors of inputs, such as a sample rate or a target shape,
/// and what it computes from them alone. A caller uses few distinct ones.
ValueSet find_settings(const mil::Function& function);

}  // namespace aneext::transforms
