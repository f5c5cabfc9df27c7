#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "mil/ir.hpp"

namespace aneext::backends::cpu {

/// The results, in their declared dtypes, of a well-typed `constexpr_*` op whose arguments are all
/// constants. Throws `CompileError` for a sparse mask that does not match its values.
std::vector<mil::ConstantPtr> expand_constexpr(const mil::Op& op);

/// Reads any run of a constant's elements where they are stored. It keeps them alive, and is safe
/// from many threads.
class ElementReader {
 public:
  virtual ~ElementReader() = default;

  /// Elements [first, first + count) in row-major order, rounded as their dtype is.
  virtual void read(std::int64_t first, std::int64_t count, float* out) const = 0;
};

/// Over a numeric constant.
std::shared_ptr<const ElementReader> make_reader(mil::ConstantPtr constant);

/// Over the result of a `constexpr_*` op, as `expand_constexpr` takes it, that has only one.
std::shared_ptr<const ElementReader> make_reader(const mil::Op& op);

}  // namespace aneext::backends::cpu
