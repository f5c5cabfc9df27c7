#include <algorithm>
#include <vector>

#include "compiler/prepare/prepare.hpp"
#include "compiler/rewrite/constants.hpp"
#include "compiler/rewrite/window.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

constexpr std::int64_t kMostTiles = 256;

class Tiler {
 public:
  Tiler(Editor& editor, std::int64_t extent) : editor_(editor), extent_(extent) {}

  ValuePtr product(const Op& op) {
    const bool is_linear = op.kind == "linear";
    ValuePtr x = op.input("x");
    ValuePtr y = op.input(is_linear ? "weight" : "y");
    const std::int64_t tiles = tiles_of_matrix(x) * tiles_of_matrix(y);
    if (tiles <= 1 || tiles > kMostTiles || !is_float(x->type.dtype)) return nullptr;
    transpose_x_ = !is_linear && rank_of(x) > 1 && op.flag("transpose_x");
    transpose_y_ = is_linear || rank_of(y) == 1 || op.flag("transpose_y");
    x = editor_.reshape(x, with_rank(shape_of(x), 2));
    y = editor_.reshape(y, with_rank(shape_of(y), 2));

    editor_.note(24, cat("it is split into products with no axis past ", extent_));
    const DType dtype = op.results[0]->type.dtype;
    ValuePtr result = matmul(editor_.cast(x, dtype), editor_.cast(y, dtype));
    if (op.has("bias") && !(op.known("bias") && is_all_zero(op.constant("bias")))) {
      result = editor_.add(result, editor_.cast(op.input("bias"), dtype));
    }
    return editor_.reshape(result, shape_of(op.results[0]));
  }

  ValuePtr convolution(const Op& op) {
    const Windows windows = mil::window_axes(op);
    std::int64_t tiles = 1;
    for (const mil::WindowAxis& window : windows) {
      const std::int64_t padded = window.input + window.pad_before + window.pad_after;
      if (padded <= extent_) continue;
      const std::int64_t padding = std::max(window.pad_before, window.pad_after);
      if (span_of(window, 2) > extent_ / 2 || padding >= span_of(window)) return nullptr;
      tiles *= std::min(ceil_div(padded, extent_ / 2), kMostTiles + 1);
    }
    if (tiles == 1 || tiles > kMostTiles || count_of(op.input("x")) == 0) return nullptr;
    editor_.note(24, cat("it is split into convolutions with no axis past ", extent_));
    return convolve(op, op.input("x"), windows, 0);
  }

 private:
  std::int64_t tiles_of_matrix(const ValuePtr& value) const {
    const Shape shape = with_rank(shape_of(value), 2);
    const std::int64_t tiles =
        ceil_div(shape.back(), extent_) * ceil_div(shape[shape.size() - 2], extent_);
    return count_of(value) == 0 ? 0 : std::min(tiles, kMostTiles + 1);
  }

  Values split(const ValuePtr& value, std::size_t axis) {
    const std::int64_t length = shape_of(value)[axis];
    Values parts;
    for (std::int64_t begin = 0; begin < length; begin += extent_) {
      parts.push_back(editor_.slice(value, axis, begin, std::min(extent_, length - begin)));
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
          const ValuePtr part = editor_.matmul(terms[k], column[k], transpose_x_, transpose_y_);
          sum = sum ? editor_.add(sum, part) : part;
        }
        tiles.push_back(sum);
      }
      rows.push_back(editor_.concat(tiles, rank - 1));
    }
    return editor_.concat(rows, rank - 2);
  }

  ValuePtr convolve(const Op& op, const ValuePtr& x, Windows windows, std::size_t i) {
    if (i == windows.size()) {
      Op tile{op.kind, op.args};
      tile.set({"x", x});
      set_windows(tile, windows);
      return editor_.emit(tile.kind, tile.args);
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
      parts.push_back(convolve(op, editor_.slice(x, i + 2, start, stop - start), windows, i + 1));
    }
    return editor_.concat(parts, i + 2);
  }

  Editor& editor_;
  std::int64_t extent_;
  bool transpose_x_ = false;
  bool transpose_y_ = false;
};

}  // namespace

void tile_long_axes(Code& code, const Target& target) {
  Editor::sweep(code, [&](Editor& editor, const Op& op) -> ValuePtr {
    Tiler tiler(editor, target.extent);
    if (op.kind == "linear" || op.kind == "matmul") return tiler.product(op);
    return op.kind == "conv" ? tiler.convolution(op) : nullptr;
  });
}

}  // namespace aneext::compiler
