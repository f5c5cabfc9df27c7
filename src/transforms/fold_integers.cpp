#include "transforms/fold_integers.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "mil/emitter.hpp"
#include "mil/ops/slice.hpp"
#include "mil/walk.hpp"

namespace aneext::transforms {
namespace {

constexpr std::int64_t kMaxFoldedIntegers = 256;

using Integer = std::int64_t;
using Integers = std::span<Integer>;

struct BinaryRule {
  std::string_view kind;
  Integer (*apply)(Integer, Integer);
};

constexpr BinaryRule kBinaryRules[] = {
    {"add", [](Integer x, Integer y) { return x + y; }},
    {"sub", [](Integer x, Integer y) { return x - y; }},
    {"mul", [](Integer x, Integer y) { return x * y; }},
    {"maximum", [](Integer x, Integer y) { return std::max(x, y); }},
    {"minimum", [](Integer x, Integer y) { return std::min(x, y); }},
    {"equal", [](Integer x, Integer y) -> Integer { return x == y; }},
    {"not_equal", [](Integer x, Integer y) -> Integer { return x != y; }},
    {"less", [](Integer x, Integer y) -> Integer { return x < y; }},
    {"less_equal", [](Integer x, Integer y) -> Integer { return x <= y; }},
    {"greater", [](Integer x, Integer y) -> Integer { return x > y; }},
    {"greater_equal", [](Integer x, Integer y) -> Integer { return x >= y; }},
    {"logical_and", [](Integer x, Integer y) { return x & y; }},
    {"logical_or", [](Integer x, Integer y) { return x | y; }},
};

bool holds_few_integers(const mil::ValuePtr& value) {
  const DType dtype = value->type.dtype;
  return (dtype == DType::Int32 || dtype == DType::Bool) && count_of(value) <= kMaxFoldedIntegers;
}

// Element `index` of `x` repeated along each axis to fill `shape`, as by a broadcast or a `tile`.
Integer repeated_element(const mil::Constant& x, const Shape& shape, std::size_t index) {
  const Shape& own = x.type.shape;
  auto rest = static_cast<Integer>(index);
  Integer offset = 0;
  Integer stride = 1;
  for (std::size_t back = 1; back <= own.size(); ++back) {
    const Integer length = shape[shape.size() - back];
    offset += rest % length % own[own.size() - back] * stride;
    stride *= own[own.size() - back];
    rest /= length;
  }
  return x.integer(offset);
}

void join_integers(const mil::Op& op, const Shape& shape, Integers out) {
  const mil::Values& parts = op.inputs("values");
  const bool of_scalars = rank_of(parts[0]) == 0;
  const std::size_t axis = of_scalars ? 0 : normalize_axis(op.integer("axis"), shape.size());
  const Integer rows = element_count(Dims(shape).first(axis));
  auto next = out.begin();
  for (Integer row = 0; row < rows; ++row) {
    for (const mil::ValuePtr& part : parts) {
      const Integer length = count_of(part) / rows;
      for (Integer i = 0; i < length; ++i) *next++ = part->constant->integer(row * length + i);
    }
  }
}

void slice_integers(const mil::Op& op, Integers out) {
  const mil::Constant& x = op.constant("x");
  const std::vector<mil::AxisSlice> slices = mil::slice_axes(op);
  for (std::size_t i = 0; i < out.size(); ++i) {
    auto rest = static_cast<Integer>(i);
    Integer offset = 0;
    Integer stride = 1;
    for (std::size_t axis = slices.size(); axis-- > 0;) {
      offset += (slices[axis].begin + rest % slices[axis].count * slices[axis].stride) * stride;
      stride *= x.type.shape[axis];
      rest /= slices[axis].count;
    }
    out[i] = x.integer(offset);
  }
}

bool gather_integers(const mil::Op& op, Integers out) {
  const mil::Constant& x = op.constant("x");
  const mil::Constant& indices = op.constant("indices");
  if (x.type.rank() != 1) return false;
  for (std::size_t i = 0; i < out.size(); ++i) {
    const Integer index = indices.integer(static_cast<Integer>(i));
    if (index < 0 || index >= x.count()) return false;
    out[i] = x.integer(index);
  }
  return true;
}

bool compute_integers(const mil::Op& op, const Shape& shape, Integers out) {
  const auto generate = [&](const auto& element) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = element(i);
    return true;
  };
  const auto operand = [&](std::string_view name) {
    return
        [&shape, &x = op.constant(name)](std::size_t i) { return repeated_element(x, shape, i); };
  };
  const std::string_view kind = op.kind;
  if (const auto* rule = std::ranges::find(kBinaryRules, kind, &BinaryRule::kind);
      rule != std::end(kBinaryRules)) {
    return generate(
        [&, x = operand("x"), y = operand("y")](std::size_t i) { return rule->apply(x(i), y(i)); });
  }
  if (kind == "select") {
    return generate([cond = operand("cond"), a = operand("a"), b = operand("b")](std::size_t i) {
      return cond(i) != 0 ? a(i) : b(i);
    });
  }
  if (kind == "tile") return generate(operand("x"));
  if (kind == "range_1d") {
    return generate([start = op.integer("start"), step = op.integer("step")](std::size_t i) {
      return start + static_cast<Integer>(i) * step;
    });
  }
  if (kind == "gather") return gather_integers(op, out);
  if (kind == "slice_by_index") {
    slice_integers(op, out);
    return true;
  }
  if (kind == "stack" || (kind == "concat" && !op.flag("interleave"))) {
    join_integers(op, shape, out);
    return true;
  }
  return false;
}

}  // namespace

mil::ConstantPtr fold_integers(const mil::Op& op) {
  bool applies = op.results.size() == 1 && holds_few_integers(op.results[0]);
  mil::for_each_operand(op, [&](const mil::ValuePtr& value) {
    applies = applies && holds_few_integers(value) && value->constant->has_data();
  });
  if (!applies) return nullptr;
  const mil::Type& type = op.results[0]->type;
  std::array<Integer, kMaxFoldedIntegers> room;
  const Integers out(room.data(), static_cast<std::size_t>(element_count(type.shape)));
  const auto fits = [](Integer value) { return value == static_cast<std::int32_t>(value); };
  if (out.empty() || !compute_integers(op, type.shape, out) || !std::ranges::all_of(out, fits))
    return nullptr;
  return mil::make_constant(type.dtype, type.shape, std::span<const Integer>(out));
}

}  // namespace aneext::transforms
