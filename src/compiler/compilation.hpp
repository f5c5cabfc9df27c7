#pragma once

#include <cstddef>
#include <unordered_map>
#include <utility>
#include <vector>

#include "compiler/partition/partition.hpp"
#include "compiler/prepare/prepare.hpp"

namespace aneext::compiler {

/// Throws `CompileError`, naming the input or the op, if a shape is free.
void require_static_shapes(const mil::Function& function);

/// A port of a CPU function: a value of the prepared code, in the type that its tensor has.
struct TypedPort {
  ValuePtr value;
  DType dtype;
};

/// Every decision about one function on one chip. Plans and reports are read off it.
class Compilation {
 public:
  /// `function` is specialised, and must outlive this.
  Compilation(const mil::Function& function, Chip chip);

  const mil::Function& source() const { return source_; }
  const Target& target() const { return target_; }
  const Prepared& prepared() const { return prepared_; }
  const std::vector<Unit>& units() const { return units_; }
  const std::vector<Part>& parts() const { return parts_; }

  /// The legal function of an engine part; an empty one for a CPU part.
  const mil::Function& engine_function(std::size_t part) const { return functions_[part]; }

  /// Legalises the units of any part. The notes, which are added, name units.
  mil::Function legalize(const Part& part, std::vector<std::pair<std::size_t, Note>>& notes);

  /// The prepared ops of `part`, with the weights that they need and casts at the ports.
  mil::Function cpu_function(const Part& part, const std::vector<TypedPort>& inputs,
                             const std::vector<TypedPort>& outputs) const;

 private:
  bool legalize_parts();

  const mil::Function& source_;
  const Target& target_;
  Prepared prepared_;
  Lowering lowering_;
  std::vector<Unit> units_;
  std::unordered_map<const mil::Value*, std::size_t> weight_units_;
  std::vector<Part> parts_;
  std::vector<mil::Function> functions_;
};

}  // namespace aneext::compiler
