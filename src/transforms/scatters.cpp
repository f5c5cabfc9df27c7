#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "core/text.hpp"
#include "mil/op_table.hpp"
#include "mil/ops/scatter.hpp"
#include "mil/rearrange.hpp"
#include "transforms/passes.hpp"
#include "transforms/unbroadcast.hpp"

namespace aneext::transforms {
namespace {

// data[..., indices, ...] = updates along one axis. All three have one rank, and the indices
// broadcast to the updates.
struct Update {
  ValuePtr data;
  ValuePtr indices;
  ValuePtr updates;
  std::size_t axis;
};

Axes perm_of(const Op& transpose) {
  Axes perm = transpose.integers("perm");
  for (std::int64_t& axis : perm) axis += axis < 0 ? std::ssize(perm) : 0;
  return perm;
}

// The indices into each axis, if the tuples of a `scatter_nd` are joined from them.
Values split_tuples(Rewriter& rewriter, const ValuePtr& tuples) {
  const std::size_t last = rank_of(tuples) - 1;
  const std::int64_t depth = shape_of(tuples)[last];
  const Op* join = rewriter.producer(tuples);
  Values parts;
  if (depth == 1) {
    parts = {tuples};
  } else if (join != nullptr && (join->kind == "concat" || join->kind == "stack") &&
             normalize_axis(join->integer("axis"), last + 1) == last &&
             std::ssize(join->inputs("values")) == depth) {
    parts = join->inputs("values");
  }
  for (ValuePtr& part : parts) {
    if (count_of(part) * depth != count_of(tuples)) return {};
    part = unbroadcast(rewriter, part);
  }
  return parts;
}

// The axis of `part` along which it counts 0, 1, ..., `size` - 1, if that is all that it does.
std::optional<std::size_t> counting_axis(const ValuePtr& part, std::int64_t size) {
  if (!part->constant || !part->constant->has_data() || count_of(part) != size ||
      part->constant->integers() != first_axes(static_cast<std::size_t>(size)))
    return std::nullopt;
  const Shape& shape = shape_of(part);
  const auto axis = std::ranges::find(shape, size);
  if (size > 1 && axis == shape.end()) return std::nullopt;
  return static_cast<std::size_t>(axis - shape.begin());
}

// data[:, :, positions] = updates is exported as tuples in which all but one part only count.
std::optional<Update> as_update_by_tuples(Rewriter& rewriter, const Op& op) {
  const Values parts = split_tuples(rewriter, op.input("indices"));
  const Shape& whole = op.shape("data");
  const std::size_t own = op.type("indices").rank() - 1;
  std::optional<std::size_t> axis;
  Axes perm;  // Of the axes of the updates: those that count in their order, and the rows.
  std::size_t rows_at = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const bool is_left = !axis && i + 1 == parts.size();
    const auto counted = is_left ? std::nullopt : counting_axis(parts[i], whole[i]);
    if (!counted) {
      if (std::exchange(axis, i)) return std::nullopt;
      rows_at = perm.size();
    } else if (whole[i] > 1) {
      if (std::ranges::count(perm, *counted) > 0) return std::nullopt;
      perm.push_back(static_cast<std::int64_t>(*counted));
    }
  }
  if (!axis) return std::nullopt;
  Axes rows = first_axes(own);
  std::erase_if(rows, [&](std::int64_t each) { return std::ranges::count(perm, each) > 0; });

  const Shape& tuples = op.shape("indices");
  Shape sizes = shape_of(parts[*axis]);
  sizes.resize(own);
  Shape wide = sizes;
  for (const std::int64_t row : rows)
    wide[static_cast<std::size_t>(row)] = tuples[static_cast<std::size_t>(row)];
  Shape shape = whole;
  Shape narrow(whole.size(), 1);
  shape[*axis] = narrow[*axis] = count_along(tuples, rows);
  for (std::size_t i = 0, next = 0; i < parts.size(); ++i) {
    if (i != *axis && whole[i] > 1) narrow[i] = sizes[static_cast<std::size_t>(perm[next++])];
  }
  perm.insert(perm.begin() + static_cast<std::ptrdiff_t>(rows_at), rows.begin(), rows.end());
  const ValuePtr indices =
      rewriter.transpose(rewriter.broadcast(rewriter.reshape(parts[*axis], sizes), wide), perm);
  while (perm.size() < op.type("updates").rank()) perm.push_back(std::ssize(perm));
  return Update{op.input("data"), rewriter.reshape(indices, narrow),
                rewriter.reshape(rewriter.transpose(op.input("updates"), perm), shape), *axis};
}

std::optional<Update> as_update(Rewriter& rewriter, const Op& op) {
  const mil::ScatterRule rule = mil::scatter_rule(op);
  if (rule.has_tuples) return as_update_by_tuples(rewriter, op);
  const ValuePtr& data = op.input("data");
  const ValuePtr& indices = op.input("indices");
  if (rule.along_axis)
    return Update{data, unbroadcast(rewriter, indices), op.input("updates"), rule.axis};
  Shape shape = shape_of(data);
  Shape narrow(shape.size(), 1);
  shape[rule.axis] = narrow[rule.axis] = count_of(indices);
  return Update{data, rewriter.reshape(indices, narrow),
                rewriter.reshape(op.input("updates"), shape), rule.axis};
}

ValuePtr emit_update(Rewriter& rewriter, const Op& op, Update update) {
  // scatter(transpose(x)) = transpose(scatter(x)), which leaves x where it lies.
  Axes perm;
  if (const Op* transpose = rewriter.producer(update.data, "transpose")) {
    perm = perm_of(*transpose);
    const Axes back = inverse_of(perm);
    update = {transpose->input("x"), rewriter.transpose(update.indices, back),
              rewriter.transpose(update.updates, back),
              static_cast<std::size_t>(perm[update.axis])};
  }
  Op scatter{"scatter_along_axis",
             {{"data", update.data},
              {"indices", rewriter.broadcast(update.indices, shape_of(update.updates))},
              {"updates", update.updates},
              {"axis", mil::int_value(static_cast<std::int64_t>(update.axis))},
              {"mode", op.input("mode")}}};
  if (op.has("validate_indices")) scatter.set({"validate_indices", op.input("validate_indices")});
  return rewriter.transpose(rewriter.emit(scatter.kind, scatter.args), perm);
}

// transpose(transpose(scatter)), of which exporters leave the outer one, and we the inner.
ValuePtr merge_transposes(Rewriter& rewriter, const Op& op) {
  const Op* inner = rewriter.producer(op.input("x"), "transpose");
  if (inner == nullptr || rewriter.producer(inner->input("x"), "scatter_along_axis") == nullptr)
    return nullptr;
  const Axes first = perm_of(*inner);
  Axes perm = perm_of(op);
  for (std::int64_t& axis : perm) axis = first[static_cast<std::size_t>(axis)];
  return rewriter.transpose(inner->input("x"), perm);
}

ValuePtr canonical_scatter(Rewriter& rewriter, const Op& op) {
  if (op.kind == "transpose") return merge_transposes(rewriter, op);
  if (!mil::is_replacing_scatter(op)) return nullptr;
  const std::optional<Update> update = as_update(rewriter, op);
  return update ? emit_update(rewriter, op, *update) : nullptr;
}

// Equal for two ops only if they give the same.
std::string signature_of(const Op& op) {
  constexpr std::int64_t kMaxCompared = 4096;
  std::string signature = cat(op.kind, shape_of(op.results[0]));
  for (const mil::Argument& argument : op.args) {
    signature += ' ' + argument.name;
    for (const ValuePtr& value : argument.values) {
      const mil::Constant* constant = value->constant.get();
      if (constant == nullptr || !constant->has_data() || !value->type.is_tensor() ||
          count_of(value) > kMaxCompared) {
        signature += cat('@', reinterpret_cast<std::uintptr_t>(value.get()));
        continue;
      }
      signature += cat('=', mil::to_string(value->type), join(constant->strings));
      signature += constant->data.text();
    }
  }
  return signature;
}

// Exporters work out the positions again for each layer.
void share_integer_ops(mil::Block& block) {
  std::map<std::string, ValuePtr> known;
  Rewriter::run(block, [&](Rewriter& /*rewriter*/, const Op& op) -> ValuePtr {
    if (op.results.size() != 1 || !op.results[0]->type.is_tensor() || !op.blocks.empty() ||
        (op.results[0]->type.dtype != DType::Int32 && op.results[0]->type.dtype != DType::Bool) ||
        has_trait(op, mil::Trait::Random | mil::Trait::ReadsState | mil::Trait::WritesState))
      return nullptr;
    const auto [entry, is_new] = known.emplace(signature_of(op), op.results[0]);
    return is_new ? nullptr : entry->second;
  });
}

}  // namespace

void canonicalize_scatters(mil::Block& block) {
  if (std::ranges::none_of(block.ops, mil::is_replacing_scatter)) return;
  Rewriter::run(block, canonical_scatter);
  share_integer_ops(block);
  dump_ir("canonicalize_scatters", block);
}

}  // namespace aneext::transforms
