#include <map>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "compiler/passes.hpp"
#include "compiler/precision/bands.hpp"
#include "core/dtype.hpp"
#include "mil/ops/slice.hpp"

namespace aneext::compiler {
namespace {

constexpr std::int64_t kMaxMask = 1 << 20;
constexpr std::int64_t kMaxRows = 2048;  // fp16 counts no further (R30).

ValuePtr counting_from_one(const Shape& shape) {
  std::vector<double> values(static_cast<std::size_t>(element_count(shape)));
  std::iota(values.begin(), values.end(), 1);
  return mil::make_value(mil::make_constant(DType::Float16, shape, values));
}

ValuePtr half_zeros(const Shape& shape) {
  const std::vector<double> values(static_cast<std::size_t>(element_count(shape)));
  return mil::make_value(mil::make_constant(DType::Float16, shape, values));
}

// Where an update goes depends on the position alone, so the CPU works it out ahead of the engine's
// one segment, once for all the layers of a model.
class UpdateMasker {
 public:
  ValuePtr visit(Rewriter& rewriter, const Op& op, PassContext& context) {
    if (op.kind != "slice_update" || (op.known("begin") != nullptr && op.known("end") != nullptr)) {
      return nullptr;
    }
    const ValuePtr& x = op.input("x");
    ValuePtr update = op.input("update");
    const std::size_t rank = rank_of(x);
    if (!is_float(x->type.dtype) || rank_of(update) != rank || count_of(update) == 0 ||
        op.integers("stride") != Shape(rank, 1)) {
      return nullptr;
    }
    Shape whole(rank, 1);
    Shape part(rank, 1);
    std::optional<std::size_t> row_axis;  // The one along which several rows move.
    for (std::size_t axis = 0; axis < rank; ++axis) {
      if (shape_of(update)[axis] == shape_of(x)[axis]) continue;
      whole[axis] = shape_of(x)[axis];
      part[axis] = shape_of(update)[axis];
      if (part[axis] == 1) continue;
      if (row_axis || part[axis] > kMaxRows) return nullptr;
      row_axis = axis;
    }
    if (element_count(whole) > kMaxMask) return nullptr;

    context.note(op, Rule::StaticShapes,
                 "the position is known only at run time, so the CPU makes a mask of it");
    const Places& places = find_places(rewriter, op, whole, part, row_axis);
    if (row_axis) update = spread_rows(rewriter, update, places.ones, *row_axis);
    return rewriter.select(places.mask, update, x);
  }

 private:
  struct Places {
    ValuePtr mask;
    ValuePtr ones;  ///< By place and row: 1 where that row goes.
  };

  const Places& find_places(Rewriter& rewriter, const Op& op, const Shape& whole, const Shape& part,
                            std::optional<std::size_t> row_axis) {
    Shape form = whole;
    form.insert(form.end(), part.begin(), part.end());
    for (const mil::SliceRule& rule : mil::slice_rules(op)) {
      form.push_back(int{rule.begin_mask} + 2 * int{rule.end_mask});
    }
    const DType dtype = op.type("update").dtype;
    Places& places = places_[{op.input("begin"), op.input("end"), form, dtype}];
    if (places.mask) return places;

    // Each place gets the number of the row that goes there.
    Op mark = op;
    mark.set({"x", half_zeros(whole)});
    mark.set({"update", counting_from_one(part)});
    ValuePtr numbers = rewriter.emit(mark.kind, mark.args);
    places.mask = rewriter.cast(numbers, DType::Bool);
    if (!row_axis) return places;
    Axes others = first_axes(whole.size());
    others.erase(others.begin() + static_cast<std::ptrdiff_t>(*row_axis));
    if (count_of(numbers) > whole[*row_axis])
      numbers = rewriter.reduce("reduce_max", numbers, others);
    const ValuePtr hits = rewriter.apply("equal", rewriter.reshape(numbers, {whole[*row_axis], 1}),
                                         counting_from_one({1, part[*row_axis]}));
    places.ones = rewriter.cast(hits, dtype);
    return places;
  }

  // The engine cannot write at an offset that changes, but it can multiply by a one-hot matrix.
  static ValuePtr spread_rows(Rewriter& rewriter, const ValuePtr& update, const ValuePtr& ones,
                              std::size_t axis) {
    Shape shape = shape_of(update);
    const std::int64_t rows = std::exchange(shape[axis], shape_of(ones)[0]);
    const std::int64_t outer = element_count(Dims(shape).first(axis));
    const std::int64_t inner = element_count(Dims(shape).subspan(axis + 1));
    const ValuePtr x =
        rewriter.reshape(update, inner == 1 ? Shape{outer, rows} : Shape{outer, rows, inner});
    const ValuePtr spread = multiply_in_bands(rewriter, x, 1, [&](const ValuePtr& band) {
      return inner == 1 ? rewriter.matmul(band, ones, false, true) : rewriter.matmul(ones, band);
    });
    return rewriter.reshape(spread, shape);
  }

  std::map<std::tuple<ValuePtr, ValuePtr, Shape, DType>, Places> places_;
};

}  // namespace

void mask_updates(mil::Block& block, PassContext& context) {
  UpdateMasker masker;
  Rewriter::run(
      block, [&](Rewriter& rewriter, const Op& op) { return masker.visit(rewriter, op, context); });
}

}  // namespace aneext::compiler
