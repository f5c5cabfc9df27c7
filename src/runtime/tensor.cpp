#include "aneext/tensor.hpp"

#include <array>

#include "backends/convert.hpp"
#include "backends/registry.hpp"
#include "core/dtype.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "runtime/views.hpp"

namespace aneext {
namespace {

using backends::Layout;

class BorrowedBuffer final : public backends::Buffer {
 public:
  BorrowedBuffer(void* data, std::size_t size, std::shared_ptr<void> owner)
      : Buffer(static_cast<std::byte*>(data), size), owner_(std::move(owner)) {}

 private:
  std::shared_ptr<void> owner_;
};

void require_element_type(DType dtype) {
  if (dtype > DType::Float64) fail<InputError>("a tensor cannot hold ", dtype);
}

Layout strided_layout(DType dtype, Shape shape, Shape strides) {
  if (strides.size() != shape.size()) {
    fail<InputError>("the shape ", shape, " needs ", shape.size(), " strides, not ",
                     strides.size());
  }
  const auto item = static_cast<std::int64_t>(item_size(dtype));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] < 0 || strides[axis] % item != 0) {
      fail<InputError>("the stride of axis ", axis, " is ", strides[axis], " bytes; expected a ",
                       "multiple of ", item, " that is not negative");
    }
  }
  Layout layout{dtype, std::move(shape), std::move(strides)};
  layout.size = layout.extent();
  return layout;
}

// With no strides, `padded` chooses between the engine's rows and dense ones.
Layout tensor_layout(DType dtype, Shape shape, Shape strides, bool padded) {
  require_element_type(dtype);
  if (shape.size() > limits::kRank) {
    fail<InputError>("a tensor's rank is at most ", limits::kRank, ", not ", shape.size());
  }
  for (const std::int64_t dim : shape) {
    if (dim < 0) fail<InputError>("a tensor cannot have the shape ", shape);
  }
  try {
    byte_size(dtype, shape);
    if (!strides.empty()) return strided_layout(dtype, std::move(shape), std::move(strides));
    return padded ? Layout::padded_rows(dtype, std::move(shape))
                  : Layout::dense(dtype, std::move(shape));
  } catch (const CompileError& too_large) {
    throw InputError(too_large.what());
  }
}

/// The strides of a caller's dense values. Streaming loops copy on every run, so it never
/// allocates.
class ValueStrides {
 public:
  ValueStrides(const Shape& shape, DType dtype, std::size_t count) : rank_(shape.size()) {
    require_element_type(dtype);
    const std::int64_t expected = element_count(shape);
    if (count != static_cast<std::size_t>(expected)) {
      fail<InputError>("a tensor of shape ", shape, " has ", expected, " values, not ", count);
    }
    auto step = static_cast<std::int64_t>(expected == 0 ? 0 : item_size(dtype));
    for (std::size_t axis = rank_; axis-- > 0;) {
      steps_[axis] = step;
      step *= shape[axis];
    }
  }

  Dims dims() const { return {steps_.data(), rank_}; }

 private:
  std::array<std::int64_t, limits::kRank> steps_{};
  std::size_t rank_;
};

}  // namespace

Tensor::Tensor(Shape shape, DType dtype, Device device) {
  const backends::Backend& engine = backends::backend_for(Device::Ane);
  if (device == Device::Ane) engine.require_available();
  const bool for_engine = device != Device::Cpu && is_available();
  Layout layout = tensor_layout(dtype, std::move(shape), {}, for_engine);
  const backends::Backend* allocator = for_engine && layout.size > 0 ? &engine : nullptr;
  view_ =
      std::make_shared<const backends::View>(backends::allocate_view(std::move(layout), allocator));
}

Tensor Tensor::from_memory(void* data, Shape shape, DType dtype, Shape strides,
                           std::shared_ptr<void> owner) {
  Layout layout = tensor_layout(dtype, std::move(shape), std::move(strides), false);
  if (data == nullptr && layout.size > 0) fail<InputError>("a tensor's address cannot be null");
  if (reinterpret_cast<std::uintptr_t>(data) % item_size(dtype) != 0) {
    fail<InputError>("a tensor of ", dtype, " must be aligned to ", item_size(dtype), " bytes");
  }
  auto buffer = std::make_shared<BorrowedBuffer>(data, layout.size, std::move(owner));
  return runtime::tensor_of({std::move(buffer), std::move(layout)});
}

Tensor Tensor::from_surface(void* surface, const TensorSpec& spec) {
  Layout layout = tensor_layout(spec.dtype, spec.shape, spec.strides, true);
  auto buffer = backends::backend_for(Device::Ane).import_buffer(surface, layout.size);
  return runtime::tensor_of({std::move(buffer), std::move(layout)});
}

DType Tensor::dtype() const { return view_->layout.dtype; }
const Shape& Tensor::shape() const { return view_->layout.shape; }
const Shape& Tensor::strides() const { return view_->layout.strides; }
void* Tensor::data() const { return view_->buffer->data(); }
void* Tensor::surface() const { return view_->buffer->surface(); }

void Tensor::copy_from(const void* values, DType dtype, std::size_t count) const {
  backends::Conversion(shape(), dtype, ValueStrides(shape(), dtype, count).dims(), this->dtype(),
                       strides(), backends::Overflow::Raise)
      .run(values, data());
}

void Tensor::copy_to(void* values, DType dtype, std::size_t count) const {
  backends::Conversion(shape(), this->dtype(), strides(), dtype,
                       ValueStrides(shape(), dtype, count).dims(), backends::Overflow::Raise)
      .run(data(), values);
}

}  // namespace aneext
