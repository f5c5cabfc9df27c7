#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "aneext/device.hpp"
#include "aneext/dtype.hpp"

namespace aneext {

namespace backends {
struct View;
}

/// A port of a program.
struct TensorSpec {
  std::string name = {};
  Shape shape = {};  ///< `kFreeDim` where a dimension is not fixed.
  DType dtype = DType::Float32;
  /// Whether the device works on a request's tensor itself, with no conversion in between.
  bool zero_copy = false;
  /// Those of a request's tensor, in bytes. Empty while a dimension is free.
  Shape strides = {};
};

/// The element type that stands for the C++ type `T`.
template <class T>
constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "not an element type");
  constexpr bool kSigned = std::is_signed_v<T>;
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return DType::Bool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::Float32 : DType::Float64;
  if (sizeof(T) == 1) return kSigned ? DType::Int8 : DType::UInt8;
  if (sizeof(T) == 2) return kSigned ? DType::Int16 : DType::UInt16;
  if (sizeof(T) == 4) return kSigned ? DType::Int32 : DType::UInt32;
  return kSigned ? DType::Int64 : DType::UInt64;
}

/// A shared handle to strided memory that stays at one address and lives as long as any handle.
/// Do not write a tensor, or read an output, while a request that holds it is in flight.
class Tensor {
 public:
  /// Zeros. For the engine it is an IOSurface with padded rows; for the CPU it is dense.
  Tensor(Shape shape, DType dtype, Device device = Device::Auto);

  /// The caller's memory, not copied, which `owner` keeps alive. `strides` are in bytes and not
  /// negative; empty means dense.
  static Tensor from_memory(void* data, Shape shape, DType dtype, Shape strides = {},
                            std::shared_ptr<void> owner = {});

  /// Retains an `IOSurfaceRef` laid out as `spec` says; with no strides, rows are padded to 64
  /// bytes. Throws `InputError` if it is too small, and `DeviceError` where there is no engine.
  static Tensor from_surface(void* surface, const TensorSpec& spec);

  DType dtype() const;
  const Shape& shape() const;
  const Shape& strides() const;  ///< In bytes.
  void* data() const;

  /// The `IOSurfaceRef` behind the tensor, borrowed, or null for ordinary memory.
  void* surface() const;

  /// Copies every element, in row-major order, converting the type. Throws `InputError` for a
  /// wrong count or a value that does not fit.
  template <class T, std::size_t N>
  void copy_from(std::span<T, N> values) const {
    copy_from(values.data(), dtype_of<T>(), values.size());
  }
  template <class T, std::size_t N>
  void copy_to(std::span<T, N> values) const {
    copy_to(values.data(), dtype_of<T>(), values.size());
  }
  void copy_from(const void* values, DType dtype, std::size_t count) const;
  void copy_to(void* values, DType dtype, std::size_t count) const;

  // For the library's own use.
  explicit Tensor(std::shared_ptr<const backends::View> view) : view_(std::move(view)) {}
  const backends::View& view() const { return *view_; }

 private:
  std::shared_ptr<const backends::View> view_;
};

}  // namespace aneext
