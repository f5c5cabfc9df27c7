#include <algorithm>
#include <cmath>

#include "compiler/prepare/prepare.hpp"
#include "compiler/rewrite/kinds.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

// A smaller factor could make an operand subnormal, which M1 flushes to zero (R32).
constexpr double kSmallestHoistedFactor = 1.0 / 64;

// Each product takes one factor, since several could pass that bound together.
ValuePtr hoist_scale(Editor& editor, const Op& op, ValueSet& rescaled) {
  const auto scaled = as_scaled(op);
  if (!scaled || !(scaled->factor > 0 && scaled->factor < 1)) return nullptr;
  const ValuePtr raw = editor.before_casts(scaled->value);
  const Op* producer = editor.producer(raw);
  if (producer == nullptr || rescaled.contains(raw.get()) || !editor.has_one_reader(raw) ||
      !editor.has_one_reader(scaled->value) ||
      (producer->kind != "matmul" && producer->kind != "linear" && producer->kind != "conv")) {
    return nullptr;
  }

  Op product = *producer;
  for (const char* name : {"x", "y", "bias"}) {
    if (product.has(name) && !is_float(product.type(name).dtype)) return nullptr;
  }
  double hoisted = 1;
  for (const char* name : {"x", "y"}) {
    if (!product.has(name) || product.input(name)->constant) continue;
    const Op* source = editor.producer(product.input(name));
    if (source != nullptr && source->is_constexpr()) continue;
    const double factor = std::max(scaled->factor / hoisted, kSmallestHoistedFactor);
    product.set({name, editor.scale(product.input(name), factor)});
    hoisted *= factor;
  }
  if (hoisted == 1) return nullptr;
  if (product.has("bias")) product.set({"bias", editor.scale(product.input("bias"), hoisted)});

  editor.note(29, "the factor moves ahead of the product, which becomes infinite at 32,768");
  const ValuePtr& result = op.results[0];
  const ValuePtr smaller = editor.emit(product.kind, product.args);
  rescaled.insert(smaller.get());
  const ValuePtr moved = editor.cast(smaller, result->type.dtype);
  return editor.reshape(editor.scale(moved, scaled->factor / hoisted), shape_of(result));
}

}  // namespace

void hoist_scales(Code& code) {
  ValueSet rescaled;
  Editor::sweep(code,
                [&](Editor& editor, const Op& op) { return hoist_scale(editor, op, rescaled); });
}

}  // namespace aneext::compiler
