#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "compiler/passes.hpp"
#include "compiler/precision/bands.hpp"
#include "compiler/work.hpp"
#include "core/dtype.hpp"
#include "mil/ops/scatter.hpp"
#include "mil/ops/slice.hpp"
#include "mil/rearrange.hpp"
#include "transforms/unbroadcast.hpp"

namespace aneext::compiler {
namespace {

constexpr std::int64_t kMaxMask = 1 << 20;
constexpr std::int64_t kMaxOneHot = 1 << 24;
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

/// A `slice_update` or a scatter, as rows that go to places along one axis.
struct Move {
  /// The op itself on a small tensor of zeros, which gives each place the number of its row. So
  /// whatever the op makes of a negative, repeated or invalid position holds for the mask too.
  Op mark;
  Shape places;  ///< That tensor's shape, at the rank of `shape`.
  Shape shape;   ///< Of the data, in which the indexed axes of a `scatter_nd` are one.
  Shape update;  ///< Of the new elements, at the same rank.
  std::optional<std::size_t> axis = {};  ///< Set if several rows move.
  bool is_batched = false;               ///< The places differ along other axes.
  Values position = {};                  ///< The operands that decide the places.
  Shape options = {};                    ///< All else that does.
};

std::optional<Move> move_of_slice(const Op& op) {
  const Shape& shape = op.shape("x");
  const Shape& update = op.shape("update");
  const std::size_t rank = shape.size();
  if ((op.known("begin") != nullptr && op.known("end") != nullptr) || update.size() != rank ||
      op.type("begin").dtype == DType::UInt32 || op.type("end").dtype == DType::UInt32 ||
      element_count(update) == 0 || op.integers("stride") != Shape(rank, 1)) {
    return std::nullopt;
  }
  Move move{op, Shape(rank, 1), shape, update};
  Shape part(rank, 1);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (update[axis] == shape[axis]) continue;
    move.places[axis] = shape[axis];
    part[axis] = update[axis];
    if (part[axis] == 1) continue;
    if (move.axis || part[axis] > kMaxRows) return std::nullopt;
    move.axis = axis;
  }
  if (element_count(move.places) > kMaxMask) return std::nullopt;
  move.mark.set({"x", half_zeros(move.places)});
  move.mark.set({"update", counting_from_one(part)});
  move.position = {op.input("begin"), op.input("end")};
  move.options = part;
  move.options.insert(move.options.end(), shape.begin(), shape.end());
  for (const mil::SliceRule& rule : mil::slice_rules(op))
    move.options.push_back(int{rule.begin_mask} + 2 * int{rule.end_mask});
  return move;
}

// Along an axis that the update fills, the mark has one place, and would take a bound that lies
// inside the axis for its edge. Such a bound is counted from the other end, where the mark refuses
// it too. `side` is -1 for `begin` and 1 for `end`.
ValuePtr bound_for_mark(Rewriter& rewriter, const Move& move, std::string_view name,
                        std::int64_t side) {
  const ValuePtr& given = move.mark.input(name);
  const std::vector<mil::SliceRule> rules = mil::slice_rules(move.mark);
  Shape low(rules.size());
  Shape high(rules.size());
  Shape shift(rules.size());
  for (std::size_t axis = 0; axis < rules.size(); ++axis) {
    const bool is_masked = side < 0 ? rules[axis].begin_mask : rules[axis].end_mask;
    if (is_masked || move.places[axis] == move.shape[axis]) continue;
    shift[axis] = side * move.shape[axis];
    (side < 0 ? low : high)[axis] = shift[axis];
  }
  if (low == high) return given;
  const ValuePtr bound = rewriter.cast(given, DType::Int32);
  const ValuePtr zeros = mil::ints_value(Shape(rules.size()));
  // Each op reads integers, so that all of them join the mark on the CPU.
  const ValuePtr shifts = rewriter.select(rewriter.apply("less", bound, mil::ints_value(high)),
                                          mil::ints_value(shift), zeros);
  return rewriter.sub(bound, rewriter.select(rewriter.apply("greater", bound, mil::ints_value(low)),
                                             shifts, zeros));
}

// A mask of constants is made at once, but the error is the run's to raise.
bool has_invalid_constant(const ValuePtr& indices, const mil::ScatterRule& rule,
                          const Shape& shape) {
  if (!indices->constant || !indices->constant->has_data()) return false;
  const Shape numbers = indices->constant->integers();
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (rule.resolve(numbers[i], shape[rule.axis + i % rule.depth]) < 0) return true;
  }
  return false;
}

std::optional<Move> move_of_scatter(const UseDef& ir, const Op& op, const Target& target) {
  const mil::ScatterRule rule = mil::scatter_rule(op);
  const Shape& data = op.shape("data");
  Move move{op, {}, data, op.shape("updates"), rule.axis};
  ValuePtr indices = op.input("indices");
  Shape whole;
  Shape part;
  if (rule.along_axis) {
    const ValuePtr small = transforms::before_broadcast(ir, indices);
    if (shape_of(small)[rule.axis] == move.update[rule.axis]) indices = small;
    whole = part = shape_of(indices);
    whole[rule.axis] = data[rule.axis];
    move.places = whole;
    move.is_batched = element_count(whole) > whole[rule.axis];
  } else if (rule.has_tuples) {
    const auto inner = data.begin() + static_cast<std::ptrdiff_t>(rule.depth);
    whole.assign(data.begin(), inner);
    part.assign(shape_of(indices).begin(), shape_of(indices).end() - 1);
    move.places = {element_count(whole), 1};
    move.shape = {move.places[0], element_count(Shape(inner, data.end()))};
    move.update = {element_count(part), move.shape[1]};
  } else {
    return std::nullopt;  // `canonicalize_scatters` leaves none.
  }
  const std::int64_t rows = move.update[rule.axis];
  const std::int64_t places = element_count(whole);
  if (rows > kMaxRows || places > kMaxMask || places * rows > kMaxOneHot ||
      (rows > 1 && move.shape[rule.axis] > target.extent) ||
      has_invalid_constant(indices, rule, data)) {
    return std::nullopt;
  }
  if (rows == 1) move.axis.reset();

  Shape counted = part;
  if (rule.along_axis) {
    counted.assign(part.size(), 1);
    counted[rule.axis] = rows;
  }
  move.mark.set({"data", half_zeros(whole)});
  move.mark.set({"indices", indices});
  move.mark.set(
      {"updates", mil::make_value(mil::repeated(counting_from_one(counted)->constant, part))});
  move.position = {indices};
  move.options = whole;
  move.options.insert(move.options.end(), {static_cast<std::int64_t>(rule.axis),
                                           int{rule.wraps} + 2 * int{rule.along_axis}});
  return move;
}

// Where an update goes depends on the position alone, so the CPU works it out ahead of the engine's
// one segment, once for all the layers of a model.
class UpdateMasker {
 public:
  UpdateMasker(const mil::Block& block, PassContext& context)
      : context_(context), activations_(find_activations(block)) {
    for (const ValuePtr& param : block.params) caches_.insert(param.get());
    if (std::ranges::none_of(block.ops, mil::is_replacing_scatter)) return;
    masks_ = find_masks(block);
    for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
      if (mil::is_replacing_scatter(*op) && masks_.contains(op->results[0].get()))
        masks_.insert(op->input("data").get());
    }
  }

  ValuePtr visit(Rewriter& rewriter, const Op& op) {
    const bool is_slice = op.kind == "slice_update";
    if (!is_slice && !mil::is_replacing_scatter(op)) return nullptr;
    const ValuePtr& x = mil::updated_operand(op);
    if (!is_float(x->type.dtype)) return nullptr;
    const std::optional<Move> move =
        is_slice ? move_of_slice(op) : move_of_scatter(rewriter, op, context_.target);
    if (!move || !(is_slice || saves_a_segment(rewriter, op, *move))) return nullptr;

    if (is_slice) {
      context_.note(op, Rule::StaticShapes,
                    "the position is known only at run time, so the CPU makes a mask of it");
    } else {
      context_.note(op, Rule::MissingOps, "it becomes a select under a mask of its indices");
    }
    const Places& places = find_places(rewriter, *move, x->type.dtype);
    ValuePtr update = rewriter.reshape(mil::update_operand(op), move->update);
    // What follows a product gets a range. Anything else may be a mask, or need an exact copy.
    const bool is_activation = activations_.contains(op.results[0].get());
    if (move->axis)
      update =
          spread_rows(rewriter, update, places.ones, *move, is_activation && context_.will_rescale);
    ValuePtr result = rewriter.reshape(
        rewriter.select(places.mask, update, rewriter.reshape(x, move->shape)), shape_of(x));
    caches_.insert(result.get());
    if (is_activation) activations_.insert(result.get());
    return result;
  }

 private:
  struct Places {
    ValuePtr mask;
    ValuePtr ones;  ///< By batch if there is one, place and row: 1 where that row goes.
  };

  // A scatter that only builds a mask or a table stays exact on the CPU. So does one that splits
  // the model anyway, by indices that follow a product, with a mask as large as its data.
  bool saves_a_segment(const UseDef& ir, const Op& op, const Move& move) const {
    if (activations_.contains(op.input("indices").get()) && move.places == move.shape) return false;
    const mil::Value* result = op.results[0].get();
    if (activations_.contains(result)) return true;
    return caches_.contains(ir.uncast(op.input("data")).get()) && !op.known("updates") &&
           !masks_.contains(result);
  }

  // In a batch, the rows move after all the axes along which the places differ.
  static std::size_t spreading_axis(const Move& move) {
    std::size_t last = move.axis.value();
    for (std::size_t axis = last; move.is_batched && axis < move.places.size(); ++axis) {
      if (move.places[axis] > 1) last = axis;
    }
    return last;
  }

  // `shape` with the rows at that axis, and with 1 from the first axis after the batch.
  static Shape batch_of(const Move& move) {
    const std::size_t axis = spreading_axis(move);
    Shape places = move.places;
    Shape batch = move.shape;
    std::swap(places[move.axis.value()], places[axis]);
    std::swap(batch[move.axis.value()], batch[axis]);
    std::size_t end = move.is_batched ? axis : 0;
    while (end > 0 && places[end - 1] == 1) --end;
    std::fill(batch.begin() + static_cast<std::ptrdiff_t>(end), batch.end(), 1);
    return batch;
  }

  const Places& find_places(Rewriter& rewriter, const Move& move, DType dtype) {
    const Shape batch = move.axis ? batch_of(move) : Shape{};
    Places& places = places_[{move.position, move.places, move.options, batch, dtype}];
    if (places.mask) return places;

    Op mark = move.mark;
    if (mark.kind == "slice_update") {
      mark.set({"begin", bound_for_mark(rewriter, move, "begin", -1)});
      mark.set({"end", bound_for_mark(rewriter, move, "end", 1)});
    }
    ValuePtr numbers = rewriter.reshape(rewriter.emit(mark.kind, mark.args), move.places);
    places.mask = rewriter.cast(numbers, DType::Bool);
    if (!move.axis) return places;
    const std::int64_t length = move.shape[*move.axis];
    Shape column = {length, 1};
    if (move.is_batched) {
      const std::size_t axis = spreading_axis(move);
      Shape each = batch;
      each[axis] = length;
      numbers = rewriter.broadcast(rewriter.swap_axes(numbers, *move.axis, axis), each);
      column = {element_count(batch), 1, length, 1};
    } else if (count_of(numbers) > length) {
      Axes others = first_axes(move.places.size());
      others.erase(others.begin() + static_cast<std::ptrdiff_t>(*move.axis));
      numbers = rewriter.reduce("reduce_max", numbers, others);
    }
    const ValuePtr hits = rewriter.apply("equal", rewriter.reshape(numbers, column),
                                         counting_from_one({1, move.update[*move.axis]}));
    places.ones = rewriter.cast(hits, dtype);
    return places;
  }

  // The engine cannot write at an offset that changes, but it can multiply by a one-hot matrix.
  static ValuePtr spread_rows(Rewriter& rewriter, ValuePtr update, const ValuePtr& ones,
                              const Move& move, bool is_rescaled) {
    const std::size_t axis = spreading_axis(move);
    update = rewriter.swap_axes(update, move.axis.value(), axis);
    Shape shape = shape_of(update);
    const std::int64_t rows = std::exchange(shape[axis], move.shape[move.axis.value()]);
    const std::int64_t batch = element_count(batch_of(move));
    const std::int64_t outer = element_count(Dims(shape).first(axis)) / batch;
    const std::int64_t inner = element_count(Dims(shape).subspan(axis + 1));
    Shape matrices = inner == 1 ? Shape{outer, rows} : Shape{outer, rows, inner};
    if (move.is_batched)
      matrices = inner == 1 ? Shape{batch, 1, outer, rows} : Shape{batch, outer, rows, inner};
    const ValuePtr x = rewriter.reshape(update, matrices);
    const auto product = [&](const ValuePtr& band) {
      return inner == 1 ? rewriter.matmul(band, ones, false, true) : rewriter.matmul(ones, band);
    };
    const ValuePtr spread = is_rescaled ? product(x) : multiply_in_bands(rewriter, x, 1, product);
    return rewriter.swap_axes(rewriter.reshape(spread, shape), move.axis.value(), axis);
  }

  PassContext& context_;
  ValueSet activations_;
  ValueSet masks_;   ///< Of softmaxes. They may lie past fp16 until they are saturated.
  ValueSet caches_;  ///< The inputs and states, and what updates make of anything.
  std::map<std::tuple<Values, Shape, Shape, Shape, DType>, Places> places_;
};

}  // namespace

void mask_updates(mil::Block& block, PassContext& context) {
  UpdateMasker masker(block, context);
  Rewriter::run(block,
                [&](Rewriter& rewriter, const Op& op) { return masker.visit(rewriter, op); });
}

}  // namespace aneext::compiler
