// The half of the planner that knows where values lie.

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/plan/planner.hpp"
#include "backends/cpu/plan/strides.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"
#include "mil/walk.hpp"

namespace aneext::backends::cpu {
namespace {

constexpr std::int64_t kCopyGrain = 32'768;
constexpr std::int64_t kFewElements = 16'384;
constexpr std::size_t kMaxCopiedBytes = std::size_t{256} << 10;

bool is_dense_in(const mil::Type& type, const Strided& tensor, const Shape& strides) {
  return tensor.dtype == working_type(type.dtype) &&
         same_strides(type.shape, tensor.strides, strides);
}

/// Whether a run can read the type as it is stored.
bool is_addressable(DType dtype) { return dtype <= DType::Float32; }

bool is_read_in_place(const mil::Constant& constant) {
  // With copies of its small constants, most plans need their files no more.
  if (constant.data.file() != nullptr && constant.data.size() <= kMaxCopiedBytes) return false;
  const auto address = reinterpret_cast<std::uintptr_t>(constant.data.data());
  return address % item_size(constant.type.dtype) == 0;
}

std::shared_ptr<const Bytes> buffer_bytes(const std::shared_ptr<Buffer>& buffer) {
  return std::make_shared<const Bytes>(buffer->data(), buffer->size(), buffer);
}

/// The elements, aligned, and in their working type if their own is not addressable.
std::shared_ptr<const Bytes> addressable_bytes(const mil::Constant& constant) {
  const DType dtype = constant.type.dtype;
  const Bytes& data = constant.data;
  if (is_addressable(dtype)) {
    if (is_read_in_place(constant)) return std::make_shared<const Bytes>(data);
    const std::shared_ptr<Buffer> buffer = allocate_host(data.size());
    std::memcpy(buffer->data(), data.data(), data.size());
    return buffer_bytes(buffer);
  }
  if (is_float(dtype)) return std::make_shared<const Bytes>(Bytes::adopt(constant.floats()));
  const std::vector<std::int64_t> values = constant.integers();
  return std::make_shared<const Bytes>(
      mil::make_constant(DType::Int32, constant.type.shape, std::span(values))->data);
}

}  // namespace

Planner::Placed& Planner::place(const mil::ValuePtr& value) {
  if (const auto found = placed_.find(value); found != placed_.end()) return found->second;
  if (!constants_.is_constant(value)) fail(quote(value->name), " is read before it has a value");
  return placed_.emplace(value, Placed{place_constant(value)}).first->second;
}

Strided Planner::place_constant(const mil::ValuePtr& value) {
  const mil::Type& type = value->type;
  if (!type.is_tensor() || type.dtype == DType::String) {
    fail("the CPU cannot compute on a constant of type ", mil::to_string(type));
  }
  // One that is read where it lies needs the pool only to release its pages, if it has many.
  const bool is_small = value->constant && element_count(type.shape) <= kFewElements;
  const auto make = [&] { return addressable_bytes(*constants_.constant(value)); };
  const auto bytes =
      is_small && is_addressable(type.dtype) && is_read_in_place(*value->constant)
          ? make()
          : std::static_pointer_cast<const Bytes>(constants_.cached({value}, "elements", make));
  const bool as_stored = is_addressable(type.dtype) && type.dtype != DType::UInt32;
  return {add_constant(value, bytes), dense_strides(type.shape),
          as_stored ? type.dtype : working_type(type.dtype)};
}

Slot Planner::add_constant(const mil::ValuePtr& source, const std::shared_ptr<const Bytes>& bytes) {
  schedule_.constants.push_back(bytes);
  schedule_.files.add(*bytes);
  const Slot slot = storages_.add({Storage::Kind::Constant, 0, bytes->data()});
  if (source) constant_sources_[slot.storage] = source;
  return slot;
}

void Planner::read_in_runs(const mil::ValuePtr& value) {
  if (value->constant) return schedule_.files.add(value->constant->data);
  mil::for_each_operand(*constants_.compressed(value),
                        [&](const mil::ValuePtr& operand) { read_in_runs(operand); });
}

Strided Planner::copy_at_load(const Shape& shape, const Strided& from, Strided to) {
  const auto make = [&] {
    const std::shared_ptr<Buffer> buffer = allocate_host(byte_size(to.dtype, shape));
    conversion_between(shape, from, to)
        .run(storages_[from.slot].constant + from.slot.offset, buffer->data());
    return buffer_bytes(buffer);
  };
  const auto source = constant_sources_.find(from.slot.storage);
  if (source == constant_sources_.end()) {
    to.slot = add_constant(nullptr, make());
  } else {
    const std::string tag = cat("view", from.slot.offset, shape, from.strides, to.strides);
    to.slot = add_constant(nullptr, std::static_pointer_cast<const Bytes>(
                                        constants_.cached({source->second}, tag, make)));
  }
  return to;
}

Strided Planner::locate(const mil::ValuePtr& value) { return place(value).tensor; }

void Planner::define(const mil::ValuePtr& value, Strided tensor) {
  if (storages_[tensor.slot].kind == Storage::Kind::State && value->type.is_tensor()) {
    state_views_[tensor.slot.storage].push_back(value);
  }
  placed_[value].tensor = std::move(tensor);
}

bool Planner::lies_in(const mil::ValuePtr& value, const AxisOrder& order) {
  const Shape& shape = value->type.shape;
  const Shape strides = strides_in_order(shape, order);
  if (constants_.is_constant(value)) return same_strides(shape, dense_strides(shape), strides);
  return same_strides(shape, place(value).tensor.strides, strides);
}

Strided Planner::dense(const mil::ValuePtr& value, const AxisOrder& order) {
  const mil::Type& type = value->type;
  Placed& placed = place(value);
  Strided wanted{{}, strides_in_order(type.shape, order), working_type(type.dtype)};
  if (is_dense_in(type, placed.tensor, wanted.strides) || element_count(type.shape) == 0) {
    wanted.slot = placed.tensor.slot;
    return wanted;
  }
  if (storages_[placed.tensor.slot].kind == Storage::Kind::Constant) {
    return copy_at_load(type.shape, placed.tensor, wanted);
  }
  for (const Strided& made : placed.copies) {
    if (!is_dense_in(type, made, wanted.strides)) continue;
    wanted.slot = made.slot;
    return wanted;
  }
  wanted = allocate(type, order);
  copy(type.shape, placed.tensor, wanted);
  placed.copies.push_back(wanted);
  copied_.push_back(value);
  return wanted;
}

Strided Planner::allocate(const mil::Type& type, const AxisOrder& order) {
  const DType dtype = working_type(type.dtype);
  return {storages_.allocate(static_cast<std::int64_t>(byte_size(dtype, type.shape))),
          strides_in_order(type.shape, order), dtype};
}

Strided Planner::result(const mil::ValuePtr& value, const AxisOrder& order) {
  std::vector<mil::ValuePtr>& allocated = current_.allocated;
  if (is_defined(value) && std::ranges::find(allocated, value) != allocated.end()) {
    return locate(value);
  }
  Strided tensor = allocate(value->type, order);
  define(value, tensor);
  allocated.push_back(value);
  return tensor;
}

Strided Planner::result_as_output(const mil::ValuePtr& value, const AxisOrder& order) {
  const mil::Type& type = value->type;
  if (type.dtype != DType::Float16 || !half_outputs_.contains(value.get())) {
    return result(value, order);
  }
  Strided tensor{storages_.allocate(static_cast<std::int64_t>(byte_size(type.dtype, type.shape))),
                 strides_in_order(type.shape, order), type.dtype};
  define(value, tensor);
  return tensor;
}

void Planner::copy(const Shape& shape, const Strided& from, const Strided& to) {
  const std::int64_t count = element_count(shape);
  const bool alike = from.dtype == to.dtype && same_strides(shape, from.strides, to.strides);
  if (count == 0 || (alike && from.slot == to.slot)) return;
  add_work(4 * count);
  const Conversion conversion = conversion_between(shape, from, to);
  // A multiple of 16, so that the parts of a transposition hold whole squares.
  const std::int64_t part = count / conversion.parts();
  const std::int64_t grain = part >= kCopyGrain / 2 && conversion.parts() < 32
                                 ? 1
                                 : round_up(ceil_div(kCopyGrain, part), 16);
  emit([=, source = storages_.use(from.slot), target = storages_.use(to.slot)](const Frame& frame) {
    const std::byte* const x = frame.at<std::byte>(source);
    std::byte* const y = frame.at<std::byte>(target);
    if (alike && x == y) return;
    if (count < 2 * kCopyGrain) return conversion.run(x, y);
    parallel_ranges(
        frame.threads(), conversion.parts(), grain,
        [&](std::int64_t begin, std::int64_t end, int) { conversion.run_parts(x, y, begin, end); });
  });
}

void Planner::detach(const mil::ValuePtr& value) {
  const Strided from = locate(value);
  const Strided to = allocate(value->type);
  copy(value->type.shape, from, to);
  define(value, to);
}

void Planner::prepare_to_write(Slot state) {
  for (const mil::ValuePtr& value : std::exchange(state_views_[state.storage], {})) {
    if (needed_later(value) && locate(value).slot.storage == state.storage) detach(value);
  }
}

}  // namespace aneext::backends::cpu
