#include "compiler/report/written.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "compiler/legalize/window.hpp"
#include "compiler/passes.hpp"
#include "core/dtype.hpp"
#include "core/limits.hpp"
#include "mil/composite.hpp"
#include "mil/ops/slice.hpp"

namespace aneext::compiler {
namespace {

bool is_among(std::string_view kinds, const std::string& kind) {
  return cat(' ', kinds, ' ').find(cat(' ', kind, ' ')) != std::string::npos;
}

struct KindVerdict {
  Verdict verdict;
  Rule rule;
  std::string_view kinds;
  std::string_view message = {};
};

constexpr std::string_view kActivationKinds =
    "elu erf exp gelu leaky_relu log relu relu6 rsqrt sigmoid silu softplus softsign sqrt tanh";
constexpr std::string_view kNoSuchOp = "the engine has no such op";
constexpr KindVerdict kKindVerdicts[] = {
    {Verdict::Accepted, Rule::Products,
     "avg_pool conv conv_transpose einsum l2_pool linear matmul max_pool"},
    {Verdict::Accepted, Rule::Arithmetic,
     "abs add atan cast ceil clip equal erf exp exp2 floor floor_div greater greater_equal inverse "
     "less less_equal log logical_not maximum minimum mul not_equal pow real_div rsqrt select sign "
     "sqrt square sub"},
    {Verdict::Accepted, Rule::Layers,
     "batch_norm clamped_relu elu gelu instance_norm l2_norm layer_norm leaky_relu "
     "linear_activation local_response_norm prelu reduce_l1_norm reduce_l2_norm reduce_log_sum "
     "reduce_max reduce_mean reduce_min reduce_sum reduce_sum_square relu relu6 scaled_tanh "
     "sigmoid sigmoid_hard softmax softsign tanh threshold thresholded_relu"},
    {Verdict::Accepted, Rule::Movement,
     "batch_to_space concat crop depth_to_space expand_dims fill flatten2d pad pixel_shuffle "
     "reshape reverse slice_by_index slice_by_size space_to_batch space_to_depth split squeeze "
     "stack tile transpose"},
    {Verdict::Accepted, Rule::Sine, "cos sin"},
    {Verdict::Accepted, Rule::Resizing,
     "resize_bilinear resize_nearest_neighbor upsample_bilinear upsample_nearest_neighbor"},
    {Verdict::Accepted, Rule::AttentionMask, "scaled_dot_product_attention"},
    {Verdict::Accepted, Rule::Int8Products, "dequantize quantize"},
    {Verdict::Uncertain, Rule::Silu, "silu", "it can be about 5% off near zero"},
    {Verdict::Uncertain, Rule::Softplus, "softplus softplus_parametric",
     "it can give 0 above about 10.4"},
    {Verdict::Uncertain, Rule::LogSumExp, "reduce_log_sum_exp", "it gives 0 for large values"},
    {Verdict::Uncertain, Rule::Rounding, "round",
     "it can send ties away from zero, and be off by one from 1,024"},
    {Verdict::Uncertain, Rule::ProbedOps, "logical_and", "some Macs run it and others do not"},
    {Verdict::Uncertain, Rule::Gather,
     "gather gather_along_axis gather_nd reduce_argmax reduce_argmin",
     "only some Macs run it, and only with 16-bit indices"},
    {Verdict::Cpu, Rule::ProbedOps, "pixel_unshuffle", "Apple's compiler refuses it"},
    {Verdict::Cpu, Rule::Gather, "argsort cumsum topk", kNoSuchOp},
    {Verdict::Cpu, Rule::MissingMath,
     "acos asin atanh cosh logical_or logical_xor mod reduce_prod sinh tan", kNoSuchOp},
    {Verdict::Cpu, Rule::MissingOps,
     "band_part cond gru list_gather list_length list_read list_scatter list_write lstm make_list "
     "non_zero one_hot random_bernoulli random_categorical random_normal random_uniform "
     "reverse_sequence rnn scatter scatter_along_axis scatter_nd shape sliding_windows while_loop",
     kNoSuchOp},
};

Note judge_kind(const Op& op) {
  if (op.is_constexpr()) return {Verdict::Accepted, Rule::StreamedWeights, "it gives a weight"};
  for (const KindVerdict& row : kKindVerdicts) {
    if (is_among(row.kinds, op.kind)) return {row.verdict, row.rule, std::string(row.message)};
  }
  return {Verdict::Uncertain, Rule::UnknownLimits, "no public report settles whether it runs"};
}

// The types that Apple's compiler has made a port of, if not always on every chip.
bool can_be_port(DType dtype) {
  return dtype == DType::Float16 || dtype == DType::Float32 || bit_width(dtype) <= 8;
}

class OpJudge {
 public:
  OpJudge(const mil::Block& body, const Target& target)
      : ir_(body), target_(target), gates_(find_silu_gates(body)) {
    for (const Values* ports : {&body.params, &body.results}) {
      for (const ValuePtr& port : *ports) ports_.insert(port.get());
    }
  }

  std::vector<Note> judge(const Op& op) {
    notes_ = judge_shapes(op, target_);
    notes_.push_back(judge_kind(op));
    if (!op.is_constexpr()) judge_types(op);
    if (op.has("strides")) judge_windows(op);
    if (op.kind == "matmul" || op.kind == "linear") judge_product(op);
    if (has_trait(op, Trait::Contracts)) judge_weights(op);
    judge_use(op);
    judge_combination(op);

    bool reads_only_weights = op.blocks.empty() && !has_trait(op, Trait::Random);
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      reads_only_weights = reads_only_weights && is_weight(value);
    });
    if (reads_only_weights) {
      for (const ValuePtr& result : op.results) weights_.insert(result.get());
      // Apple's compiler may fold it, and then the engine never sees it.
      for (Note& note : notes_) note.verdict = std::min(note.verdict, Verdict::Uncertain);
    }
    return std::move(notes_);
  }

 private:
  template <class... Parts>
  void bar(Rule rule, const Parts&... parts) {
    notes_.push_back({Verdict::Cpu, rule, cat(parts...)});
  }
  template <class... Parts>
  void doubt(Rule rule, const Parts&... parts) {
    notes_.push_back({Verdict::Uncertain, rule, cat(parts...)});
  }

  bool is_weight(const ValuePtr& value) const {
    return value->constant || weights_.contains(value.get());
  }

  void judge_types(const Op& op) {
    const auto judge_port = [&](const ValuePtr& value) {
      const DType dtype = value->type.dtype;
      const bool works =
          dtype == DType::Float16 || (dtype == DType::Float32 && target_.chip >= Chip::M3);
      if (ports_.contains(value.get()) && !works)
        doubt(Rule::Fp16Ports, "a port of ", dtype, " is not known to work on this chip");
    };
    mil::for_each_operand(op, judge_port);
    for (const ValuePtr& result : op.results) {
      judge_port(result);
      const DType dtype = result->type.dtype;
      const bool leaves = op.kind == "cast" && ports_.contains(result.get());
      if (bit_width(dtype) > 16 && !leaves)
        bar(Rule::Fp16Ports, "it gives ", dtype, ", and the engine computes in fp16");
    }
    for (const ValuePtr& value : operands_in_role(op, Role::Coefficient)) {
      if (!is_weight(value)) doubt(Rule::ExplicitParameters, "a coefficient is fed at run time");
    }
  }

  void judge_windows(const Op& op) {
    constexpr std::int64_t kWidestKernel = 15;
    if (!is_static(shape_of(op.results[0]))) return;
    Windows windows = mil::window_axes(op);
    if (windows.size() > 2) doubt(Rule::Rank, "reports on windows of three axes conflict");
    if (windows.size() == 1) windows.insert(windows.begin(), mil::WindowAxis{1, 1});
    const bool convolves = op.has("weight");
    const std::int64_t width = windows.back().kernel;
    if (width > target_.kernel_width || windows[0].kernel > kEngineKernelHeight) {
      const bool is_measured = convolves && (target_.chip == Chip::M1 || width > kWidestKernel);
      notes_.push_back({is_measured ? Verdict::Cpu : Verdict::Uncertain, Rule::KernelSize,
                        "its kernel is larger than any that is known to work"});
    }
    for (const mil::WindowAxis& window : windows) {
      if ((op.kind == "conv_transpose" || op.kind == "max_pool") &&
          (window.stride > kKnownStride || window.dilation > 1)) {
        doubt(Rule::Strides, "it is only known to run undilated, at a stride of 1 or 2");
      }
    }
    if (!convolves) return;
    if (std::max(op.shape("x")[1], shape_of(op.results[0])[1]) > kConvolutionChannels)
      doubt(Rule::Channels, "a convolution past ", kConvolutionChannels,
            " channels can be refused");
    if (!is_weight(op.input("weight")) && op.shape("x")[0] > 1)
      bar(Rule::FedKernels, "a run-time kernel works at batch 1 only");
  }

  void judge_product(const Op& op) {
    if (rank_of(op.results[0]) > 4) bar(Rule::Rank, "the engine multiplies at rank 4 at most");
    if (op.kind != "matmul" || !is_weight(op.input("y"))) return;
    Shape x = with_rank(op.shape("x"), 2);
    if (op.flag("transpose_x")) std::swap(x.back(), x[x.size() - 2]);
    // The recorded refusals have 128 rows. The nearest that were accepted have 32 and 256.
    if (const std::int64_t rows = x[x.size() - 2]; x.back() >= 8192 && rows > 32 && rows < 256)
      doubt(Rule::UnknownLimits, "a product of about this size was refused, with no reason given");
  }

  void judge_weights(const Op& op) {
    const bool has_fault = target_.chip <= Chip::M2 || target_.chip >= Chip::M5;
    const bool is_matrix =
        !has_trait(op, Trait::Spatial) || element_count(Dims(op.shape("weight")).subspan(2)) == 1;
    if (!has_fault || !is_matrix) return;
    for (const char* name : {"x", "y", "weight"}) {
      const Op* source = op.has(name) ? ir_.producer(op.input(name)) : nullptr;
      if (source != nullptr &&
          is_among("constexpr_affine_dequantize constexpr_blockwise_shift_scale", source->kind) &&
          bit_width(source->type(source->has("data") ? "data" : "quantized_data").dtype) == 8) {
        doubt(Rule::Int8Activations, "with 8-bit weights, an activation past 4,094 gives inf");
      }
    }
  }

  // Ops that the engine has, but not on every chip or with every operand.
  void judge_use(const Op& op) {
    if (op.kind == "sin" || op.kind == "cos") {
      if (!target_.has_sine) bar(Rule::Sine, "this chip has no sin or cos");
      if (target_.chip == Chip::M3) doubt(Rule::Sine, "only compiler tables say that M3 has it");
    } else if (op.kind == "pad" && pads_outer_axes(op)) {
      doubt(Rule::PaddedAxes, "it is only known to run on height and width");
    } else if (op.kind == "scaled_dot_product_attention" && op.has("attn_mask")) {
      doubt(Rule::AttentionMask, "it can ignore its mask");
    } else if (op.kind == "transpose" && rank_of(op.input("x")) > 0 &&
               std::ranges::max(op.shape("x")) > target_.likely_extent) {
      doubt(Rule::Channels, "this chip is said to transpose no axis past ", target_.likely_extent);
    } else if (op.kind == "layer_norm" && count_along(op.shape("x"), axes_of(op)) > kNativeNorm) {
      doubt(Rule::FailingCombinations, "over 10,240 values or more it can fail to run");
    } else if (is_among("slice_by_index slice_by_size", op.kind) && !target_.slices_rows &&
               rank_of(op.input("x")) > 0 && op.known("begin") != nullptr &&
               op.known(op.has("end") ? "end" : "size") != nullptr &&
               mil::slice_axes(op).back().begin > 0) {
      doubt(Rule::RowSlices, "a slice that starts inside the last axis corrupts large values");
    }
  }

  void judge_combination(const Op& op) {
    if (op.results.empty()) return;
    if (gates_.contains(op.results[0].get()))
      doubt(Rule::FusedSilu,
            "its product with x can be compiled as silu, which is 5% off near zero");
    if (is_among(kActivationKinds, op.kind) && ir_.producer(op.input("x"), "square") != nullptr &&
        rank_of(op.input("x")) > 0 && op.shape("x").back() % 128 > 64) {
      bar(Rule::FailingCombinations, "it fails to compile after a square of this width");
    }
    if (!target_.scales_between_reshapes && scale_between_reshapes(ir_, op))
      doubt(Rule::FailingCombinations, "a scale between two reshapes can fail to compile");
    const auto scaled = as_scaled(&op);
    const Op* source = scaled ? ir_.producer(scaled->value) : nullptr;
    if (!scaled || source == nullptr) return;
    if (scaled->factor == 0 && has_trait(*source, Trait::Reduces))
      bar(Rule::FailingCombinations, "a reduction times 0 fails to compile");
    if (is_among("ceil floor round", source->kind))
      doubt(Rule::ScaleAfterRounding, "a scalar factor after rounding can be dropped");
  }

  UseDef ir_;
  const Target& target_;
  ValueSet gates_;
  ValueSet ports_;
  ValueSet weights_;
  std::vector<Note> notes_;
};

}  // namespace

std::vector<Note> judge_parameters(const Op& op) {
  // Apple's own tools leave out the options of a slice.
  if (op.is_constexpr() || mil::is_composite(op) || op.kind == "slice_by_index") return {};
  std::vector<Note> notes;
  Op whole{op.kind, op.args};
  fill_defaults(whole);
  for (const mil::Argument& argument : whole.args) {
    if (op.has(argument.name)) continue;
    const bool was_refused = is_among("log rsqrt", op.kind) || argument.name == "constant_val";
    notes.push_back({was_refused ? Verdict::Cpu : Verdict::Uncertain, Rule::ExplicitParameters,
                     cat("it leaves out ", argument.name)});
  }
  if (op.kind == "clip" && (op.type("alpha").dtype != op.type("x").dtype ||
                            op.type("beta").dtype != op.type("x").dtype)) {
    notes.push_back({Verdict::Cpu, Rule::ExplicitParameters, "its bounds lack the type of x"});
  }
  return notes;
}

std::vector<Note> judge_shapes(const Op& op, const Target& target) {
  if (op.is_constexpr()) return {};
  std::vector<Note> notes;
  const auto judge = [&](const ValuePtr& value) {
    if (value->constant || !value->type.is_tensor()) return;
    if (!is_static(shape_of(value)) || count_of(value) == 0) {
      notes.push_back({Verdict::Cpu, Rule::StaticShapes, "it needs a free or an empty shape"});
    } else if (auto note = judge_shape(shape_of(value), target)) {
      notes.push_back(std::move(*note));
    }
  };
  for (const mil::Argument& argument : op.args) {
    if (argument.name != "weight") std::ranges::for_each(argument.values, judge);
  }
  std::ranges::for_each(op.results, judge);
  return notes;
}

std::vector<std::vector<Note>> judge_ops(const mil::Block& body, const Target& target) {
  OpJudge judge(body, target);
  std::vector<std::vector<Note>> notes;
  notes.reserve(body.ops.size());
  for (const Op& op : body.ops) notes.push_back(judge.judge(op));
  return notes;
}

std::optional<Note> judge_ports(const mil::Function& function, const Target& target) {
  const mil::Block& body = function.body;
  const std::size_t count = body.params.size() + body.results.size();
  if (body.params.empty() || body.results.empty() || count > limits::kEnginePorts) {
    return Note{Verdict::Cpu, Rule::UnknownLimits,
                cat("a program needs an input and an output, and has at most ",
                    limits::kEnginePorts, " of both together")};
  }
  const UseDef ir(body);
  for (std::size_t i = 0; i < count; ++i) {
    const bool is_input = i < body.params.size();
    ValuePtr port = is_input ? body.params[i] : body.results[i - body.params.size()];
    const std::string name =
        quote(is_input ? function.inputs[i].name : function.outputs[i - body.params.size()]);
    if (!can_be_port(port->type.dtype))
      return Note{Verdict::Cpu, Rule::Fp16Ports, cat("the port ", name, " is ", port->type.dtype)};
    if (auto note = judge_shape(shape_of(port), target); note && note->verdict == Verdict::Cpu)
      return Note{Verdict::Cpu, note->rule, cat("the port ", name, ": ", note->message)};
    if (is_input) continue;
    const Op* op = ir.producer(port);
    for (; op != nullptr && has_trait(*op, Trait::Reshapes) && op->type("x") == port->type;
         op = ir.producer(port)) {
      port = op->input("x");
    }
    if (op == nullptr) {
      return Note{Verdict::Cpu, Rule::OutputIsInput,
                  cat("the output ", name, " is simply an input or a constant")};
    }
  }
  return std::nullopt;
}

}  // namespace aneext::compiler
