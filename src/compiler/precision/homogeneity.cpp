#include "compiler/precision/homogeneity.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <unordered_map>

#include "compiler/work.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

// Of the ops whose traits do not tell.
const std::unordered_map<std::string_view, Homogeneity>& stated_laws() {
  static const auto kLaws = [] {
    std::unordered_map<std::string_view, Homogeneity> laws;
    const auto state = [&](Homogeneity law, std::initializer_list<std::string_view> kinds) {
      for (const std::string_view kind : kinds) laws[kind] = law;
    };
    state({Law::Power, 1},
          {"add", "sub", "maximum", "minimum", "select", "abs", "relu", "leaky_relu", "prelu",
           "clip", "threshold", "thresholded_relu", "pad", "slice_update", "cumsum", "topk"});
    state({Law::Power, 1}, {"reduce_sum", "reduce_mean", "reduce_max", "reduce_min",
                            "reduce_l1_norm", "reduce_l2_norm", "avg_pool", "max_pool", "l2_pool"});
    state({Law::Power, 1}, {"resize_bilinear", "upsample_bilinear", "resize"});
    state({Law::Power, 0}, {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
                            "sign", "reduce_argmax", "reduce_argmin", "argsort"});
    state({Law::Power, 2}, {"square", "reduce_sum_square"});
    state({Law::Power, 0.5}, {"sqrt"});
    state({Law::Power, -0.5}, {"rsqrt"});
    state({Law::Power, -1}, {"inverse"});
    state({Law::Product, 1}, {"mul"});
    state({Law::Product, -1}, {"real_div"});
    state({Law::Logarithm}, {"log", "reduce_log_sum"});
    state({Law::Saturates}, {"tanh", "sigmoid", "erf", "relu6"});
    state({Law::Norm}, {"layer_norm", "instance_norm", "batch_norm", "l2_norm"});
    return laws;
  }();
  return kLaws;
}

}  // namespace

bool is_float_tensor(const ValuePtr& value) {
  return value->type.is_tensor() && is_float(value->type.dtype);
}

Homogeneity homogeneity_of(const Op& op) {
  const Values data = operands_in_role(op, Role::Data);
  if (data.empty() || !std::ranges::all_of(data, is_float_tensor)) return {};
  if (op.kind == "mul" && data[0] == data[1]) return {Law::Power, 2};
  if (op.kind == "pow") {
    const double power = scalar_of(op.input("y")).value_or(0);
    const bool is_plain = power != 0 && std::abs(power) <= 8 && std::fmod(power, 0.25) == 0;
    return is_plain ? Homogeneity{Law::Power, power} : Homogeneity{};
  }
  if (const auto stated = stated_laws().find(op.kind); stated != stated_laws().end())
    return stated->second;
  const bool picks = has_trait(op, Trait::MovesData) ||
                     (has_trait(op, Trait::Indexed) && has_trait(op, Trait::WithinData));
  if (picks && is_float_tensor(op.results[0])) return {Law::Power, 1};
  // Attention and recurrent layers contract more than two operands.
  if (has_trait(op, Trait::Contracts) && data.size() == (op.has("bias") ? 3U : 2U))
    return {Law::Product, 1};
  return {};
}

int degree_of_argument(const Op& op, std::string_view argument) {
  if (homogeneity_of(op).law == Law::Norm) {
    if (argument == "epsilon" || argument == "variance") return 2;
    return argument == "x" || argument == "mean" ? 1 : 0;
  }
  const bool is_pure_number = op.kind == "pow" || op.kind == "leaky_relu" || op.kind == "prelu";
  if (is_pure_number) return argument == "x" ? 1 : 0;
  const Role role = parameter_of(op, argument).role;
  return role == Role::Data || role == Role::Coefficient ? 1 : 0;
}

double terms_summed(const Op& op) {
  if (op.results.empty() || !op.results[0]->type.is_tensor() || count_of(op.results[0]) == 0)
    return 1;
  const auto results = static_cast<double>(count_of(op.results[0]));
  if (has_trait(op, Trait::Contracts))
    return std::max(static_cast<double>(multiply_adds(op)) / results, 1.0);
  if (!has_trait(op, Trait::Reduces) || has_trait(op, Trait::WithinData)) return 1;
  return std::max(static_cast<double>(count_of(op.input("x"))) / results, 1.0);
}

bool takes_exponent(const Op& op) {
  return op.kind == "softmax" || op.kind == "reduce_log_sum_exp" || op.kind == "exp" ||
         op.kind == "exp2";
}

ValuePtr steep_operand(const Op& op) {
  const auto [law, degree] = homogeneity_of(op);
  if (law == Law::Product) return degree < 0 ? op.input("y") : nullptr;
  return law == Law::Logarithm || (law == Law::Power && degree < 0) ? op.input("x") : nullptr;
}

}  // namespace aneext::compiler
