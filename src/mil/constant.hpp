#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.hpp"
#include "mil/type.hpp"

namespace aneext::mil {

struct Constant;
using ConstantPtr = std::shared_ptr<const Constant>;

/// Stands for the model's folder in the path of a weight file.
inline constexpr std::string_view kModelPath = "@model_path/";

/// Where MIL text says that a constant is stored.
struct BlobRef {
  std::string path;  ///< As spelled, such as "@model_path/weights/weight.bin".
  std::uint64_t offset = 0;
};

/// A value known before any run. Immutable, so its address identifies it in caches.
struct Constant {
  Type type;
  /// A numeric tensor: row-major, little-endian, sub-byte elements packed from the lowest bit.
  Bytes data = {};
  std::vector<std::string> strings = {};  ///< A string tensor.
  std::vector<ConstantPtr> items = {};    ///< A list or tuple; a dict's keys and values in turn.
  std::optional<BlobRef> blob = {};
  /// Of a folded fp16 tensor: the fp32 one that it was rounded from, where that can matter.
  ConstantPtr unrounded = {};

  /// False for a blob in a program that was parsed without its weights.
  bool has_data() const;
  std::int64_t count() const;

  /// Element `index` of a numeric tensor of any dtype. The index is not checked.
  double number(std::int64_t index = 0) const;
  std::int64_t integer(std::int64_t index = 0) const;

  std::vector<std::int64_t> integers() const;
  std::vector<float> floats() const;
};

/// A tensor over `data`. Throws `CompileError` if the size is not that of the type.
ConstantPtr make_constant(DType dtype, Shape shape, Bytes data);

/// A tensor of `values`, rounded to a float dtype. One that an integer dtype cannot hold throws.
ConstantPtr make_constant(DType dtype, Shape shape, std::span<const double> values);
ConstantPtr make_constant(DType dtype, Shape shape, std::span<const float> values);
ConstantPtr make_constant(DType dtype, Shape shape, std::span<const std::int64_t> values);

ConstantPtr make_string(std::string text);

}  // namespace aneext::mil
