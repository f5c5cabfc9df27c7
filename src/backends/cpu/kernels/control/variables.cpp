#include "backends/cpu/kernels/control/variables.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/plan/planner.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {
namespace {

// A run allocates nothing, so a list that can grow reserves addresses. They cost no memory until
// they are written.
constexpr std::int64_t kGrowingListBytes = std::int64_t{64} << 20;
constexpr std::int64_t kMinListCapacity = 16;

}  // namespace

ListLayout::ListLayout(const mil::Type& type) {
  if (type.kind != mil::Type::Kind::List || type.elements.size() != 1 ||
      !type.elements[0].is_tensor()) {
    fail("the CPU cannot pass on a value of type ", mil::to_string(type));
  }
  element_bytes_ = static_cast<std::int64_t>(byte_size(DType::Float32, type.elements[0].shape));
  capacity_ = type.length != kFreeDim
                  ? type.length
                  : std::clamp(kGrowingListBytes / std::max<std::int64_t>(element_bytes_, 1),
                               kMinListCapacity, limits::kLoopIterations);
  if (capacity_ > INT32_MAX || checked_mul(capacity_, element_bytes_) > limits::kTensorBytes) {
    fail(mil::to_string(type), " passes the limit of ", limits::kTensorBytes >> 30, " GiB");
  }
}

void ListLayout::grow(const Frame& frame, Slot list, std::int64_t length) const {
  std::int32_t& current = ListLayout::length(frame, list);
  if (length <= current) return;
  if (length > capacity_) {
    fail<InputError>("this list can hold ", capacity_, " elements, not ", length);
  }
  std::memset(element(frame, list, current), 0,
              static_cast<std::size_t>((length - current) * element_bytes_));
  current = static_cast<std::int32_t>(length);
}

Strided allocate_variable(Planner& planner, const mil::Type& type) {
  if (type.is_tensor()) return planner.allocate(type);
  return {planner.storages().allocate(ListLayout(type).bytes()), {}, DType::Int32};
}

void copy_variable(Planner& planner, const mil::Type& type, const Strided& from,
                   const Strided& to) {
  if (type.is_tensor()) return planner.copy(type.shape, from, to);
  if (from.slot == to.slot) return;
  planner.emit([layout = ListLayout(type), source = planner.storages().use(from.slot),
                target = planner.storages().use(to.slot)](const Frame& frame) {
    const std::int32_t length = ListLayout::length(frame, source);
    ListLayout::length(frame, target) = 0;
    layout.grow(frame, target, length);
    std::memcpy(layout.element(frame, target, 0), layout.element(frame, source, 0),
                static_cast<std::size_t>(length * layout.element_bytes()));
  });
}

Strided duplicate_variable(Planner& planner, const mil::Type& type, const Strided& from) {
  Strided to = allocate_variable(planner, type);
  copy_variable(planner, type, from, to);
  return to;
}

}  // namespace aneext::backends::cpu
