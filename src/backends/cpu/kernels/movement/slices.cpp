#include <array>
#include <utility>

#include "backends/cpu/kernels/integers.hpp"
#include "backends/cpu/kernels/movement/updated.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "backends/cpu/plan/strides.hpp"
#include "core/dtype.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "mil/ops/slice.hpp"

namespace aneext::backends::cpu {
namespace {

bool has_fixed_bounds(const mil::Op& op) {
  return op.known("begin") != nullptr && op.known(op.has("size") ? "size" : "end") != nullptr;
}

Strided fixed_slice(const mil::Op& op, Strided whole) {
  Shape strides;
  std::size_t axis = 0;
  for (const mil::AxisSlice& slice : mil::slice_axes(op)) {
    if (!slice.squeezed) strides.push_back(whole.strides[axis] * slice.stride);
    whole = advanced(std::move(whole), axis++, slice.begin);
  }
  whole.strides = std::move(strides);
  return whole;
}

/// A copy out of or into a slice whose bounds are computed in a run.
class MovingSlice {
 public:
  MovingSlice(OpContext& context, Strided whole, Strided part, const Shape& part_shape)
      : whole_shape_(context.op().shape("x")),
        part_shape_(part_shape),
        whole_(std::move(whole)),
        part_(std::move(part)),
        by_size_(context.op().has("size")),
        begin_(context, "begin"),
        end_(context, by_size_ ? "size" : "end"),
        rules_(by_size_ ? std::vector<mil::SliceRule>(whole_shape_.size())
                        : mil::slice_rules(context.op())) {
    context.planner().storages().use(whole_.slot);
    context.planner().storages().use(part_.slot);
    for (std::int64_t& stride : whole_.strides) stride *= bit_width(whole_.dtype) / 8;
    for (std::int64_t& stride : part_.strides) stride *= bit_width(part_.dtype) / 8;
  }

  void read(const Frame& frame) const {
    Strides strides;
    const std::byte* const slice = find(frame, strides);
    Conversion(part_shape_, whole_.dtype, strides, part_.dtype, part_.strides)
        .run(slice, frame.at(part_.slot));
  }

  void write(const Frame& frame) const {
    Strides strides;
    std::byte* const slice = find(frame, strides);
    Conversion(part_shape_, part_.dtype, part_.strides, whole_.dtype, strides)
        .run(frame.at<std::byte>(part_.slot), slice);
  }

 private:
  using Strides = std::array<std::int64_t, limits::kRank>;

  struct Bound {
    Bound(OpContext& context, std::string_view name)
        : slot(context.input(name)), type(context.op().type(name).dtype) {}

    std::int64_t at(const Frame& frame, std::size_t axis) const {
      return type.widen(frame.at<std::int32_t>(slot)[axis]);
    }

    Slot slot;
    IntegerType type;
  };

  std::byte* find(const Frame& frame, Strides& strides) const {
    std::int64_t offset = 0;
    std::size_t part_axis = 0;
    for (std::size_t axis = 0; axis < whole_shape_.size(); ++axis) {
      const std::int64_t size = whole_shape_[axis];
      const std::int64_t begin = begin_.at(frame, axis);
      std::int64_t end = end_.at(frame, axis);
      // A size is not cut short or counted from the end, as an end is.
      const bool sized = by_size_ && end != -1;
      const bool misfits = (by_size_ && begin < -size) || (sized && end != part_shape_[axis]);
      if (by_size_) end = sized ? (begin < 0 ? begin + size : begin) + end : size;
      const mil::AxisSlice slice = mil::resolve_slice(size, begin, end, rules_[axis]);
      const std::int64_t expected = slice.squeezed ? 1 : part_shape_[part_axis];
      if (slice.count != expected || misfits) {
        fail<InputError>("the slice from ", begin, " to ", end, " of axis ", axis, " of ",
                         whole_shape_, " does not hold ", expected, " element(s)");
      }
      offset += slice.begin * whole_.strides[axis];
      if (!slice.squeezed) strides[part_axis++] = slice.stride * whole_.strides[axis];
    }
    return frame.at<std::byte>(whole_.slot) + offset;
  }

  Shape whole_shape_;
  Shape part_shape_;
  Strided whole_;  ///< Here, strides are in bytes.
  Strided part_;
  bool by_size_;
  Bound begin_;
  Bound end_;
  std::vector<mil::SliceRule> rules_;
};

void plan_slice(OpContext& context) {
  Planner& planner = context.planner();
  const mil::Op& op = context.op();
  const Strided whole = planner.locate(op.input("x"));
  if (has_fixed_bounds(op)) return planner.define(op.results[0], fixed_slice(op, whole));
  const MovingSlice slice(context, whole, planner.result(op.results[0]), context.output_shape());
  context.emit([slice](const Frame& frame) { slice.read(frame); });
}

void plan_slice_update(OpContext& context) {
  Planner& planner = context.planner();
  const mil::Op& op = context.op();
  const Strided whole = updated_tensor(context);
  const Strided update = planner.locate(op.input("update"));
  if (has_fixed_bounds(op)) return planner.copy(op.shape("update"), update, fixed_slice(op, whole));
  const MovingSlice slice(context, whole, update, op.shape("update"));
  context.emit([slice](const Frame& frame) { slice.write(frame); });
}

}  // namespace

void add_slice_kernels(KernelTable& table) {
  table["slice_by_index"] = table["slice_by_size"] = plan_slice;
  table["slice_update"] = plan_slice_update;
}

}  // namespace aneext::backends::cpu
