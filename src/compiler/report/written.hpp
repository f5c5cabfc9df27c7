#pragma once

#include <optional>
#include <vector>

#include "compiler/ir.hpp"
#include "compiler/rules/note.hpp"
#include "compiler/rules/target.hpp"

// What Apple's compiler and the engine are reported to make of a program that no pass has touched.
namespace aneext::compiler {

/// What speaks against the parameters of `op`, whose defaults are not filled in.
std::vector<Note> judge_parameters(const Op& op);

/// What speaks against the shapes of the tensors that `op` reads and gives.
std::vector<Note> judge_shapes(const Op& op, const Target& target);

/// For each op of the normalised `body`, at least one note. Parameters apart, they cover the op,
/// its types and shapes, and the ops that it is combined with.
std::vector<std::vector<Note>> judge_ops(const mil::Block& body, const Target& target);

/// Why no engine program can have the ports of `function`, if none can.
std::optional<Note> judge_ports(const mil::Function& function, const Target& target);

}  // namespace aneext::compiler
