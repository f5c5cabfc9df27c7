#include <algorithm>
#include <vector>

#include "compiler/legalize/window.hpp"
#include "compiler/passes.hpp"
#include "core/dtype.hpp"
#include "mil/rearrange.hpp"

namespace aneext::compiler {
namespace {

constexpr std::int64_t kMaxTiles = 256;

class Tiler {
 public:
  Tiler(Rewriter& rewriter, PassContext& context)
      : rewriter_(rewriter), context_(context), extent_(context.target.extent) {}

  ValuePtr product(const Op& op) {
    const bool is_linear = op.kind == "linear";
    ValuePtr x = op.input("x");
    ValuePtr y = op.input(is_linear ? "weight" : "y");
    const std::int64_t tiles = tiles_of_matrix(x) * tiles_of_matrix(y);
    if (tiles <= 1 || tiles > kMaxTiles || !is_float(x->type.dtype)) return nullptr;
    transpose_x_ = !is_linear && rank_of(x) > 1 && op.flag("transpose_x");
    transpose_y_ = is_linear || rank_of(y) == 1 || op.flag("transpose_y");
    x = rewriter_.reshape(x, with_rank(shape_of(x), 2));
    y = rewriter_.reshape(y, with_rank(shape_of(y), 2));

    context_.note(op, Rule::Extent, cat("it is split into products with no axis past ", extent_));
    const DType dtype = op.results[0]->type.dtype;
    ValuePtr result = matmul(rewriter_.cast(x, dtype), rewriter_.cast(y, dtype));
    if (op.has("bias") && !(op.known("bias") && is_all_zero(op.constant("bias")))) {
      result = rewriter_.add(result, rewriter_.cast(op.input("bias"), dtype));
    }
    return rewriter_.reshape(result, shape_of(op.results[0]));
  }

  ValuePtr convolution(const Op& op) {
    const Windows windows = mil::window_axes(op);
    std::int64_t tiles = 1;
    for (const mil::WindowAxis& window : windows) {
      const std::int64_t padded = window.input + window.pad_before + window.pad_after;
      if (padded <= extent_) continue;
      const std::int64_t padding = std::max(window.pad_before, window.pad_after);
      if (span_of(window, 2) > extent_ / 2 || padding >= span_of(window)) return nullptr;
      tiles *= std::min(ceil_div(padded, extent_ / 2), kMaxTiles + 1);
    }
    if (tiles == 1 || tiles > kMaxTiles || count_of(op.input("x")) == 0) return nullptr;
    context_.note(op, Rule::Extent,
                  cat("it is split into convolutions with no axis past ", extent_));
    return convolve(op, op.input("x"), windows, 0);
  }

 private:
  std::int64_t tiles_of_matrix(const ValuePtr& value) const {
    const Shape shape = with_rank(shape_of(value), 2);
    const std::int64_t tiles =
        ceil_div(shape.back(), extent_) * ceil_div(shape[shape.size() - 2], extent_);
    return count_of(value) == 0 ? 0 : std::min(tiles, kMaxTiles + 1);
  }

  Values split(const ValuePtr& value, std::size_t axis) {
    const std::int64_t length = shape_of(value)[axis];
    Values parts;
    for (std::int64_t begin = 0; begin < length; begin += extent_) {
      parts.push_back(rewriter_.slice(value, axis, begin, std::min(extent_, length - begin)));
    }
    return parts;
  }

  ValuePtr matmul(const ValuePtr& x, const ValuePtr& y) {
    const std::size_t rank = std::max(rank_of(x), rank_of(y));
    std::vector<Values> columns;
    for (const ValuePtr& column : split(y, rank_of(y) - (transpose_y_ ? 2 : 1))) {
      columns.push_back(split(column, rank_of(y) - (transpose_y_ ? 1 : 2)));
    }
    Values rows;
    for (const ValuePtr& row : split(x, rank_of(x) - (transpose_x_ ? 1 : 2))) {
      const Values terms = split(row, rank_of(x) - (transpose_x_ ? 2 : 1));
      Values tiles;
      for (const Values& column : columns) {
        ValuePtr sum;
        for (std::size_t k = 0; k < terms.size(); ++k) {
          const ValuePtr part = rewriter_.matmul(terms[k], column[k], transpose_x_, transpose_y_);
          sum = sum ? rewriter_.add(sum, part) : part;
        }
        tiles.push_back(sum);
      }
      rows.push_back(rewriter_.concat(tiles, rank - 1));
    }
    return rewriter_.concat(rows, rank - 2);
  }

  ValuePtr convolve(const Op& op, const ValuePtr& x, Windows windows, std::size_t i) {
    if (i == windows.size()) {
      Op tile{op.kind, op.args};
      tile.set({"x", x});
      set_windows(tile, windows);
      return rewriter_.emit(tile.kind, tile.args);
    }
    const mil::WindowAxis whole = windows[i];
    if (whole.input + whole.pad_before + whole.pad_after <= extent_) {
      return convolve(op, x, windows, i + 1);
    }
    const std::int64_t step = (extent_ - span_of(whole)) / whole.stride + 1;
    Values parts;
    for (std::int64_t first = 0; first < whole.output; first += step) {
      const std::int64_t begin = first * whole.stride - whole.pad_before;
      const std::int64_t end = begin + span_of(whole, std::min(step, whole.output - first));
      const std::int64_t start = std::max<std::int64_t>(begin, 0);
      const std::int64_t stop = std::min(end, whole.input);
      windows[i].pad_before = start - begin;
      windows[i].pad_after = end - stop;
      parts.push_back(convolve(op, rewriter_.slice(x, i + 2, start, stop - start), windows, i + 1));
    }
    return rewriter_.concat(parts, i + 2);
  }

  Rewriter& rewriter_;
  PassContext& context_;
  std::int64_t extent_;
  bool transpose_x_ = false;
  bool transpose_y_ = false;
};

}  // namespace

void tile_long_axes(mil::Block& block, PassContext& context) {
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) -> ValuePtr {
    Tiler tiler(rewriter, context);
    if (op.kind == "linear" || op.kind == "matmul") return tiler.product(op);
    return op.kind == "conv" ? tiler.convolution(op) : nullptr;
  });
}

}  // namespace aneext::compiler
