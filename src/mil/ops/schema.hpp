#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/builder.hpp"
#include "mil/op_table.hpp"
#include "mil/ops/axes.hpp"
#include "mil/ops/transfers.hpp"

// The vocabulary in which the families of ops write their rows of the table.
namespace aneext::mil::ops {

using Types = std::vector<Type>;
using enum Domain;
using enum Role;
using enum Trait;

struct Table {
  /// Adds a row for each of `names`, which have spaces between them.
  void add(std::string_view names, Trait traits, RangeTransfer transfer,
           std::initializer_list<Parameter> parameters, Types (*infer)(const Op&),
           ValuePtr (*expand)(Emitter&, const Op&) = nullptr);

  std::vector<OpSchema> rows;
};

void add_composite_ops(Table& table);
void add_compression_ops(Table& table);
void add_control_ops(Table& table);
void add_elementwise_ops(Table& table);
void add_generator_ops(Table& table);
void add_image_ops(Table& table);
void add_indexing_ops(Table& table);
void add_joining_ops(Table& table);
void add_linear_ops(Table& table);
void add_rearranging_ops(Table& table);
void add_recurrent_ops(Table& table);
void add_reduction_ops(Table& table);
void add_reshaping_ops(Table& table);
void add_slice_ops(Table& table);
void add_window_ops(Table& table);

// Parameters. One with a default can be left out.
constexpr Parameter tensor(std::string_view name, Domain domain, Role role, Default value = {}) {
  return {name, role, std::holds_alternative<std::monostate>(value), false, value, domain, false};
}
constexpr Parameter scalar(std::string_view name, Domain domain, Role role, Default value = {}) {
  return {name, role, std::holds_alternative<std::monostate>(value), false, value, domain, true};
}
constexpr Parameter several(std::string_view name, Domain domain, Role role) {
  return {name, role, true, true, {}, domain, false};
}
constexpr Parameter omissible(Parameter parameter) {
  parameter.required = false;
  return parameter;
}

// The usual parameter of each role.
constexpr Parameter data(std::string_view name, Domain domain) {
  return tensor(name, domain, Data);
}
constexpr Parameter indices(std::string_view name) { return tensor(name, Integer, Index); }
constexpr Parameter sizes(std::string_view name, Default value = {}) {
  return tensor(name, Integer, Size, value);
}
constexpr Parameter size(std::string_view name, Default value = {}) {
  return scalar(name, Integer, Size, value);
}
constexpr Parameter coefficient(std::string_view name, Domain domain, Default value = {}) {
  return scalar(name, domain, Coefficient, value);
}
constexpr Parameter option(std::string_view name, Domain domain, Default value = {}) {
  return scalar(name, domain, Option, value);
}

// Defaults that depend on `x`.
ValuePtr every_axis(const Op& op);
ValuePtr zero_like_x(const Op& op);

// Arithmetic on dimensions: checked, and free if an operand is.
std::int64_t dim_sum(std::int64_t a, std::int64_t b);
std::int64_t dim_product(std::int64_t a, std::int64_t b);
/// Throws unless `divisor` divides the dimension.
std::int64_t dim_quotient(std::int64_t dim, std::int64_t divisor, std::string_view what);
/// The fixed one of two dimensions that must be equal.
std::int64_t same_dim(std::int64_t a, std::int64_t b, std::string_view what);

// Checks, which throw `CompileError`. Those that return nothing pass an absent argument.
const Shape& ranked(const Op& op, std::string_view name, std::size_t least, std::size_t most);
const Shape& ranked(const Op& op, std::string_view name, std::size_t rank);
void expect_shape(const Op& op, std::string_view name, const Shape& shape);
void expect_same_dtype(const Op& op, std::string_view name, std::string_view other);
/// Beside an `x` of integers or bools, a single value must be one that `x` could hold.
void expect_element_of_x(const Op& op, std::string_view name);
void expect_choice(const Op& op, std::string_view name,
                   std::initializer_list<std::string_view> choices);
std::int64_t at_least(const Op& op, std::string_view name, std::int64_t least);
/// As `at_least`, but free while the argument is not known.
std::int64_t size_argument(const Op& op, std::string_view name, std::int64_t least);
std::vector<std::int64_t> integer_list(const Op& op, std::string_view name, std::size_t count,
                                       std::int64_t least);
/// As `integer_list`, but all free while the argument is not known.
Shape size_list(const Op& op, std::string_view name, std::size_t count, std::int64_t least);
/// The length of a vector argument, which must be fixed even if its values are not known.
std::size_t vector_length(const Op& op, std::string_view name);
/// Normalised and in ascending order. Throws for one that is repeated.
std::vector<std::size_t> distinct_axes(const std::vector<std::int64_t>& axes, std::size_t rank);
DType dtype_argument(const Op& op, std::string_view name);

/// One result, with the dtype of `x`.
Types like_x(const Op& op, Shape shape);
Types same_as_x(const Op& op);

// Shared by MIL's ops and the composite ones.
Types infer_layer_norm(const Op& op);
/// With `grouped`, keys and values of rank 4 can have fewer heads than the queries.
Types attention_types(const Op& op, std::string_view mask, bool grouped);
/// The argument, if it is given, must be bool or float, and broadcast to `scores`.
void expect_mask(const Op& op, std::string_view name, const Shape& scores);

}  // namespace aneext::mil::ops
