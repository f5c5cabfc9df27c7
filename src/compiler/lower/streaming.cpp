#include "compiler/lower/streaming.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "core/dtype.hpp"
#include "core/half.hpp"
#include "core/text.hpp"
#include "mil/rearrange.hpp"

namespace aneext::compiler {
namespace {

// A weight in one of the forms that stream.
struct Streamable {
  enum class Form : std::uint8_t { Int8, Palette, Sparse };

  Form form;
  mil::ConstantPtr data;    // In the weight's shape: its int8 values, 4-bit indices or 1-bit mask.
  mil::ConstantPtr table;   // The scales, the palettes or the values that are not zero.
  std::int64_t groups = 1;  // How many scales or palettes lie along `axis`.
  std::size_t axis = 0;
};

mil::ConstantPtr reinterpreted(const mil::ConstantPtr& bytes, DType dtype, const Shape& shape) {
  if (!bytes->has_data()) return mil::without_data(dtype, shape);
  return mil::make_constant(dtype, shape, bytes->data);
}

bool is_absent_or_zero(const Op& op, const char* name) {
  return !op.has(name) || is_all_zero(*op.input(name)->constant);
}

// Finds the one axis along which `blocks` vary.
std::optional<Streamable> grouped(Streamable weight, Dims blocks) {
  for (std::size_t axis = 0; axis < blocks.size(); ++axis) {
    if (blocks[axis] == 1) continue;
    if (weight.groups > 1) return std::nullopt;
    weight.groups = blocks[axis];
    weight.axis = axis;
  }
  return weight;
}

// One number for each group, from one for each or one for all.
std::vector<float> for_each_group(const mil::Constant* numbers, std::int64_t groups) {
  std::vector<float> each = numbers != nullptr ? numbers->floats() : std::vector<float>{0};
  const float first = each[0];
  each.resize(static_cast<std::size_t>(groups), first);
  return each;
}

// The 16 values that 4-bit integers stand for are a palette.
Streamable as_palette(Streamable weight, const std::vector<float>& offsets) {
  const bool has_sign = is_signed(weight.data->type.dtype);
  const std::vector<float> scales = for_each_group(weight.table.get(), weight.groups);
  std::vector<float> entries;
  for (std::size_t group = 0; group < scales.size(); ++group) {
    for (int index = 0; index < 16; ++index) {
      const int level = has_sign && index >= 8 ? index - 16 : index;
      entries.push_back((static_cast<float>(level) - offsets[group]) * scales[group]);
    }
  }
  weight.form = Streamable::Form::Palette;
  weight.data = reinterpreted(weight.data, DType::UInt4, weight.data->type.shape);
  weight.table = mil::make_constant(DType::Float32, {weight.groups, 16}, entries);
  return weight;
}

// Bytes less their zero points, if int8 holds them all, as it does for uint8 around 128.
std::optional<Streamable> centered(Streamable weight, const std::vector<float>& offsets) {
  const Shape shape = weight.data->type.shape;
  const std::int64_t run = element_count(Dims(shape).subspan(weight.axis + 1));
  const std::int64_t count = weight.data->count();
  std::vector<std::byte> levels(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i) {
    const double level =
        weight.data->number(i) - offsets[static_cast<std::size_t>(i / run % weight.groups)];
    if (!(level >= -128 && level <= 127) || level != std::floor(level)) return std::nullopt;
    levels[static_cast<std::size_t>(i)] = static_cast<std::byte>(static_cast<int>(level) & 0xff);
  }
  weight.data = mil::make_constant(DType::Int8, shape, Bytes::adopt(std::move(levels)));
  weight.table = mil::make_constant(DType::Float32, {weight.groups},
                                    for_each_group(weight.table.get(), weight.groups));
  return weight;
}

// (data - offset) * scale, in a form that streams and has the same values.
std::optional<Streamable> read_quantized(const Op& op, const char* data, const char* offset,
                                         Dims blocks) {
  const DType dtype = op.type(data).dtype;
  std::optional<Streamable> weight = grouped(
      {Streamable::Form::Int8, op.input(data)->constant, op.input("scale")->constant}, blocks);
  if (!weight || !is_integer(dtype) || weight->data->count() == 0) return std::nullopt;
  const bool per_channel =
      weight->groups == 1 || weight->groups == weight->data->type.shape[weight->axis];
  if (per_channel && dtype == DType::Int8 && is_absent_or_zero(op, offset) &&
      weight->table->count() == weight->groups) {
    return weight;
  }
  const mil::Constant* const zero = op.known(offset);
  if (!weight->data->has_data() || !weight->table->has_data() || (zero && !zero->has_data()))
    return std::nullopt;
  const std::vector<float> offsets = for_each_group(zero, weight->groups);
  if (bit_width(dtype) == 4) return as_palette(*weight, offsets);
  return per_channel && bit_width(dtype) == 8 ? centered(*weight, offsets) : std::nullopt;
}

// Multiplies the scales of int8 weights. False if the weights would then pass the end of fp16, or
// fp16 would take the digits of even the largest scale.
bool scale_within_half(Streamable& weight, double factor) {
  if (!weight.table->has_data()) return true;
  std::vector<float> scales = weight.table->floats();
  double peak = 0;
  for (float& scale : scales) {
    scale *= static_cast<float>(factor);
    peak = std::max<double>(peak, std::abs(scale));
  }
  const double lost = std::abs(half_to_float(double_to_half(peak)) - peak);
  if (peak * 128 > kHalfMax || lost > peak * 0x1p-8) return false;
  weight.table = mil::make_constant(DType::Float32, weight.table->type.shape, scales);
  return true;
}

std::optional<Streamable> read_streamable(const Op& op) {
  using enum Streamable::Form;
  for (const mil::Argument& argument : op.args) {
    if (!argument.values[0]->constant) return std::nullopt;
  }
  const auto constant = [&](const char* name) { return op.input(name)->constant; };
  const Shape& shape = shape_of(op.results[0]);
  if (shape.empty()) return std::nullopt;
  if (op.kind == "constexpr_affine_dequantize") {
    Shape blocks(shape.size(), 1);
    const std::int64_t groups =
        std::max(constant("scale")->count(), constant("zero_point")->count());
    if (groups > 1) blocks[normalize_axis(op.integer("axis"), shape.size())] = groups;
    return read_quantized(op, "quantized_data", "zero_point", blocks);
  }
  if (op.kind == "constexpr_blockwise_shift_scale")
    return read_quantized(op, "data", "offset", op.shape("scale"));
  if (op.kind == "constexpr_lut_to_dense" && op.has("shape") && constant("lut")->count() == 16) {
    return Streamable{Palette, reinterpreted(constant("indices"), DType::UInt4, shape),
                      constant("lut")};
  }
  if (op.kind == "constexpr_lut_to_dense" && op.type("indices").dtype == DType::UInt4 &&
      op.shape("lut").back() == 1) {
    return grouped({Palette, constant("indices"), constant("lut")},
                   Dims(op.shape("lut")).first(shape.size()));
  }
  if (op.kind == "constexpr_sparse_to_dense" && constant("nonzero_data")->count() > 0 &&
      2 * constant("nonzero_data")->count() <= element_count(shape)) {
    return Streamable{Sparse, reinterpreted(constant("mask"), DType::UInt1, shape),
                      constant("nonzero_data")};
  }
  return std::nullopt;
}

// Does to the compressed weight what `op` does to its expansion, if that can be done.
bool follow(Streamable& weight, const Op& op) {
  const Shape from = weight.data->type.shape;
  const Shape& to = shape_of(op.results[0]);
  if (op.kind == "cast") return is_float(op.results[0]->type.dtype);
  if (has_trait(op, Trait::Reshapes)) {
    weight.data = reshaped(weight.data, to);
    if (weight.groups == 1) weight.axis = 0;
    return !to.empty() &&
           (weight.groups == 1 || (weight.axis == 0 && from[0] == to[0]) || from == to);
  }
  if (weight.form == Streamable::Form::Sparse) return false;
  if (op.kind == "transpose") {
    Axes perm = op.integers("perm");
    for (std::int64_t& axis : perm)
      axis = static_cast<std::int64_t>(normalize_axis(axis, to.size()));
    weight.data = transposed(weight.data, perm);
    weight.axis = static_cast<std::size_t>(
        std::ranges::find(perm, static_cast<std::int64_t>(weight.axis)) - perm.begin());
    return true;
  }
  if (op.known("begin") == nullptr) return false;
  const Shape begin = op.integers("begin");
  const std::int64_t group = from[weight.axis] / weight.groups;
  if (weight.groups > 1) {
    const std::int64_t first = begin[weight.axis];
    if (first < 0 || first % group != 0 || to[weight.axis] % group != 0) return false;
    const std::int64_t entries = weight.table->count() / weight.groups;
    weight.table = sliced(reshaped(weight.table, {weight.groups, entries}), {first / group, 0},
                          {to[weight.axis] / group, entries});
    weight.groups = to[weight.axis] / group;
  }
  weight.data = sliced(weight.data, begin, to);
  return true;
}

std::optional<Op> spell(const Streamable& weight) {
  const mil::ConstantPtr table = narrowed(weight.table);
  if (!table || (weight.groups > 1 && weight.axis != 0)) return std::nullopt;
  const ValuePtr data = mil::make_value(weight.data);
  Shape shape = weight.groups == 1 ? Shape{} : Shape{weight.groups};
  switch (weight.form) {
    case Streamable::Form::Int8:
      return Op{"constexpr_affine_dequantize",
                {{"quantized_data", data},
                 {"zero_point", mil::scalar_value(DType::Int8, 0)},
                 {"scale", mil::make_value(reshaped(table, shape))},
                 {"axis", mil::int_value(0)}}};
    case Streamable::Form::Palette:
      shape.resize(rank_of(data), 1);
      shape.insert(shape.end(), {16, 1});
      return Op{"constexpr_lut_to_dense",
                {{"indices", data}, {"lut", mil::make_value(reshaped(table, shape))}}};
    default:
      return Op{"constexpr_sparse_to_dense",
                {{"nonzero_data", mil::make_value(table)}, {"mask", data}}};
  }
}

}  // namespace

KernelForm choose_kernel_form(Weights& weights, const ValuePtr& kernel,
                              const std::function<double()>& input_bound, const Target& target) {
  constexpr std::size_t kMaxSteps = 16;
  std::vector<const Op*> steps;
  const Op* source = weights.definition(kernel);
  bool only_rearranged = true;
  while (source != nullptr && source->has("x") && steps.size() < kMaxSteps) {
    only_rearranged =
        only_rearranged && (has_trait(*source, Trait::Reshapes) || source->kind == "cast" ||
                            source->kind == "transpose" || source->kind == "slice_by_size");
    steps.push_back(source);
    source = weights.definition(source->input("x"));
  }
  if (source == nullptr || !source->is_constexpr() || source->kind == "constexpr_cast") return {};

  const auto expand = [](Rule rule, const std::string& why) {
    return KernelForm{{},
                      Note{Verdict::Rewritten, rule, "its weights are expanded to fp16: " + why}};
  };
  std::optional<Streamable> weight = read_streamable(*source);
  if (!weight) return expand(Rule::StreamedWeights, "their form is not known to stream");
  double gain = 1;
  if (weight->form == Streamable::Form::Int8) {
    if (!target.streams_int8)
      return expand(Rule::StreamedWeights, "int8 does not stream on this chip");
    // The limit is a sixteenth of the largest fp16, so that factor bounds any input.
    const double bound = input_bound();
    while (gain * kInt8ActivationLimit < kHalfMax && !(bound <= gain * kInt8ActivationLimit))
      gain *= 2;
    if (!scale_within_half(*weight, gain)) {
      return expand(gain > 1 ? Rule::Int8Activations : Rule::StreamedWeights,
                    "their scales do not suit fp16");
    }
  }
  for (auto step = steps.rbegin(); only_rearranged && step != steps.rend(); ++step) {
    only_rearranged = follow(*weight, **step);
  }
  std::optional<Op> compressed = only_rearranged ? spell(*weight) : std::nullopt;
  if (!compressed) return expand(Rule::StreamedWeights, "they have to be rearranged");
  if (gain > 1) {
    return {compressed,
            Note{Verdict::Rewritten, Rule::Int8Activations,
                 cat("its weights stay compressed, and stream; a factor of ", gain,
                     " moves into them from its input, which would give inf past 4,094")},
            1 / gain};
  }
  return {compressed, Note{Verdict::Accepted, Rule::StreamedWeights,
                           "its weights stay compressed, and stream"}};
}

}  // namespace aneext::compiler
