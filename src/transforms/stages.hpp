#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "transforms/specialize.hpp"

// A function is cut where a shape depends on a value. What comes before the cut has fixed shapes.
// What follows is specialised once the value is known, and may then be cut again.
namespace aneext::transforms {

struct CutOptions {
  bool for_engine = false;
  bool allow_cpu = true;
};

/// A function whose ports are slots: the parameters of the whole function, in order, and then the
/// values that cross a cut. Floats cross in fp32.
struct Stage {
  mil::Function function = {};
  std::vector<std::size_t> inputs = {};
  std::vector<std::size_t> outputs = {};
  /// Why it stays off the engine that the whole is cut for; otherwise empty.
  std::string cpu_reason = {};

  /// Says what has to wait for a value. Empty if the shapes are fixed.
  std::string cause = {};
  /// The parameters whose values fix its shapes.
  std::vector<std::size_t> deciding = {};
  /// The slots of which only the count of non-zero elements matters, for this result.
  std::vector<std::pair<std::size_t, mil::ValuePtr>> counted = {};

  bool is_free() const { return !cause.empty(); }

  /// What gives a free stage its shapes, from the shape or the content of each slot that it asks
  /// for.
  Specialization fixed_by(const std::function<Shape(std::size_t)>& shape_in,
                          const std::function<mil::ConstantPtr(std::size_t)>& slot) const;
};

struct Stages {
  std::vector<Stage> stages = {};  ///< In order. One or two of them are free.
  std::size_t slots = 0;
  std::vector<std::size_t> results = {};  ///< The slot of each of the function's.
};

/// Of a result of `specialize` whose inputs have fixed shapes. None if it needs no cut. Throws
/// `CompileError` for a shape that no cut settles, such as one that a loop changes at each step.
std::optional<Stages> cut_into_stages(const mil::Function& function, const CutOptions& options);

}  // namespace aneext::transforms
