#include "backends/scatter.hpp"

#include <cstring>

#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::backends {

Scatter::Scatter(const mil::ScatterRule& rule, const Layout& data, const Layout& indices,
                 const Layout& updates)
    : rule_(rule) {
  for (std::size_t i = 0; i < rule.depth; ++i) {
    const std::int64_t place = rule.has_tuples ? indices.strides.back() : 0;
    indexed_.push_back({data.shape[rule.axis + i],
                        {data.strides[rule.axis + i], place * static_cast<std::int64_t>(i)}});
  }
  // The axes of the updates that stand for the indexed ones.
  const std::size_t own = rule.along_axis ? 1 : indices.shape.size() - (rule.has_tuples ? 1 : 0);
  Shape shape;
  Shape from;
  Shape to;
  for (std::size_t axis = 0; axis < updates.shape.size(); ++axis) {
    const std::int64_t size = updates.shape[axis];
    if (size == 1) continue;
    const bool is_own = axis >= rule.axis && axis < rule.axis + own;
    Offsets step{.updates = updates.strides[axis]};
    if (!is_own) step.data = data.strides[axis < rule.axis ? axis : axis - own + rule.depth];
    if (rule.along_axis ? indices.shape[axis] > 1 : is_own)
      step.indices = indices.strides[rule.along_axis ? axis : axis - rule.axis];
    if (is_own || step.indices != 0) {
      loops_.push_back({size, step});
      continue;
    }
    shape.push_back(size);
    from.push_back(step.updates);
    to.push_back(step.data);
  }
  if (!shape.empty() || data.dtype != updates.dtype || item_size(data.dtype) != sizeof(float))
    block_.emplace(shape, updates.dtype, from, data.dtype, to);
}

template <class Visit>
void Scatter::for_each_index(std::size_t loop, Offsets at, const Visit& visit) const {
  if (loop == loops_.size()) return visit(at);
  const auto [size, step] = loops_[loop];
  const bool is_last = loop + 1 == loops_.size();
  for (std::int64_t i = 0; i < size; ++i) {
    is_last ? visit(at) : for_each_index(loop + 1, at, visit);
    at = {at.data + step.data, at.indices + step.indices, at.updates + step.updates};
  }
}

std::int64_t Scatter::offset_in_data(const std::byte* index) const {
  std::int64_t offset = 0;
  for (const Axis& axis : indexed_) {
    std::int32_t given = 0;
    std::memcpy(&given, index + axis.step.indices, sizeof given);
    const std::int64_t position = rule_.resolve(given, axis.size);
    if (position < 0)
      fail<InputError>("index ", given, " is out of range for an axis of size ", axis.size);
    offset += position * axis.step.data;
  }
  return offset;
}

void Scatter::check(const std::byte* indices) const {
  for_each_index(0, {}, [&](const Offsets& at) { offset_in_data(indices + at.indices); });
}

void Scatter::write(std::byte* data, const std::byte* indices, const std::byte* updates) const {
  for_each_index(0, {}, [&](const Offsets& at) {
    std::byte* const target = data + at.data + offset_in_data(indices + at.indices);
    if (block_) return block_->run(updates + at.updates, target);
    std::memcpy(target, updates + at.updates, sizeof(float));
  });
}

}  // namespace aneext::backends
