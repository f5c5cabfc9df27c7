#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "backends/inquiry.hpp"
#include "compiler/compilation.hpp"

namespace aneext::compiler {

/// Some of a cluster's ops, counted from 0 in the model's order. Ascending.
using Positions = std::vector<std::size_t>;

/// An engine cluster as the user's ops, any of which can be cut out as a function of their own.
class Excerpts {
 public:
  /// It holds until the compilation forms its clusters again.
  Excerpts(Compilation& compilation, std::size_t cluster);

  std::size_t size() const { return ops_.size(); }

  /// The op's index in the source function.
  std::size_t source(std::size_t position) const { return ops_[position].source; }

  /// As `Op::describe` gives it for the user's op, with its number if it has no name, and what
  /// the compiler has made of it if that differs.
  std::string name(std::size_t position) const;

  /// Equal for ops that differ only in their names and weights, as from one layer to the next.
  std::string form(std::size_t position) const;

  /// The engine function of just these ops. None if the engine's rules admit no such function.
  std::optional<backends::Excerpt> cut_out(const Positions& positions) const;

  /// The whole segment as it is sent; none if it has no ops of the guard's.
  std::optional<backends::Excerpt> with_watches() const;

 private:
  struct OpUnits {
    std::size_t source;
    std::vector<std::size_t> units;
  };

  Compilation& compilation_;
  const std::size_t index_;
  const Cluster& cluster_;
  std::vector<OpUnits> ops_;
};

}  // namespace aneext::compiler
