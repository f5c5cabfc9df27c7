#include "acceptance.hpp"

#include <algorithm>
#include <map>
#include <string_view>

#include "core/text.hpp"
#include "knobs.hpp"

namespace aneext_double {
namespace {

using aneext::Chip;
using aneext::DType;
using aneext::fail;
using aneext::Shape;
namespace mil = aneext::mil;

constexpr std::string_view kActivations =
    " clamped_relu elu gelu leaky_relu linear_activation prelu relu relu6 scaled_tanh sigmoid"
    " sigmoid_hard silu softplus softplus_parametric softsign tanh thresholded_relu ";

constexpr std::string_view kOtherOps =
    " abs add atan avg_pool batch_norm cast ceil clip concat const conv conv_transpose crop"
    " depth_to_space dequantize equal erf exp exp2 expand_dims flatten2d floor floor_div greater"
    " greater_equal identity instance_norm inverse l2_norm l2_pool layer_norm less less_equal"
    " linear log logical_not matmul max_pool maximum minimum mul not_equal pad pixel_shuffle"
    " pow quantize read_state real_div reduce_l1_norm reduce_l2_norm"
    " reduce_log_sum reduce_log_sum_exp reduce_max reduce_mean reduce_min reduce_sum"
    " reduce_sum_square reshape resize_bilinear resize_nearest_neighbor reverse round rsqrt"
    " scaled_dot_product_attention select sign slice_by_index slice_by_size softmax"
    " space_to_depth split sqrt square squeeze stack sub threshold tile transpose"
    " upsample_bilinear upsample_nearest_neighbor write_state ";

bool lists(std::string_view words, const std::string& word) {
  return words.find(" " + word + " ") != std::string_view::npos;
}

bool chip_has(const std::string& kind) {
  if (lists(" sin cos ", kind)) return knobs().chip >= Chip::M3;
  if (lists(" affine resample ", kind)) return knobs().chip >= Chip::M2;
  return kind.starts_with("constexpr_") || lists(kActivations, kind) || lists(kOtherOps, kind);
}

void check_extent(const Shape& shape) {
  const std::int64_t longest_side = knobs().chip >= Chip::M4 ? 65536 : 16384;
  if (shape.size() > 5) fail("the rank of ", shape, " is above 5");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_side = shape.size() < 4 || axis >= 2;
    if (shape[axis] < 1 || shape[axis] > (is_side ? longest_side : 65536)) {
      fail("axis ", axis, " of ", shape, " is out of range");
    }
  }
}

void check_port(const mil::Value& port) {
  const DType dtype = port.type.dtype;
  const bool allowed = dtype == DType::Float16 || dtype == DType::UInt8 || dtype == DType::Int8 ||
                       (dtype == DType::Float32 && knobs().chip != Chip::M1);
  if (!allowed) fail("the port ", port.name, " is ", dtype);
  check_extent(port.type.shape);
}

bool is_number(const mil::ValuePtr& value, double number) {
  const mil::Constant* constant = value->constant.get();
  return constant != nullptr && constant->count() == 1 && constant->number() == number;
}

std::int64_t largest(const mil::Op& op, const char* name) {
  return op.has(name) ? std::ranges::max(op.integers(name)) : 1;
}

// What an op may do to each axis.
void check_axes(const mil::Op& op) {
  if (!lists(" conv conv_transpose max_pool pad transpose ", op.kind)) return;
  const Shape& from = op.shape("x");
  const Shape& to = op.results[0]->type.shape;
  if (op.kind.starts_with("conv") && std::max(from[1], to[1]) > 16384) fail("too many channels");
  if (op.kind == "conv_transpose" && (largest(op, "strides") > 2 || largest(op, "dilations") > 1)) {
    fail("the stride is above 2, or the kernel is dilated");
  }
  if (op.kind == "max_pool" && op.has("strides") &&
      std::ranges::count(op.integers("strides"), 3) > 0) {
    fail("the stride is 3");
  }
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (op.kind == "pad" && axis + 2 < from.size() && from[axis] != to[axis]) {
      fail("pads the batch or the channels");
    }
    if (op.kind == "transpose" && knobs().chip <= Chip::M3 && from[axis] > 16384) {
      fail("axis ", axis, " is too long to transpose");
    }
  }
}

class FunctionCheck {
 public:
  explicit FunctionCheck(const mil::Function& function) {
    const mil::Block& body = function.body;
    if (body.params.size() + body.results.size() > 255) fail("more than 255 ports");
    for (const mil::ValuePtr& input : body.params) check_port(*input);
    for (const mil::ValuePtr& output : body.results) {
      check_port(*output);
      if (std::find(body.params.begin(), body.params.end(), output) != body.params.end()) {
        fail("the output ", output->name, " is an input");
      }
    }
    for (const mil::Op& op : body.ops) {
      try {
        check_op(op);
      } catch (const aneext::CompileError& error) {
        fail(op.describe(), ": ", error.what());
      }
      for (const mil::ValuePtr& result : op.results) producers_[result.get()] = &op;
    }
  }

 private:
  bool made_by(const mil::ValuePtr& value, std::string_view prefix) const {
    const auto found = producers_.find(value.get());
    return found != producers_.end() && found->second->kind.starts_with(prefix);
  }

  bool is_weight(const mil::ValuePtr& value) const {
    return value->constant || made_by(value, "constexpr_");
  }

  void check_op(const mil::Op& op) const {
    if (!chip_has(op.kind)) fail("not supported");
    if (op.kind.starts_with("const")) return;
    for (const mil::ValuePtr& result : op.results) {
      const DType dtype = result->type.dtype;
      const bool allowed = dtype == DType::Float16 || dtype == DType::Bool ||
                           dtype == DType::Int8 || dtype == DType::UInt8 ||
                           (dtype == DType::Float32 && op.kind == "cast");
      if (!allowed) fail("computes in ", dtype);
      check_extent(result->type.shape);
    }
    if (op.kind == "conv") check_conv(op);
    check_axes(op);
    if (op.kind == "select" && is_number(op.input("a"), 1) && is_number(op.input("b"), 0)) {
      fail("stands for a cast");
    }
    if (lists(" matmul linear ", op.kind) && op.results[0]->type.rank() > 4) fail("rank above 4");
    if ((op.kind == "concat" && !op.has("interleave")) || (op.kind == "gelu" && !op.has("mode"))) {
      fail("a parameter is left out");
    }
    if (lists(kActivations, op.kind) && made_by(op.input("x"), "square") &&
        !op.shape("x").empty() && op.shape("x").back() % 128 > 64) {
      fail("follows a square of this width");
    }
  }

  void check_conv(const mil::Op& op) const {
    const Shape& kernel = op.shape("weight");
    const bool oldest = knobs().chip == Chip::M1;
    if (kernel.back() > (oldest ? 13 : 15)) fail("the kernel is too wide");
    if (oldest && kernel.size() == 4 && kernel[2] > 29) fail("the kernel is too tall");
    if (!is_weight(op.input("weight")) && op.shape("x")[0] != 1) {
      fail("a run-time kernel needs batch 1");
    }
  }

  std::map<const mil::Value*, const mil::Op*> producers_;
};

}  // namespace

void require_acceptable(const mil::Module& module) {
  for (const mil::Function& function : module.functions) const FunctionCheck checked(function);
}

}  // namespace aneext_double
