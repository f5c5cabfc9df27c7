#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <string_view>

#include "backends/cpu/kernels/around_axis.hpp"
#include "backends/cpu/kernels/integers.hpp"
#include "backends/cpu/kernels/movement/picks.hpp"
#include "backends/cpu/kernels/movement/updated.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "backends/cpu/weights/readers.hpp"
#include "backends/scatter.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {
namespace {

/// Calls `body(pick, offset)` for the picks in [begin, end).
template <class Body>
void for_each_pick(const Picks& picks, const std::int32_t* indices, std::int64_t begin,
                   std::int64_t end, const Body& body) {
  std::array<std::int64_t, 256> offsets;
  for (; begin < end; begin += std::ssize(offsets)) {
    const std::int64_t count = std::min<std::int64_t>(std::ssize(offsets), end - begin);
    picks.locate(indices, begin, count, offsets.data());
    for (std::int64_t i = 0; i < count; ++i) body(begin + i, offsets[static_cast<std::size_t>(i)]);
  }
}

/// A reader for a constant table that is not stored as a run holds it, or null.
ReaderPtr stored_table(OpContext& context, const mil::ValuePtr& table) {
  if (!context.is_constant(table)) return nullptr;
  const mil::Op* compressed = context.compressed(table);
  const DType dtype = table->type.dtype;
  if (compressed != nullptr && compressed->results.size() == 1 && is_float(dtype)) {
    // The cache shares an entry only for as long as the entry itself is held.
    const auto entry = context.cached({table}, "rows", [&] { return make_reader(*compressed); });
    return {entry, entry->get()};
  }
  if (!table->constant) return nullptr;
  // An ONNX file aligns nothing, and an aligned copy would be of the whole table.
  const auto address = reinterpret_cast<std::uintptr_t>(table->constant->data.data());
  const bool is_misaligned = dtype == DType::Float32 && address % sizeof(float) != 0;
  return bit_width(dtype) <= 16 || is_misaligned ? make_reader(table->constant) : nullptr;
}

void gather_stored(OpContext& context, const Picks& picks, const ReaderPtr& table) {
  const Slot indices = context.input("indices");
  const Slot y = context.output();
  const bool integers = !is_float(context.output_dtype());
  const std::int64_t run = picks.run();
  context.emit([=](const Frame& frame) {
    float* out = frame.at(y);
    const auto read_row = [&](std::int64_t pick, std::int64_t offset) {
      table->read(offset, run, out + pick * run);
    };
    const auto gather = [&](std::int64_t begin, std::int64_t end, int) {
      for_each_pick(picks, frame.at<std::int32_t>(indices), begin, end, read_row);
      for (std::int64_t i = begin * run; integers && i < end * run; ++i) {
        const auto value = static_cast<std::int32_t>(out[i]);
        std::memcpy(out + i, &value, sizeof value);
      }
    };
    parallel_ranges(frame.threads(), picks.count(), grain_for(run), gather);
  });
}

void plan_gather(OpContext& context) {
  const Picks picks(context.op(), "x");
  const std::int64_t run = picks.run();
  // A call for each pick pays only for rows.
  if (const ReaderPtr table = run >= 8 ? stored_table(context, context.op().input("x")) : nullptr) {
    context.planner().read_in_runs(context.op().input("x"));
    return gather_stored(context, picks, table);
  }
  const Slot x = context.input("x");
  const Slot indices = context.input("indices");
  const Slot y = context.output();
  context.emit([=](const Frame& frame) {
    const float* table = frame.at(x);
    float* out = frame.at(y);
    const auto copy_run = [&](std::int64_t pick, std::int64_t offset) {
      if (run == 1) {
        std::memcpy(out + pick, table + offset, sizeof(float));
      } else {
        std::memcpy(out + pick * run, table + offset,
                    static_cast<std::size_t>(run) * sizeof(float));
      }
    };
    parallel_ranges(frame.threads(), picks.count(), grain_for(run),
                    [&](std::int64_t begin, std::int64_t end, int) {
                      for_each_pick(picks, frame.at<std::int32_t>(indices), begin, end, copy_run);
                    });
  });
}

enum class Merge : std::uint8_t { Update, Add, Sub, Mul, Div, Max, Min };

template <class T>
T merged(Merge merge, T old, T update) {
  switch (merge) {
    case Merge::Add:
      return old + update;
    case Merge::Sub:
      return old - update;
    case Merge::Mul:
      return old * update;
    case Merge::Div:
      return old / update;
    case Merge::Max:
      return std::isnan(update) ? update : std::max(old, update);
    case Merge::Min:
      return std::isnan(update) ? update : std::min(old, update);
    default:
      return update;
  }
}

void merge_floats(Merge merge, float* target, const float* updates, std::int64_t count) {
  if (merge == Merge::Add) {
    for (std::int64_t i = 0; i < count; ++i) target[i] += updates[i];
  } else {
    for (std::int64_t i = 0; i < count; ++i) target[i] = merged(merge, target[i], updates[i]);
  }
}

void merge_integers(Merge merge, IntegerType type, std::int32_t* target,
                    const std::int32_t* updates, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    // Two uint32 can multiply past int64. Read as signed, they give the same low bits.
    const std::int64_t update = merge == Merge::Mul ? updates[i] : type.widen(updates[i]);
    if (merge != Merge::Div || update != 0) {
      target[i] = type.narrow(merged(merge, type.widen(target[i]), update));
    } else if (type.wraps()) {
      target[i] = 0;
    } else {
      fail_division_by_zero();
    }
  }
}

Layout layout_of(const Strided& tensor, const Shape& shape) {
  Layout layout{tensor.dtype, shape, tensor.strides};
  for (std::int64_t& stride : layout.strides) stride *= bit_width(tensor.dtype) / 8;
  return layout;
}

// A cache is updated where it lies, in its own dtype and strides.
void plan_replacing_scatter(OpContext& context) {
  const mil::Op& op = context.op();
  const Strided data = updated_tensor(context);
  const Strided indices = context.view("indices");
  const Strided updates = context.view("updates");
  context.planner().storages().use(data.slot);
  const Scatter scatter(mil::scatter_rule(op), layout_of(data, op.shape("data")),
                        layout_of(indices, op.shape("indices")),
                        layout_of(updates, op.shape("updates")));
  context.emit(
      [scatter, y = data.slot, at = indices.slot, from = updates.slot](const Frame& frame) {
        scatter.check(frame.at<std::byte>(at));
        scatter.write(frame.at<std::byte>(y), frame.at<std::byte>(at), frame.at<std::byte>(from));
      });
}

void plan_scatter(OpContext& context) {
  // A loop that fills a row in each step must not copy all the rows each time.
  const bool updates_variable = context.planner().may_overwrite(context.op().input("data"));
  if (!updates_variable && mil::is_replacing_scatter(context.op()))
    return plan_replacing_scatter(context);
  static constexpr std::array<std::string_view, 7> kModes = {"update", "add", "sub", "mul",
                                                             "div",    "max", "min"};
  const auto merge =
      static_cast<Merge>(std::ranges::find(kModes, context.op().text("mode")) - kModes.begin());
  const DType dtype = context.output_dtype();
  if (dtype == DType::Bool && merge >= Merge::Add && merge <= Merge::Sub)
    fail("bool cannot be added or subtracted");
  const Picks picks(context.op(), "data");
  const Slot data = context.input("data");
  const Slot indices = context.input("indices");
  const Slot updates = context.input("updates");
  if (updates_variable) context.alias(0, context.op().input("data"));
  const Slot y = updates_variable ? data : context.output();
  if (!updates_variable && data.storage != updates.storage && data.storage != indices.storage)
    context.allow_in_place(y, data);
  const std::size_t bytes = byte_size(DType::Float32, context.output_shape());
  const bool floats = is_float(dtype);
  const IntegerType type(floats ? DType::Int32 : dtype);
  context.emit([=](const Frame& frame) {
    if (frame.at(y) != frame.at(data)) std::memcpy(frame.at(y), frame.at(data), bytes);
    const std::int64_t run = picks.run();
    for_each_pick(picks, frame.at<std::int32_t>(indices), 0, picks.count(),
                  [&](std::int64_t pick, std::int64_t offset) {
                    if (merge == Merge::Update) {
                      std::copy_n(frame.at<std::int32_t>(updates) + pick * run, run,
                                  frame.at<std::int32_t>(y) + offset);
                    } else if (floats) {
                      merge_floats(merge, frame.at(y) + offset, frame.at(updates) + pick * run,
                                   run);
                    } else {
                      merge_integers(merge, type, frame.at<std::int32_t>(y) + offset,
                                     frame.at<std::int32_t>(updates) + pick * run, run);
                    }
                  });
  });
}

}  // namespace

void add_indexing_kernels(KernelTable& table) {
  for (const char* kind : {"gather", "gather_along_axis", "gather_nd"}) table[kind] = plan_gather;
  for (const char* kind : {"scatter", "scatter_along_axis", "scatter_nd"})
    table[kind] = plan_scatter;
}

}  // namespace aneext::backends::cpu
