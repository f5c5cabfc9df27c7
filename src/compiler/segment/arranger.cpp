#include "compiler/segment/arranger.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/rewrite/constants.hpp"
#include "compiler/rules/target.hpp"

namespace aneext::compiler {
namespace {

Shape sizes_of(const Runs& runs) {
  Shape sizes;
  for (const Run& run : runs) sizes.push_back(run.size);
  return sizes;
}

Slots consecutive_slots(std::size_t count) {
  const Axes axes = first_axes(std::max<std::size_t>(count, 4));
  return {axes.end() - static_cast<std::ptrdiff_t>(count), axes.end()};
}

}  // namespace

Shape placed(const Shape& lengths, const Slots& slots) {
  Shape shape(std::max<std::size_t>(lengths.size(), 4), 1);
  for (std::size_t i = 0; i < lengths.size(); ++i) shape[slots[i]] = lengths[i];
  return shape;
}

std::optional<Slots> find_slots(std::size_t count,
                                const std::function<bool(const Slots&)>& accept) {
  if (count >= 4) {
    const Slots all = consecutive_slots(count);
    return accept(all) ? std::optional(all) : std::nullopt;
  }
  for (unsigned mask = 0; mask < 16; ++mask) {
    if (static_cast<std::size_t>(std::popcount(mask)) != count) continue;
    Slots slots;
    for (std::size_t slot = 0; slot < 4; ++slot) {
      if ((mask & (8U >> slot)) != 0) slots.push_back(slot);
    }
    if (accept(slots)) return slots;
  }
  return std::nullopt;
}

std::optional<Slots> slots_within(const Shape& lengths, const Shape& shape) {
  return find_slots(lengths.size(),
                    [&](const Slots& slots) { return placed(lengths, slots) == shape; });
}

bool Arranger::holds(const Shape& shape) const { return fits(shape, extent_); }

ValuePtr Arranger::emit(std::string kind, std::vector<mil::Argument> args) {
  Op op{std::move(kind), std::move(args)};
  if (op.kind == "reshape" || op.kind == "transpose" || op.kind == "squeeze") {
    const ValuePtr& x = op.input("x");
    if (x->constant && op.kind == "transpose")
      return mil::make_value(transposed(x->constant, op.integers("perm")), x->name);
    if (x->constant) {
      return mil::make_value(
          reshaped(x->constant, op.has("shape") ? op.integers("shape") : Shape{}), x->name);
    }
  }
  op.origin = node_->op.origin;
  op.results = {mil::make_value(mil::Type{}, node_->op.origin.label)};
  mil::Builder builder;
  builder.add(std::move(op));
  return code_.nodes.emplace_back(Node{std::move(builder.take()[0]), node_->source}).op.results[0];
}

// One transpose of `runs` as axes, which reads `base` and gives `shape` with no reshape if it can.
std::optional<Arranger::Transposition> Arranger::plan(const Runs& runs, const Shape& base,
                                                      const Shape& shape) const {
  Axes order = first_axes(runs.size());
  const auto run_at = [&](std::int64_t index) { return runs[static_cast<std::size_t>(index)]; };
  std::sort(order.begin(), order.end(),
            [&](std::int64_t a, std::int64_t b) { return run_at(a).stride > run_at(b).stride; });
  Shape stored;
  for (const std::int64_t index : order) stored.push_back(run_at(index).size);

  const auto choose = [&](const Shape& lengths, const Shape& wanted) {
    if (auto slots = slots_within(lengths, wanted); slots && holds(wanted)) return slots;
    return find_slots(lengths.size(), [&](const Slots& slots) {
      return base.empty() || holds(placed(lengths, slots));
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
      *std::find(result.perm.begin(), result.perm.end(), -1) = static_cast<std::int64_t>(unit);
  }
  return result;
}

ValuePtr Arranger::rearrange(const View& view, const Shape& shape) {
  if (view.is_contiguous()) return reshape(view.base, shape);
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

ValuePtr Arranger::realize(const View& view, const Shape& shape) {
  if (view.is_contiguous() && shape == shape_of(view.base)) return view.base;
  std::string key = cat(reinterpret_cast<std::uintptr_t>(view.base.get()), shape);
  for (const Run& run : view.runs) key += cat(run.size, '*', run.stride, ' ');
  Values& known = realized_[key];
  if (known.empty()) known = {rearrange(view, shape), view.base};
  return known[0];
}

View Arranger::permuted(const View& view, const Axes& perm) {
  // Transposes pile up only for as long as one op of the engine can carry them all out.
  if (auto result = view.transposed(perm);
      result && (result->runs.size() <= kEngineRank || view.is_contiguous())) {
    return std::move(*result);
  }
  Shape lengths = view.shape;
  std::erase(lengths, 1);
  if (lengths.size() > kEngineRank) lengths = sizes_of(view.runs);
  const auto slots =
      find_slots(lengths.size(), [&](const Slots& at) { return holds(placed(lengths, at)); });
  const ValuePtr dense =
      realize(view, placed(lengths, slots.value_or(consecutive_slots(lengths.size()))));
  return View(dense).reshaped(view.shape).transposed(perm).value();
}

}  // namespace aneext::compiler
