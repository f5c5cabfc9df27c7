#include "compiler/lower/streaming.hpp"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/dtype.hpp"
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
  const bool per_channel =
      weight.groups == 1 || weight.groups == weight.data->type.shape[weight.axis];
  return per_channel || weight.form == Streamable::Form::Palette ? std::optional(weight)
                                                                 : std::nullopt;
}

std::optional<Streamable> read_streamable(const Op& op) {
  using enum Streamable::Form;
  for (const mil::Argument& argument : op.args) {
    if (!argument.values[0]->constant) return std::nullopt;
  }
  const auto constant = [&](const char* name) { return op.input(name)->constant; };
  const Shape& shape = shape_of(op.results[0]);
  if (shape.empty()) return std::nullopt;
  if (op.kind == "constexpr_affine_dequantize" && op.type("quantized_data").dtype == DType::Int8 &&
      is_absent_or_zero(op, "zero_point")) {
    const std::int64_t groups = constant("scale")->count();
    return Streamable{Int8, constant("quantized_data"), constant("scale"), groups,
                      groups == 1 ? 0 : normalize_axis(op.integer("axis"), shape.size())};
  }
  if (op.kind == "constexpr_blockwise_shift_scale" && op.type("data").dtype == DType::Int8 &&
      is_absent_or_zero(op, "offset")) {
    return grouped({Int8, constant("data"), constant("scale")}, op.shape("scale"));
  }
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
  if (weight->form == Streamable::Form::Int8) {
    if (!(input_bound() <= kInt8ActivationLimit)) {
      return expand(Rule::Int8Activations,
                    "with int8 weights, an activation past 4,094 would give inf");
    }
    if (!target.streams_int8)
      return expand(Rule::StreamedWeights, "int8 does not stream on this chip");
  }
  for (auto step = steps.rbegin(); only_rearranged && step != steps.rend(); ++step) {
    only_rearranged = follow(*weight, **step);
  }
  std::optional<Op> compressed = only_rearranged ? spell(*weight) : std::nullopt;
  if (!compressed) return expand(Rule::StreamedWeights, "they have to be rearranged");
  return {compressed, Note{Verdict::Accepted, Rule::StreamedWeights,
                           "its weights stay compressed, and stream"}};
}

}  // namespace aneext::compiler
