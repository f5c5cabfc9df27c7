#include "mil/type.hpp"

#include <algorithm>

#include "core/dtype.hpp"
#include "core/limits.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"

namespace aneext::mil {
namespace {

std::string dim_text(std::int64_t dim) { return dim == kFreeDim ? "?" : std::to_string(dim); }

std::string tensor_text(const Type& type) {
  std::vector<std::string> dims;
  dims.reserve(type.rank());
  for (const std::int64_t dim : type.shape) dims.push_back(dim_text(dim));
  return cat("tensor<", mil_name(type.dtype), ", [", join(dims), "]>");
}

}  // namespace

// Written out: clang 16 crashes on the defaulted comparison of a recursive type.
bool Type::operator==(const Type& other) const {
  return kind == other.kind && dtype == other.dtype && shape == other.shape &&
         length == other.length && elements == other.elements;
}

bool compatible(const Type& a, const Type& b) {
  if (a.kind != b.kind) return false;
  if (a.is_tensor() || a.is_state()) {
    return a.dtype == b.dtype && shapes_compatible(a.shape, b.shape);
  }
  return (a.length == b.length || a.length == kFreeDim || b.length == kFreeDim) &&
         std::ranges::equal(a.elements, b.elements, compatible);
}

void require_within_limits(const Type& type) {
  for (const Type& element : type.elements) require_within_limits(element);
  if (type.rank() > limits::kRank) {
    fail("a rank of ", type.rank(), " passes the limit of ", limits::kRank);
  }
  if (is_static(type.shape)) {
    byte_size(type.dtype, type.shape);
    return;
  }
  Shape smallest = type.shape;
  std::ranges::replace(smallest, kFreeDim, std::int64_t{1});
  byte_size(type.dtype, smallest);
}

std::string to_string(const Type& type, bool scalars_as_tensors) {
  if (type.is_state()) return cat("state<", tensor_text(type), ">");
  if (type.is_tensor()) {
    return type.rank() == 0 && !scalars_as_tensors ? std::string(mil_name(type.dtype))
                                                   : tensor_text(type);
  }
  std::vector<std::string> parts;
  parts.reserve(type.elements.size());
  for (const Type& element : type.elements) parts.push_back(to_string(element, scalars_as_tensors));
  if (type.kind == Type::Kind::List) {
    return cat("list<", join(parts), ", ", dim_text(type.length), ">");
  }
  return cat(type.kind == Type::Kind::Dict ? "dict<" : "tuple<", join(parts), ">");
}

}  // namespace aneext::mil
