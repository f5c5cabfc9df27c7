#include "transforms/shape_memo.hpp"

namespace aneext::transforms {

bool ShapeMemo::is_small(const mil::Constant& constant) {
  constexpr std::size_t kMaxBytes = 128;
  return constant.type.is_tensor() && constant.data.size() <= kMaxBytes && constant.has_data();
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
  if (!value.type.is_tensor() || (with_elements && !(value.constant && is_small(*value.constant))))
    return false;
  add_type(value.type);
  if (!with_elements) return true;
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

}  // namespace aneext::transforms
