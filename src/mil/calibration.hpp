#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "mil/ir.hpp"

// What samples and `cpu_ops` told of a function. It goes by the names of values, so it holds for
// every specialisation, and after saving.
namespace aneext::mil {

/// The magnitudes that a value took, without zeros, infinities and masks.
struct Magnitudes {
  double peak = 0;
  double typical = 0;      ///< The mean, in the sample where that was lowest.
  double least = 0;        ///< 0 unless an op such as `log` depends on the smallest.
  double terms = 1;        ///< How many were summed for each element.
  double lowest_peak = 0;  ///< The peak, in the sample where that was lowest.
};

using MeasuredRanges = std::map<std::string, Magnitudes>;

/// Widens `ranges` to cover `more`.
void widen(MeasuredRanges& ranges, const MeasuredRanges& more);

/// What was judged at one size vouches for this many times that size.
inline constexpr std::int64_t kReachOfSize = 2;

/// The least and the largest size of one axis.
struct SizeRange {
  std::int64_t least = 0;
  std::int64_t largest = 0;
};

struct Calibration {
  MeasuredRanges ranges = {};
  /// Why an op stays on the CPU, by the name of its first result.
  std::map<std::string, std::string> cpu_ops = {};
  /// Some of it comes from runs that strayed, and no plan made with it has been judged as a whole.
  bool is_provisional = false;
  /// The engine's own tables give the activations whose results are typically this large, since the
  /// samples' outputs held so. With 0 they give none.
  double least_tabled = 0;
  /// Of the samples, by the name of an input and the number of an axis.
  std::map<std::string, SizeRange> sizes = {};
};

/// Widens the calibration's sizes to cover the fixed dimensions of the function's inputs.
void add_sizes(Calibration& calibration, const Function& function);

/// Whether each dimension of the function's inputs is near those sizes, if there are any. Errors
/// can grow with a length, so samples tell nothing of other shapes.
bool has_sampled_sizes(const Calibration& calibration, const Function& function);

/// Gives every value the name under which it is saved, which no other has.
void name_values(Function& function);

/// Empty if there is none. Throws `CompileError` if it is damaged.
Calibration calibration_in(const std::vector<Attribute>& attributes);

/// A function carries its calibration among its attributes, which specialising keeps.
void set_calibration(std::vector<Attribute>& attributes, const Calibration& calibration);

}  // namespace aneext::mil
