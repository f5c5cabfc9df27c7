// Gathers with constant indices. The engine has no gather that MIL reaches (R16).

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/lower/lowering.hpp"
#include "compiler/precision/bands.hpp"
#include "mil/ops/axes.hpp"
#include "mil/rearrange.hpp"
#include "transforms/unbroadcast.hpp"

namespace aneext::compiler {
namespace {

constexpr std::size_t kMaxSlices = 64;
constexpr std::int64_t kMaxPickingMatrix = 1 << 22;

mil::ConstantPtr constant_indices(Lowering& engine, const Op& op) {
  const ValuePtr& indices = op.input("indices");
  if (engine.is_fixed(indices) && !(op.has("batch_dims") && op.integer("batch_dims") != 0)) {
    if (mil::ConstantPtr constant = engine.weights().expanded(indices); constant->has_data())
      return constant;
  }
  refuse(Rule::Gather, "the engine has no ", op.kind, " that programs can use");
}

// The CPU raises for one that is out of range. With `validate_indices`, a negative one is.
Shape resolved(Shape indices, const Op& op, std::int64_t length) {
  for (std::int64_t& index : indices) {
    if (index < (op.has("validate_indices") ? 0 : -length) || index >= length)
      refuse(Rule::Gather, "the index ", index, " is out of range");
    if (index < 0) index += length;
  }
  return indices;
}

void require_small_product(std::int64_t weights) {
  if (weights > kMaxPickingMatrix)
    refuse(Rule::Gather, "the engine has no gather, and this one is too large for a product");
}

ValuePtr take(Lowering& engine, const ValuePtr& x, std::size_t axis, const Shape& indices) {
  std::vector<std::pair<std::int64_t, std::int64_t>> runs;
  for (const std::int64_t index : indices) {
    if (runs.empty() || runs.back().first + runs.back().second != index)
      runs.emplace_back(index, 0);
    ++runs.back().second;
  }
  if (runs.size() <= kMaxSlices) {
    engine.note(Rule::Gather, "its indices are constant, so it becomes slices");
    Values parts;
    for (const auto& run : runs) parts.push_back(engine.slice(x, axis, run.first, run.second));
    return engine.concat(parts, axis);
  }
  const std::int64_t count = std::ssize(indices);
  require_small_product(count * shape_of(x)[axis]);
  engine.note(Rule::Gather,
              "its indices are constant, so it becomes a product with a one-hot matrix");
  return sum_chosen(engine, x, axis, count, [&](std::int64_t to, std::int64_t from) {
    return indices[static_cast<std::size_t>(to)] == from;
  });
}

Values lower_gather(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  const std::size_t axis = mil::axis_of(op);
  const Shape indices = resolved(constant_indices(engine, op)->integers(), op, shape_of(x)[axis]);
  return {engine.reshape(take(engine, x, axis, indices), shape_of(op.results[0]))};
}

/// indices[row][column] = line[column + shifts[row]], as where they depend on a distance alone.
struct Diagonals {
  Shape line;
  Shape shifts;
};

std::optional<Diagonals> as_diagonals(const Shape& indices, std::size_t rows, bool falls) {
  const std::size_t columns = indices.size() / rows;
  Diagonals found{Shape(rows + columns - 1, -1), {}};
  for (std::size_t row = 0; row < rows; ++row) {
    const std::size_t shift = falls ? rows - 1 - row : row;
    found.shifts.push_back(static_cast<std::int64_t>(shift));
    for (std::size_t column = 0; column < columns; ++column) {
      const std::int64_t index = indices[row * columns + column];
      const std::int64_t known = std::exchange(found.line[column + shift], index);
      if (known >= 0 && known != index) return std::nullopt;
    }
  }
  return found;
}

// Moves each row by its shift, one bit of that at a time. Flattening the rows would need no select,
// but an axis longer than the engine has.
ValuePtr shift_rows(Lowering& engine, ValuePtr x, std::size_t axis, Shape shifts,
                    const Shape& shape_of_shifts) {
  for (std::int64_t most = std::ranges::max(shifts); most > 0;) {
    const std::int64_t step = (most + 1) / 2;
    Shape moves;
    for (std::int64_t& shift : shifts) shift -= moves.emplace_back(shift >= step) * step;
    most -= step;
    const std::int64_t length = shape_of(x)[axis] - step;
    x = engine.select(mil::make_value(mil::make_constant(DType::Bool, shape_of_shifts, moves)),
                      engine.slice(x, axis, step, length), engine.slice(x, axis, 0, length));
  }
  return x;
}

// x is (rows, others, length), and each row has a one-hot matrix of its own.
ValuePtr take_by_rows(Lowering& engine, const ValuePtr& x, const Shape& indices) {
  const std::int64_t rows = shape_of(x)[0];
  const std::int64_t length = shape_of(x)[2];
  require_small_product(std::ssize(indices) * length);
  engine.note(Rule::Gather,
              "its indices are constant, so it becomes a product with one-hot matrices");
  std::vector<float> ones(indices.size() * static_cast<std::size_t>(length));
  for (std::size_t i = 0; i < indices.size(); ++i)
    ones[i * static_cast<std::size_t>(length) + static_cast<std::size_t>(indices[i])] = 1;
  const ValuePtr matrices = mil::make_value(
      mil::make_constant(DType::Float16, {rows, std::ssize(indices) / rows, length}, ones));
  return multiply_in_bands(engine, x, 1, [&](const ValuePtr& band) {
    return engine.matmul(band, matrices, false, true);
  });
}

Values lower_gather_along_axis(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  const std::size_t axis = mil::axis_of(op);
  const Shape& result = shape_of(op.results[0]);
  const mil::ConstantPtr small = transforms::unbroadcast(constant_indices(engine, op));
  Shape shape = small->type.shape;
  shape[axis] = result[axis];

  // The axes along which the indices differ, then those along which they do not, then `axis`.
  Axes perm = first_axes(shape.size());
  std::erase(perm, static_cast<std::int64_t>(axis));
  const auto others = std::ranges::stable_partition(
      perm, [&](std::int64_t each) { return shape[static_cast<std::size_t>(each)] > 1; });
  const auto row_axes = others.begin() - perm.begin();
  perm.push_back(static_cast<std::int64_t>(axis));
  const Shape indices =
      resolved(transposed(repeated(small, shape), perm)->integers(), op, shape_of(x)[axis]);
  if (row_axes == 0) return {take(engine, x, axis, indices)};

  const std::int64_t rows = element_count(shape) / shape[axis];
  for (const bool falls : {true, false}) {
    const auto diagonals = as_diagonals(indices, static_cast<std::size_t>(rows), falls);
    if (!diagonals || shape[axis] == 1) continue;
    const ValuePtr lines = take(engine, x, axis, diagonals->line);
    engine.note(Rule::Gather, "its indices run along diagonals, so its rows are shifted");
    shape[axis] = 1;
    return {shift_rows(engine, lines, axis, diagonals->shifts, shape)};
  }

  const ValuePtr moved = engine.transpose(x, perm);
  Shape picked = shape_of(moved);
  const std::int64_t length = std::exchange(picked.back(), result[axis]);
  const ValuePtr y = take_by_rows(
      engine, engine.reshape(moved, {rows, count_of(x) / rows / length, length}), indices);
  return {engine.transpose(engine.reshape(y, picked), inverse_of(perm))};
}

}  // namespace

void add_gather_rewrites(EngineOps& table) {
  table["gather"] = {Rule::Gather, lower_gather};
  table["gather_along_axis"] = {Rule::Gather, lower_gather_along_axis};
}

}  // namespace aneext::compiler
