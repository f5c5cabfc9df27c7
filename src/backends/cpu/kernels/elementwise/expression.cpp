#include "backends/cpu/kernels/elementwise/expression.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "backends/cpu/kernels/integers.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "backends/cpu/plan/strides.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {
namespace {

constexpr std::int64_t kTileElements = 2048;
constexpr std::int64_t kTilesInGrain = 8;

const Map* find_map(std::string_view name) {
  using Maps = std::unordered_map<std::string_view, const Map*>;
  static const Maps* const maps = [] {
    const ElementwiseKernels& kernels = elementwise_kernels();
    auto* const all = new Maps;
    for (std::size_t i = 0; i < kernels.count; ++i) (*all)[kernels.maps[i].name] = kernels.maps + i;
    for (const Map& map : int32_maps()) (*all)[map.name] = &map;
    return all;
  }();
  const auto found = maps->find(name);
  return found == maps->end() ? nullptr : found->second;
}

/// A dense result as planes of rows of columns, and its operands with strides over the same axes.
struct TiledLoop {
  Shape sizes;
  std::vector<Strided> operands;
  std::vector<Expression::Instruction> instructions;
  Slot result = {};
  WorkerSlot temporaries = {};
  std::int64_t tile_rows = 1;
  std::int64_t tile_columns = 1;
  std::int64_t row_tiles = 1;
  std::int64_t column_tiles = 1;
  std::int64_t tiles = 1;

  /// Takes the axes in `order`, and merges those that every operand crosses evenly.
  void merge_axes(const Shape& shape, const AxisOrder& order) {
    sizes = {1, 1};
    std::vector<Shape> merged(operands.size(), Shape{0, 0});
    for (const std::int64_t axis : order) {
      if (shape[axis] == 1) continue;
      bool joins = true;
      for (std::size_t k = 0; k < operands.size() && sizes.back() > 1; ++k) {
        joins = joins && merged[k].back() == operands[k].strides[axis] * shape[axis];
      }
      if (!joins) sizes.push_back(1);
      sizes.back() *= shape[axis];
      for (std::size_t k = 0; k < operands.size(); ++k) {
        merged[k].resize(sizes.size());
        merged[k].back() = operands[k].strides[axis];
      }
    }
    for (std::size_t k = 0; k < operands.size(); ++k) operands[k].strides = std::move(merged[k]);
  }

  void cut_tiles() {
    const std::int64_t rows = sizes[sizes.size() - 2];
    const std::int64_t columns = sizes.back();
    tile_columns = std::min(columns, kTileElements);
    tile_rows = std::min(rows, kTileElements / tile_columns);
    row_tiles = ceil_div(rows, tile_rows);
    column_tiles = ceil_div(columns, tile_columns);
    tiles = element_count(sizes) / (rows * columns) * row_tiles * column_tiles;
  }

  void run_tile(const Frame& frame, std::int64_t index, int worker) const {
    const std::size_t row_axis = sizes.size() - 2;
    const std::int64_t rows = sizes[row_axis];
    const std::int64_t columns = sizes.back();
    std::int64_t column = 0;
    std::int64_t row = 0;
    std::int64_t plane = 0;
    if (index != 0) {
      column = index % column_tiles * tile_columns;
      row = index / column_tiles % row_tiles * tile_rows;
      plane = index / column_tiles / row_tiles;
    }
    MapOperand sources[Expression::kMaxOperands];
    for (std::size_t k = 0; k < operands.size(); ++k) {
      const std::int64_t* const strides = operands[k].strides.data() + row_axis;
      sources[k] = {
          frame.at<std::int32_t>(operands[k].slot) + row * strides[0] + column * strides[1],
          strides[0], strides[1] == 0};
    }
    std::int64_t rest = plane;
    for (std::size_t axis = row_axis; rest != 0; rest /= sizes[axis]) {
      --axis;
      const std::int64_t position = rest % sizes[axis];
      for (std::size_t k = 0; k < operands.size(); ++k) {
        sources[k].data += position * operands[k].strides[axis];
      }
    }

    std::int32_t* const temporary = frame.at<std::int32_t>(temporaries, worker);
    const auto temporary_at = [&](std::size_t instruction) {
      return temporary + static_cast<std::int64_t>(instruction) * tile_rows * tile_columns;
    };
    MapTile tile;
    tile.rows = std::min(tile_rows, rows - row);
    tile.columns = std::min(tile_columns, columns - column);
    for (std::size_t next = 0; next < instructions.size(); ++next) {
      const Expression::Instruction& instruction = instructions[next];
      for (std::size_t k = 0; k < instruction.arity; ++k) {
        const Expression::Term term = instruction.terms[k];
        tile.operands[k] = term.is_operand
                               ? sources[term.index]
                               : MapOperand{temporary_at(term.index), tile_columns, false};
      }
      const bool last = next + 1 == instructions.size();
      tile.result = last ? frame.at<std::int32_t>(result) + (plane * rows + row) * columns + column
                         : temporary_at(next);
      tile.result_stride = last ? columns : tile_columns;
      instruction.apply(tile);
    }
  }

  void operator()(const Frame& frame) const {
    if (tiles == 1) return run_tile(frame, 0, 0);
    parallel_each(frame.threads(), tiles,
                  kTilesInGrain * kTileElements / (tile_rows * tile_columns),
                  [&](std::int64_t tile, int worker) { run_tile(frame, tile, worker); });
  }
};

}  // namespace

bool Expression::has_map(std::string_view name) { return find_map(name) != nullptr; }

Expression::Term Expression::operand(const mil::ValuePtr& value, std::size_t trailing) {
  Shape shape = value->type.shape;
  shape.resize(shape.size() + trailing, 1);
  for (std::size_t index = 0; index < operands_.size(); ++index) {
    if (operands_[index].value == value && operands_[index].shape == shape) return {true, index};
  }
  if (operands_.size() == kMaxOperands) fail("it has more than ", kMaxOperands, " operands");
  operands_.push_back({value, std::move(shape)});
  return {true, operands_.size() - 1};
}

Expression::Term Expression::apply(std::string_view map, const std::vector<Term>& terms) {
  const Map* const found = find_map(map);
  if (found == nullptr) fail("the CPU cannot compute ", map, " on these types");
  Instruction& instruction =
      instructions_.emplace_back(Instruction{found->apply, terms.size(), {}});
  std::copy(terms.begin(), terms.end(), instruction.terms);
  return {false, instructions_.size() - 1};
}

AxisOrder Expression::choose_order(OpContext& context) const {
  const Shape& shape = context.output_shape();
  for (const Operand& operand : operands_) {
    if (operand.value->type.shape != shape || context.is_constant(operand.value)) continue;
    const Shape strides = context.planner().locate(operand.value).strides;
    bool repeats = false;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      repeats = repeats || (shape[axis] > 1 && strides[axis] == 0);
    }
    if (!repeats) return order_in_memory(shape, strides);
  }
  return order_in_memory(shape, dense_strides(shape));
}

void Expression::emit(OpContext& context, Term result) {
  if (result.is_operand || result.index + 1 != instructions_.size()) apply("copy", {result});
  Planner& planner = context.planner();
  const Shape& shape = context.output_shape();
  const AxisOrder order = choose_order(context);
  const Shape result_strides = strides_in_order(shape, order);

  TiledLoop loop{{}, {}, std::move(instructions_)};
  for (const Operand& operand : operands_) {
    const auto spread = [&](Strided tensor) {
      tensor.strides.resize(operand.shape.size());
      tensor.strides = broadcast_strides(operand.shape, tensor.strides, shape.size());
      return tensor;
    };
    Strided tensor = spread(planner.locate(operand.value));
    const std::int64_t step = element_count(shape) == 1 ? 0 : tensor.strides[order.back()];
    if (tensor.dtype != working_type(tensor.dtype) || (step != 0 && step != 1)) {
      const std::int64_t rank = std::ssize(operand.value->type.shape);
      const std::int64_t first = std::ssize(shape) - std::ssize(operand.shape);
      AxisOrder own_order;
      for (const std::int64_t axis : order) {
        if (axis >= first && axis - first < rank) own_order.push_back(axis - first);
      }
      if (first < 0) own_order.clear();
      tensor = spread(planner.dense(operand.value, own_order));
    }
    planner.storages().use(tensor.slot);
    loop.operands.push_back(std::move(tensor));
  }
  loop.result = context.output(0, order);
  for (const Strided& operand : loop.operands) {
    if (same_strides(shape, operand.strides, result_strides)) {
      context.allow_in_place(loop.result, operand.slot);
    }
  }
  loop.merge_axes(shape, order);
  loop.cut_tiles();
  const std::int64_t temporaries = std::ssize(loop.instructions) - 1;
  loop.temporaries = context.worker_scratch(
      static_cast<std::size_t>(temporaries * loop.tile_rows * loop.tile_columns) * sizeof(float));
  context.emit(std::move(loop));
}

}  // namespace aneext::backends::cpu
