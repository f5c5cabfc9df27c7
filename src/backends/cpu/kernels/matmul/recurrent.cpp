#include "backends/cpu/microkernels/recurrent.hpp"

#include <algorithm>
#include <string>

#include "backends/cpu/kernels/matmul/product.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/thread_pool.hpp"

// One product gives the inputs' share of every step's gates. Each step then adds its state's share.
namespace aneext::backends::cpu {
namespace {

enum class CellKind : std::uint8_t { Rnn, Gru, GruResetAfter, Lstm };

CellKind cell_kind(const mil::Op& op) {
  if (op.kind == "gru") return op.flag("reset_after") ? CellKind::GruResetAfter : CellKind::Gru;
  return op.kind == "lstm" ? CellKind::Lstm : CellKind::Rnn;
}

Gate gate_named(const std::string& name) {
  if (name == "sigmoid") return Gate::Sigmoid;
  if (name == "tanh" || name == "scaled_tanh") return Gate::Tanh;  // MIL gives it no scales.
  if (name == "relu") return Gate::Relu;
  return name == "linear" ? Gate::Linear : Gate::HardSigmoid;
}

Cell cell_of(const mil::Op& op) {
  Cell cell = {.size = op.shape("weight_hh")[1]};
  cell.candidate = cell.output = gate_named(op.text("activation"));
  if (op.kind != "rnn") cell.recurrent = gate_named(op.text("recurrent_activation"));
  if (op.kind == "lstm") cell.candidate = gate_named(op.text("cell_activation"));
  if (op.has("clip")) cell.clip = static_cast<float>(op.number("clip"));
  return cell;
}

/// One direction of a recurrent op. A bidirectional one has two side by side in its results.
class Recurrence {
 public:
  Recurrence(OpContext& context, const std::string& suffix, std::int64_t gates)
      : kind_(cell_kind(context.op())),
        cell_(cell_of(context.op())),
        steps_(context.op().shape("x")[0]),
        batch_(context.op().shape("x")[1]),
        gates_(gates),
        state_stride_(context.output_shape(1)[1]),
        backward_(!suffix.empty() || context.op().text("direction") == "reverse"),
        second_direction_(!suffix.empty()),
        weights_(hidden_weights(context, context.op().input("weight_hh" + suffix))),
        peephole_(context.input("peephole" + suffix)),
        hidden_bias_(context.op().has("input_bias") || kind_ == CellKind::GruResetAfter
                         ? context.input("bias")
                         : Slot{}),
        sums_(context.scratch(checked_mul(steps_ * batch_, gates * cell_.size * sizeof(float)))),
        spare_(context.scratch(batch_ * cell_.size * sizeof(float))) {
    const mil::Op& op = context.op();
    const std::int64_t inputs = op.shape("x")[2];
    const std::int64_t width = gates * cell_.size;
    const Slot x = context.input("x");
    const Slot bias = hidden_bias_ || op.has("input_bias") ? context.input("input_bias")
                                                           : context.input("bias" + suffix);
    emit_product(context, {.gemm = {.rows = steps_ * batch_,
                                    .columns = width,
                                    .depth = inputs,
                                    .left = {.stride = inputs},
                                    .result_stride = width},
                           .left = x,
                           .weights = Weights(context, op.input("weight_ih" + suffix),
                                              {inputs, width, 1, inputs}, 1),
                           .result = sums_,
                           .bias = bias});

    step_product_ = {.rows = batch_,
                     .columns = weight_columns(),
                     .depth = cell_.size,
                     .packed = true,
                     .panels = weights_.format()};
    split_ = gemm_kernels().split(step_product_, context.threads());
    scratch_ = context.worker_scratch(split_.scratch_bytes);
    context.add_work(checked_mul(steps_ * batch_ * width, cell_.size));
  }

  /// `h` and `c` start as the initial states. `sequence` may be null.
  void run(const Frame& frame, float* h, float* c, float* sequence) const {
    for (std::int64_t i = 0; i < steps_; ++i) {
      const std::int64_t step = backward_ ? steps_ - 1 - i : i;
      advance(frame, frame.at(sums_) + step * batch_ * gates_ * cell_.size, h, c);
      // As in Core ML, a "reverse" op lists its outputs in the order in which it makes them.
      const std::int64_t place = second_direction_ ? step : i;
      for (std::int64_t b = 0; sequence != nullptr && b < batch_; ++b) {
        std::copy_n(h + b * state_stride_, cell_.size,
                    sequence + (place * batch_ + b) * state_stride_);
      }
    }
  }

 private:
  /// A GRU's gates are multiplied one at a time.
  std::int64_t weight_columns() const { return gates_ == 3 ? cell_.size : gates_ * cell_.size; }

  Weights hidden_weights(OpContext& context, const mil::ValuePtr& value) const {
    const std::int64_t size = cell_.size;
    const std::int64_t columns = weight_columns();
    return {context, value, {size, columns, 1, size, gates_ * size / columns, columns * size}, 1};
  }

  /// Multiplies the rows of `state` by the weights of `gate`, and adds the result to `sums` unless
  /// `overwrite`.
  void add_state_share(const Frame& frame, std::int64_t gate, const Rows& state, float* sums,
                       bool overwrite = false) const {
    Gemm gemm = step_product_;
    gemm.left = state;
    gemm.panels = weights_.at(frame, gate);
    gemm.result = sums;
    gemm.result_stride = overwrite ? cell_.size : gates_ * cell_.size;
    gemm.residual = overwrite ? nullptr : sums;
    if (hidden_bias_) gemm.bias = frame.at(hidden_bias_) + gate * cell_.size;
    parallel_for(frame.threads(), split_.tasks, [&](std::int64_t task, int worker) {
      gemm_kernels().run(gemm, split_, task, frame.at(scratch_, worker));
    });
  }

  void advance(const Frame& frame, float* sums, float* h, float* c) const {
    const RecurrentKernels& kernels = recurrent_kernels();
    const std::int64_t n = cell_.size;
    const std::int64_t width = gates_ * n;
    const Rows state = {h, state_stride_};
    add_state_share(frame, 0, state, sums);
    if (gates_ != 3) {
      for (std::int64_t b = 0, at = 0; b < batch_; ++b, at += state_stride_, sums += width) {
        if (kind_ == CellKind::Lstm) kernels.lstm(cell_, sums, frame.at(peephole_), c + at, h + at);
        if (kind_ == CellKind::Rnn) kernels.rnn(cell_, sums, h + at);
      }
      return;
    }

    // The gates are reset, candidate and update.
    add_state_share(frame, 2, state, sums + 2 * n);
    const bool after = kind_ == CellKind::GruResetAfter;
    float* const spare = frame.at(spare_);
    if (after) add_state_share(frame, 1, state, spare, true);
    for (std::int64_t b = 0; b < batch_; ++b) {
      float* const reset = sums + b * width;
      kernels.gru_reset(cell_, reset, after ? spare + b * n : h + b * state_stride_);
      for (std::int64_t i = 0; after && i < n; ++i) reset[n + i] += reset[i];
    }
    if (!after) add_state_share(frame, 1, {sums, width}, sums + n);
    for (std::int64_t b = 0; b < batch_; ++b, sums += width) {
      kernels.gru_update(cell_, sums + 2 * n, sums + n, h + b * state_stride_);
    }
  }

  CellKind kind_;
  Cell cell_;
  std::int64_t steps_;
  std::int64_t batch_;
  std::int64_t gates_;
  std::int64_t state_stride_;
  bool backward_;
  bool second_direction_;
  Weights weights_;
  Slot peephole_;
  Slot hidden_bias_;  ///< Set only where the bias cannot join the inputs' share.
  Slot sums_;
  Slot spare_;
  Gemm step_product_;
  GemmSplit split_;
  WorkerSlot scratch_;
};

}  // namespace

void plan_recurrent(OpContext& context) {
  const mil::Op& op = context.op();
  const std::int64_t size = op.shape("weight_hh")[1];
  const std::int64_t count = element_count(context.output_shape(1));
  const bool every_step = op.flag("output_sequence");
  const Slot initial_h = context.input("initial_h");
  const Slot initial_c = context.input("initial_c");
  const Slot sequence = context.output(0);
  const Slot h = context.output(1);
  const Slot c = initial_c ? context.output(2) : Slot{};
  context.emit([=](const Frame& frame) {
    std::copy_n(frame.at(initial_h), count, frame.at(h));
    if (c) std::copy_n(frame.at(initial_c), count, frame.at(c));
  });

  for (std::int64_t first = 0; first < context.output_shape(1)[1]; first += size) {
    const Recurrence recurrence(context, first == 0 ? "" : "_back",
                                op.shape("weight_hh")[0] / size);
    context.emit([=](const Frame& frame) {
      recurrence.run(frame, frame.at(h) + first, c ? frame.at(c) + first : nullptr,
                     every_step ? frame.at(sequence) + first : nullptr);
    });
  }
  if (every_step) return;
  context.emit([=](const Frame& frame) { std::copy_n(frame.at(h), count, frame.at(sequence)); });
}

}  // namespace aneext::backends::cpu
