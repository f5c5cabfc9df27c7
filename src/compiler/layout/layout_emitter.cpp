#include "compiler/layout/layout_emitter.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/rules/target.hpp"
#include "core/text.hpp"
#include "mil/rearrange.hpp"

namespace aneext::compiler {
namespace {

Shape sizes_of(const Runs& runs) {
  Shape sizes;
  for (const Run& run : runs) sizes.push_back(run.size);
  return sizes;
}

}  // namespace

Positions consecutive_positions(std::size_t count) {
  const Axes axes = first_axes(std::max<std::size_t>(count, 4));
  return {axes.end() - static_cast<std::ptrdiff_t>(count), axes.end()};
}

Shape placed(const Shape& lengths, const Positions& positions) {
  Shape shape(std::max<std::size_t>(lengths.size(), 4), 1);
  for (std::size_t i = 0; i < lengths.size(); ++i) shape[positions[i]] = lengths[i];
  return shape;
}

std::optional<Positions> find_positions(std::size_t count,
                                        const std::function<bool(const Positions&)>& accept) {
  if (count >= 4) {
    const Positions all = consecutive_positions(count);
    return accept(all) ? std::optional(all) : std::nullopt;
  }
  for (unsigned mask = 0; mask < 16; ++mask) {
    if (static_cast<std::size_t>(std::popcount(mask)) != count) continue;
    Positions positions;
    for (std::size_t position = 0; position < 4; ++position) {
      if ((mask & (8U >> position)) != 0) positions.push_back(position);
    }
    if (accept(positions)) return positions;
  }
  return std::nullopt;
}

bool LayoutEmitter::holds(const Shape& shape) const { return fits(shape, extent_); }

ValuePtr LayoutEmitter::emit(std::string kind, std::vector<mil::Argument> args) {
  Op op{std::move(kind), std::move(args)};
  const bool moves = op.kind == "reshape" || op.kind == "transpose" || op.kind == "squeeze";
  if (moves && op.input("x")->constant) {
    const ValuePtr& x = op.input("x");
    if (op.has("perm"))
      return mil::make_value(transposed(x->constant, op.integers("perm")), x->name);
    const Shape shape = op.has("shape") ? op.integers("shape") : Shape{};
    return mil::make_value(reshaped(x->constant, shape), x->name);
  }
  op.results = {mil::make_value(mil::Type{}, origin_->label)};
  builder_.set_origin(*origin_);
  return builder_.add(std::move(op)).results[0];
}

// One transpose of `runs` as axes, which reads `base` and gives `shape` with no reshape if it can.
std::optional<LayoutEmitter::Transposition> LayoutEmitter::plan(const Runs& runs, const Shape& base,
                                                                const Shape& shape) const {
  Axes order = first_axes(runs.size());
  const auto run_at = [&](std::int64_t index) { return runs[static_cast<std::size_t>(index)]; };
  std::ranges::sort(order, std::greater(), [&](std::int64_t run) { return run_at(run).stride; });
  Shape stored;
  for (const std::int64_t index : order) stored.push_back(run_at(index).size);

  const auto choose = [&](const Shape& lengths, const Shape& wanted) {
    auto exact = find_positions(lengths.size(), [&](const Positions& positions) {
      return placed(lengths, positions) == wanted;
    });
    if (exact && holds(wanted)) return exact;
    return find_positions(lengths.size(), [&](const Positions& positions) {
      return base.empty() || holds(placed(lengths, positions));
    });
  };
  const auto from = choose(stored, base);
  const auto to = choose(sizes_of(runs), shape);
  if (!from || !to) return std::nullopt;

  Transposition result{placed(stored, *from), {}};
  result.perm.assign(result.from.size(), -1);
  for (std::size_t i = 0; i < order.size(); ++i) {
    result.perm[(*to)[static_cast<std::size_t>(order[i])]] = static_cast<std::int64_t>((*from)[i]);
  }
  for (std::size_t unit = 0; unit < result.from.size(); ++unit) {
    if (result.from[unit] == 1)
      *std::ranges::find(result.perm, -1) = static_cast<std::int64_t>(unit);
  }
  return result;
}

// One transpose would write rows as short as the last run, and mostly padding (R54). Two write
// less, if the first puts a long axis last.
ValuePtr LayoutEmitter::rearrange_in_two_steps(const StridedValue& view, const Shape& shape) {
  constexpr std::int64_t kShortRun = 8;
  if (view.runs.back().size > kShortRun || shape.size() != 4 || shape.back() < 2 * kLongRow)
    return nullptr;
  for (std::size_t axis = 3; axis-- > 0;) {
    Axes perm = first_axes(4);
    const auto moved = perm.begin() + static_cast<std::ptrdiff_t>(axis);
    std::rotate(moved, moved + 1, perm.end());
    const std::optional<StridedValue> turned = view.reshaped(shape).transposed(perm);
    if (shape[axis] < kLongRow || !turned || turned->runs.size() > kEngineRank ||
        turned->runs.back().size < kLongRow || !holds(turned->shape)) {
      continue;
    }
    Axes back(4);
    for (std::size_t i = 0; i < 4; ++i) back[perm[i]] = static_cast<std::int64_t>(i);
    return transpose(realize(*turned, turned->shape), back);
  }
  return nullptr;
}

ValuePtr LayoutEmitter::rearrange(const StridedValue& view, const Shape& shape) {
  if (view.is_contiguous()) return reshape(view.base, shape);
  if (ValuePtr result = rearrange_in_two_steps(view, shape)) return result;
  Runs by_result;
  for (const Runs& axis :
       view.reshaped(shape).runs_by_axis().value_or(std::vector<Runs>{view.runs})) {
    by_result.insert(by_result.end(), axis.begin(), axis.end());
  }
  const Shape& base = shape_of(view.base);
  const std::vector<Runs> choices = {cut_at_axes(by_result, base), cut_at_axes(view.runs, base),
                                     by_result, view.runs};
  std::optional<Transposition> chosen;
  for (const std::size_t rank : {std::size_t{4}, kEngineRank}) {
    for (const Runs& runs : choices) {
      if (!chosen && runs.size() <= rank) chosen = plan(runs, base, shape);
    }
  }
  // Nothing fits. An empty base lifts the limits, and the final check names the op.
  if (!chosen) chosen = plan(view.runs, {}, shape);
  return reshape(transpose(reshape(view.base, chosen.value().from), chosen.value().perm), shape);
}

ValuePtr LayoutEmitter::realize(const StridedValue& view, const Shape& shape) {
  if (view.is_contiguous() && shape == shape_of(view.base)) return view.base;
  std::string key = cat(reinterpret_cast<std::uintptr_t>(view.base.get()), shape);
  for (const Run& run : view.runs) key += cat(run.size, '*', run.stride, ' ');
  Values& known = realized_[key];
  if (known.empty()) known = {rearrange(view, shape), view.base};
  return known[0];
}

StridedValue LayoutEmitter::permuted(const StridedValue& view, const Axes& perm) {
  // Transposes pile up only for as long as one op of the engine can carry them all out.
  if (auto result = view.transposed(perm);
      result && (result->runs.size() <= kEngineRank || view.is_contiguous())) {
    return std::move(*result);
  }
  Shape lengths = view.shape;
  std::erase(lengths, 1);
  if (lengths.size() > kEngineRank) lengths = sizes_of(view.runs);
  const auto positions = find_positions(
      lengths.size(), [&](const Positions& at) { return holds(placed(lengths, at)); });
  const ValuePtr dense =
      realize(view, placed(lengths, positions.value_or(consecutive_positions(lengths.size()))));
  return StridedValue(dense).reshaped(view.shape).transposed(perm).value();
}

}  // namespace aneext::compiler
