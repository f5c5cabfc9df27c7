#include <algorithm>
#include <optional>
#include <utility>

#include "compiler/passes.hpp"
#include "compiler/precision/standardize.hpp"
#include "core/dtype.hpp"
#include "mil/ops/slice.hpp"

namespace aneext::compiler {
namespace {

// The reduction that joins the tiles' own results, or null.
const char* joining_reduction(const std::string& kind) {
  for (const char* sums : {"reduce_sum", "reduce_mean", "reduce_l1_norm", "reduce_sum_square"}) {
    if (kind == sums) return "reduce_sum";
  }
  for (const char* same : {"reduce_max", "reduce_min", "reduce_l2_norm"}) {
    if (kind == same) return same;
  }
  return nullptr;
}

bool is_norm(const Op& op) { return op.kind == "layer_norm" || op.kind == "instance_norm"; }

bool works_on_tiles(const Op& op) {
  return has_trait(op, Trait::Elementwise) || is_norm(op) || op.kind == "transpose" ||
         joining_reduction(op.kind) != nullptr ||
         (op.kind == "slice_by_size" && op.known("begin") && op.known("size"));
}

// The long values that the CPU must join in any case, for themselves or for what is made of them.
ValueSet find_joined(const mil::Block& block) {
  ValueSet joined;
  const auto add = [&](const ValuePtr& value) {
    if (has_long_axis(value)) joined.insert(value.get());
  };
  std::ranges::for_each(block.results, add);
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    if (!works_on_tiles(*op) || joined.contains(op->results[0].get()))
      mil::for_each_operand(*op, add);
  }
  return joined;
}

struct Tiles {
  Values parts;
  std::size_t axis;
};

// Emits an op on a long `concat` as a `concat` of ops on its operands. Once the last reader has
// been treated so, nothing reads the long ones.
class TilewiseEmitter final : public mil::Emitter {
 public:
  explicit TilewiseEmitter(Rewriter& rewriter) : rewriter_(rewriter) {}

  ValuePtr emit(std::string kind, std::vector<mil::Argument> args) override {
    const Op op = mil::with_results({std::move(kind), std::move(args)});
    const ValuePtr result = works_on_tiles(op) ? rewrite(op) : nullptr;
    return result ? result : rewriter_.emit(op.kind, op.args);
  }

  /// Null if no operand is in tiles.
  ValuePtr rewrite(const Op& op) {
    if (has_trait(op, Trait::Elementwise)) return map(op);
    const std::optional<Tiles> tiles = tiles_of(op.input("x"));
    if (!tiles) return nullptr;
    if (op.kind == "slice_by_size") return cut(op, *tiles);
    if (op.kind == "transpose") return permute(op, *tiles);
    return is_norm(op) ? normalize(op, *tiles) : reduce_tiles(op, *tiles);
  }

 private:
  std::optional<Tiles> tiles_of(const ValuePtr& value) const {
    const Op* join = rewriter_.producer(value, "concat");
    if (join == nullptr || !has_long_axis(value) || join->flag("interleave") ||
        std::ranges::any_of(join->inputs("values"), has_long_axis))
      return std::nullopt;
    return Tiles{join->inputs("values"), normalize_axis(join->integer("axis"), rank_of(value))};
  }

  ValuePtr on_tile(const Op& op, const ValuePtr& tile) {
    Op part{op.kind, op.args};
    part.set({"x", tile});
    return rewriter_.emit(part.kind, part.args);
  }

  ValuePtr map(const Op& op) {
    std::optional<Tiles> tiles;
    for (const mil::Argument& argument : op.args) {
      if (!tiles) tiles = tiles_of(argument.values[0]);
    }
    if (!tiles) return nullptr;
    const std::size_t from_end = rank_of(tiles->parts[0]) - tiles->axis;
    Values results;
    std::int64_t begin = 0;
    for (const ValuePtr& tile : tiles->parts) {
      const std::int64_t length = shape_of(tile)[tiles->axis];
      std::vector<mil::Argument> args = op.args;
      for (mil::Argument& argument : args) {
        ValuePtr& value = argument.values[0];
        const std::size_t axis = rank_of(value) - from_end;
        if (rank_of(value) >= from_end && shape_of(value)[axis] > 1)
          value = slice(value, axis, begin, length);
      }
      results.push_back(rewriter_.emit(op.kind, std::move(args)));
      begin += length;
    }
    return rewriter_.concat(results, rank_of(op.results[0]) - from_end);
  }

  ValuePtr cut(const Op& op, const Tiles& tiles) {
    if (count_of(op.results[0]) == 0) return nullptr;
    Shape begin;
    for (const mil::AxisSlice& each : mil::slice_axes(op)) begin.push_back(each.begin);
    Shape size = shape_of(op.results[0]);
    std::int64_t first = begin[tiles.axis];
    std::int64_t last = first + size[tiles.axis];
    Values parts;
    for (const ValuePtr& tile : tiles.parts) {
      const std::int64_t length = shape_of(tile)[tiles.axis];
      begin[tiles.axis] = std::max<std::int64_t>(first, 0);
      size[tiles.axis] = std::min(last, length) - begin[tiles.axis];
      if (size[tiles.axis] > 0) parts.push_back(rewriter_.slice(tile, begin, size));
      first -= length;
      last -= length;
    }
    return rewriter_.concat(parts, tiles.axis);
  }

  ValuePtr permute(const Op& op, Tiles tiles) {
    for (ValuePtr& tile : tiles.parts) tile = on_tile(op, tile);
    const Axes perm = op.integers("perm");
    std::size_t axis = 0;
    while (normalize_axis(perm[axis], perm.size()) != tiles.axis) ++axis;
    return rewriter_.concat(tiles.parts, axis);
  }

  ValuePtr reduce_tiles(const Op& op, Tiles tiles) {
    const Axes axes = axes_of(op);
    const auto axis = static_cast<std::int64_t>(tiles.axis);
    const bool crosses = std::ranges::count(axes, axis) > 0;
    const auto whole = static_cast<double>(op.shape("x")[tiles.axis]);
    for (ValuePtr& tile : tiles.parts) {
      const double share = static_cast<double>(shape_of(tile)[tiles.axis]) / whole;
      tile = rewriter_.reduce(op.kind, tile, axes);
      if (crosses && op.kind == "reduce_mean") tile = rewriter_.scale(tile, share);
    }
    if (crosses) {
      const ValuePtr partial = rewriter_.concat(tiles.parts, tiles.axis);
      return rewriter_.reshape(rewriter_.reduce(joining_reduction(op.kind), partial, {axis}),
                               shape_of(op.results[0]));
    }
    Shape shape = shape_of(op.results[0]);
    const auto kept = std::ranges::find_if(shape, is_too_long);
    for (ValuePtr& tile : tiles.parts) {
      *kept = shape_of(tile)[tiles.axis];
      tile = rewriter_.reshape(tile, shape);
    }
    return rewriter_.concat(tiles.parts, static_cast<std::size_t>(kept - shape.begin()));
  }

  ValuePtr normalize(const Op& op, Tiles tiles) {
    const ValuePtr& x = op.input("x");
    const bool is_instance = op.kind == "instance_norm";
    const Axes axes = is_instance ? spatial_axes(rank_of(x)) : axes_of(op);
    if (std::ranges::count(axes, static_cast<std::int64_t>(tiles.axis)) == 0) {
      if (is_instance && tiles.axis == 1) return nullptr;
      for (ValuePtr& tile : tiles.parts) tile = on_tile(op, tile);
      return rewriter_.concat(tiles.parts, tiles.axis);
    }
    Shape shape(rank_of(x), 1);
    for (const std::int64_t axis : is_instance ? Axes{1} : axes)
      shape[static_cast<std::size_t>(axis)] = shape_of(x)[static_cast<std::size_t>(axis)];
    const auto like_x = [&](const char* name) { return cast(op.input(name), x->type.dtype); };
    ValuePtr y = spell_out_standardize(*this, x, axes, reshape(like_x("epsilon"), {}));
    if (op.has("gamma")) y = mul(y, reshape(like_x("gamma"), shape));
    return op.has("beta") ? add(y, reshape(like_x("beta"), shape)) : y;
  }

  Rewriter& rewriter_;
};

}  // namespace

void keep_tiles_apart(mil::Block& block, PassContext& context) {
  const auto joins = [](const Op& op) {
    return op.kind == "concat" && has_long_axis(op.results[0]);
  };
  if (std::ranges::none_of(block.ops, joins)) return;
  const ValueSet joined = find_joined(block);
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) -> ValuePtr {
    if (!works_on_tiles(op) || joined.contains(op.results[0].get())) return nullptr;
    if (op.has("x") && is_integer(op.type("x").dtype)) return nullptr;
    ValuePtr result = TilewiseEmitter(rewriter).rewrite(op);
    if (result) context.note(op, Rule::Extent, "it works on each tile of its long axis");
    return result;
  });
}

}  // namespace aneext::compiler
