#include "transforms/shape_memo.hpp"

#include <algorithm>
#include <cstdint>

#include "core/shape.hpp"
#include "mil/op_table.hpp"

namespace aneext::transforms {
namespace {

bool is_small_constant(const mil::Value& value) {
  constexpr std::size_t kMaxBytes = 128;
  return value.constant && value.constant->data.size() <= kMaxBytes && value.constant->has_data();
}

}  // namespace

void ShapeMemo::store(mil::ValuePtr& entry, const mil::ValuePtr& result) {
  if (result->constant && !is_small_constant(*result)) return;
  if (!result->constant) waiting_[result.get()] = true;
  entry = result;
}

bool ShapeMemo::begin(const mil::Op& op) {
  if (op.results.size() != 1 || !op.blocks.empty()) return false;
  const mil::Type& declared = op.results[0]->type;
  if (!declared.is_tensor() || (declared.dtype != DType::Int32 && declared.dtype != DType::Bool))
    return false;
  key_.clear();
  add_text(op.kind);
  add_type(declared);
  return true;
}

bool ShapeMemo::add_operand(const mil::Value& value, bool with_elements) {
  if (!value.type.is_tensor()) return false;
  const bool by_address =
      with_elements ? waiting_.find(&value) != nullptr : !is_static(value.type.shape);
  key_ += by_address ? '@' : '=';
  if (by_address) {
    add_size(reinterpret_cast<std::uintptr_t>(&value));
    return true;
  }
  add_type(value.type);
  if (!with_elements) return true;
  if (!is_small_constant(value) || value.constant->unrounded) return false;
  // The type has said how many bytes or strings follow.
  key_ += value.constant->data.text();
  for (const std::string& text : value.constant->strings) add_text(text);
  return true;
}

void ShapeMemo::add_type(const mil::Type& type) {
  key_ += static_cast<char>(type.dtype);
  add_size(type.rank());
  for (const std::int64_t dim : type.shape) add_size(static_cast<std::size_t>(dim));
}

void ShapeMemo::add_text(std::string_view text) {
  add_size(text.size());
  key_ += text;
}

// Seven bits a byte, so that keys are short.
void ShapeMemo::add_size(std::size_t size) {
  for (; size >= 0x80; size >>= 7) key_ += static_cast<char>(size | 0x80);
  key_ += static_cast<char>(size);
}

mil::ValuePtr unchanged_operand(const mil::Op& op) {
  const mil::Type& type = op.results[0]->type;
  if (!is_static(type.shape)) return nullptr;
  if (op.kind == "concat") {
    const mil::Values& parts = op.inputs("values");
    const auto whole = std::ranges::find(parts, type, &mil::Value::type);
    const auto is_fixed = [](const mil::ValuePtr& part) { return is_static(part->type.shape); };
    return whole != parts.end() && std::ranges::all_of(parts, is_fixed) ? *whole : nullptr;
  }
  // A slice of the whole, unless it is reversed.
  const bool keeps_order =
      has_trait(op, mil::Trait::Reshapes) ||
      (op.kind == "slice_by_index" && op.known("begin") != nullptr && op.known("end") != nullptr &&
       std::ranges::all_of(op.integers("stride"), [](std::int64_t step) { return step == 1; }));
  return keeps_order && op.type("x") == type ? op.input("x") : nullptr;
}

}  // namespace aneext::transforms
