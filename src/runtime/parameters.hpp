#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "mil/ir.hpp"
#include "runtime/views.hpp"

namespace aneext::runtime {

/// The present value of each parameter, dense, by name.
using ParameterValues = std::map<std::string, backends::View>;
using NamedArrays = std::vector<std::pair<std::string, ArrayRef>>;

/// The weights of a program that can change without a recompile.
class Parameters {
 public:
  /// Starts from the initial values in `function`.
  explicit Parameters(const mil::Function& function);

  const ParameterValues& values() const { return values_; }

  /// Checks and converts new values, changing nothing. Throws `InputError`.
  ParameterValues stage(const NamedArrays& arrays) const;

  /// Exchanges the contents of `staged` with the present values, so a second call undoes the first.
  void exchange(const ParameterValues& staged);

  /// Gives `function` copies of the present values as its initial ones.
  void store_in(mil::Function& function) const;

 private:
  std::vector<TensorSpec> specs_;
  ParameterValues values_;
};

}  // namespace aneext::runtime
