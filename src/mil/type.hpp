#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "aneext/dtype.hpp"

namespace aneext::mil {

/// A MIL type. A scalar is a tensor of rank 0.
struct Type {
  enum class Kind : std::uint8_t { Tensor, State, List, Dict, Tuple };

  DType dtype = DType::Float32;  ///< Of a tensor, or of the tensor that a state holds.
  Shape shape = {};              ///< Likewise; `kFreeDim` where MIL has `?`.
  Kind kind = Kind::Tensor;
  std::vector<Type> elements = {};  ///< A list's element; a dict's key and value; a tuple's fields.
  std::int64_t length = kFreeDim;   ///< Of a list.

  std::size_t rank() const { return shape.size(); }
  bool is_tensor() const { return kind == Kind::Tensor; }
  bool is_state() const { return kind == Kind::State; }
  bool operator==(const Type& other) const;
};

/// Whether the types are equal but for dimensions and lengths that one of them leaves free.
bool compatible(const Type& a, const Type& b);

/// Throws `CompileError` past the limits on rank and size. A free dimension counts as 1.
void require_within_limits(const Type& type);

/// The type as MIL 1.3 spells it, or as 1.0 does, where a scalar is `tensor<fp16, []>`.
std::string to_string(const Type& type, bool scalars_as_tensors = false);

}  // namespace aneext::mil
