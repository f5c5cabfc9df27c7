#include "runtime/patches.hpp"

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>

#include "backends/convert.hpp"
#include "backends/scatter.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace aneext::runtime {
namespace {

struct PatchBound {
  std::int64_t at(std::size_t axis) const {
    if (!tensor) return fixed[axis];
    std::int32_t value = 0;
    const std::int64_t offset = static_cast<std::int64_t>(axis) * tensor->layout.strides[0];
    std::memcpy(&value, tensor->buffer->data() + offset, sizeof value);
    return value;
  }

  Shape fixed;
  std::optional<backends::View> tensor;
};

struct BoundPatch {
  /// Finds the slice of the state that this run writes.
  void locate() {
    if (scatter) return check_indices();
    const backends::Layout& whole = state.layout;
    target = state.buffer->data();
    std::size_t part_axis = 0;
    for (std::size_t axis = 0; axis < whole.shape.size(); ++axis) {
      const mil::AxisSlice slice =
          mil::resolve_slice(whole.shape[axis], begin.at(axis), end.at(axis), rules[axis]);
      const std::int64_t expected = slice.squeezed ? 1 : update.layout.shape[part_axis];
      if (slice.count != expected) {
        fail<InputError>(what, ": the slice from ", begin.at(axis), " to ", end.at(axis),
                         " of axis ", axis, " of ", whole.shape, " does not hold ", expected,
                         " element(s)");
      }
      target += slice.begin * whole.strides[axis];
      if (!slice.squeezed) strides[part_axis++] = slice.stride * whole.strides[axis];
    }
  }

  void check_indices() const {
    try {
      scatter->check(indices.buffer->data());
    } catch (const InputError& error) {
      fail<InputError>(what, ": ", error.what());
    }
  }

  void copy_base() const {
    if (base.buffer == nullptr || base.buffer == state.buffer) return;
    backends::Conversion(base.layout, state.layout).run(base.buffer->data(), state.buffer->data());
  }

  void write() const {
    if (scatter)
      return scatter->write(state.buffer->data(), indices.buffer->data(), update.buffer->data());
    const backends::Layout& from = update.layout;
    backends::Conversion(from.shape, from.dtype, from.strides, state.layout.dtype, strides)
        .run(update.buffer->data(), target);
  }

  backends::View update;
  backends::View state;
  PatchBound begin;
  PatchBound end;
  std::vector<mil::SliceRule> rules;
  std::string what;
  backends::View base = {};
  backends::View indices = {};
  std::optional<backends::Scatter> scatter = {};
  std::byte* target = nullptr;
  std::array<std::int64_t, limits::kRank> strides = {};
};

class PatchBinding final : public backends::HostBinding {
 public:
  explicit PatchBinding(std::vector<BoundPatch> patches) : patches_(std::move(patches)) {}

  backends::RunReport run() override {
    for (BoundPatch& patch : patches_) patch.locate();
    for (const BoundPatch& patch : patches_) patch.copy_base();
    for (const BoundPatch& patch : patches_) patch.write();
    return {};
  }

 private:
  std::vector<BoundPatch> patches_;
};

}  // namespace

std::unique_ptr<backends::Binding> bind_patches(
    const std::vector<compiler::Patch>& patches,
    const std::function<backends::View(compiler::TensorId)>& view_of,
    const std::function<std::string(const compiler::Patch&)>& describe) {
  const auto bind_bound = [&](const compiler::Patch::Bound& bound) {
    return PatchBound{bound.fixed,
                      bound.tensor ? std::optional(view_of(*bound.tensor)) : std::nullopt};
  };
  std::vector<BoundPatch> bound;
  bound.reserve(patches.size());
  for (const compiler::Patch& patch : patches) {
    bound.push_back({view_of(patch.from), view_of(patch.to), bind_bound(patch.begin),
                     bind_bound(patch.end), patch.rules, describe(patch)});
    BoundPatch& added = bound.back();
    if (patch.base) added.base = view_of(*patch.base);
    if (!patch.indices) continue;
    added.indices = view_of(*patch.indices);
    added.scatter.emplace(patch.scatter, added.state.layout, added.indices.layout,
                          added.update.layout);
  }
  return std::make_unique<PatchBinding>(std::move(bound));
}

}  // namespace aneext::runtime
