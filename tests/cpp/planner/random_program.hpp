#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "reference.hpp"

/// A seeded MIL program on tensors of rank 3, with what a run of it must give.
///
/// Any earlier value can be an operand or an output, so views, their sources and the inner values
/// of fusible patterns stay alive at random. The inputs are "x0" and "x1", and the state "memory".
class RandomProgram {
 public:
  using Array = reference::Array;
  using Index = reference::Index;
  using Indices = reference::Indices;

  struct Value {
    std::string name;
    Array array;
  };
  struct Run {
    std::string text;
    std::vector<Value> inputs, outputs;
    Array state;
  };

  /// The seed alone decides the text. Each `round` has other inputs. A null `state` is zeros.
  static Run run(unsigned seed, unsigned round, const Array* state) {
    return RandomProgram(seed).build(round, state);
  }

 private:
  explicit RandomProgram(unsigned seed) : random_(seed) {}

  Run build(unsigned round, const Array* state) {
    const Indices shape{between(1, 2), between(1, 9), between(1, 19)};
    std::mt19937 numbers(random_() + round);
    Run run;
    run.inputs = values_ = {{"x0", noise(shape, numbers)}, {"x1", noise(shape, numbers)}};
    state_ = state != nullptr ? *state : Array{shape, std::vector<double>(reference::count(shape))};
    for (int step = 0; step < 14; ++step) add_step(operand());

    std::string names;
    for (std::size_t i = run.inputs.size(); i < values_.size(); ++i) {
      if (i + 1 < values_.size() && between(0, 3) != 0) continue;
      names += (names.empty() ? "" : ", ") + values_[i].name;
      run.outputs.push_back(values_[i]);
    }
    const std::string port = type(shape);
    run.text = "program(1.3) { func main<ios18>(" + port + " x0, " + port + " x1, state<" + port +
               "> memory) {\n" + body_ + "} -> (" + names + "); }";
    run.state = state_;
    return run;
  }

  void add_step(const Value& x) {
    const Index axis = between(0, 2);
    switch (between(0, 13)) {
      case 0:
        activate(x);
        break;
      case 1:
        activate(combine(x, like(x)));
        break;
      case 2:
        combine(x, mean(x, axis));
        break;
      case 3:
        transpose(x, {axis, (axis + 2) % 3, (axis + 1) % 3});
        break;
      case 4:
        reshape(x);
        break;
      case 5:
        slice(x, axis);
        break;
      case 6:
        concat(x, like(x), axis);
        break;
      case 7:
        update(x, like(x), axis);
        break;
      case 8:
        activate(add_bias(matmul(x, weight({1, x.array.shape[2], between(1, 19)}))));
        break;
      case 9:
        activate(add_bias(conv(x)));
        break;
      case 10:
        normalize(x, axis);
        break;
      case 11:
        attend(x);
        break;
      case 12:
        add(x, like(x));
        break;
      default:
        use_state();
        break;
    }
  }

  // Choices. The standard's distributions differ between libraries, and its engines do not.

  Index between(Index low, Index high) { return low + random_() % (high - low + 1); }

  Value operand() { return between(0, 1) ? values_.back() : like_shape({}); }
  Value like(const Value& x) { return like_shape(x.array.shape); }

  Value like_shape(const Indices& shape) {
    while (true) {
      const Value& value = values_[between(0, std::ssize(values_) - 1)];
      if (shape.empty() || value.array.shape == shape) return value;
    }
  }

  /// Sixty-fourths, which six decimals spell exactly.
  static Array noise(const Indices& shape, std::mt19937& random, int most = 64) {
    return reference::tabulate(
        shape, [&](const Indices&) { return (int(random() % (2 * most + 1)) - most) / 64.0; });
  }

  // Text.

  template <class T>
  static std::string list(const std::vector<T>& items) {
    std::string text;
    for (const T item : items) text += (text.empty() ? "[" : ", ") + std::to_string(item);
    return text + "]";
  }
  static std::string type(const Indices& shape) { return "tensor<fp32, " + list(shape) + ">"; }
  static std::string ints(const Indices& items) {
    return "tensor<int32, [" + std::to_string(items.size()) + "]>(" + list(items) + ")";
  }
  static std::string scalar(Index value) { return "int32(" + std::to_string(value) + ")"; }

  Value define(const std::string& call, Array array) {
    const std::string name = "v" + std::to_string(values_.size());
    body_ += type(array.shape) + " " + name + " = " + call + ";\n";
    return values_.emplace_back(Value{name, std::move(array)});
  }

  /// A literal, in place of a name. Small weights keep sums small.
  Value weight(const Indices& shape) {
    const Array array = noise(shape, random_, 16);
    return {type(shape) + "(" + list(array.values) + ")", array};
  }

  // Elementwise ops, which run in place and fuse.

  Value unary(const std::string& op, const Value& x, double (*function)(double)) {
    return define(op + "(x = " + x.name + ")", reference::map(x.array, function));
  }
  Value binary(const std::string& op, const Value& x, const Value& y,
               const std::function<double(double, double)>& function) {
    return define(op + "(x = " + x.name + ", y = " + y.name + ")",
                  reference::zip(x.array, y.array, function));
  }
  Value add(const Value& x, const Value& y) { return binary("add", x, y, std::plus()); }
  Value mul(const Value& x, const Value& y) { return binary("mul", x, y, std::multiplies()); }
  Value tanh(const Value& x) {
    return unary("tanh", x, [](double v) { return std::tanh(v); });
  }

  Value combine(const Value& x, const Value& y) {
    return between(0, 1) ? binary("sub", x, y, std::minus()) : mul(x, tanh(y));
  }

  Value add_bias(const Value& x) {
    Indices shape{1, 1, 1};
    const Index axis = between(1, 2);
    shape[axis] = x.array.shape[axis];
    return add(x, weight(shape));
  }

  Value activate(const Value& x) {
    switch (between(0, 2)) {
      case 0:
        return unary("relu", x, [](double v) { return std::max(v, 0.0); });
      case 1:
        return mul(x, unary("sigmoid", x, [](double v) { return 1 / (1 + std::exp(-v)); }));
      default:
        return tanh(x);
    }
  }

  // Views, and ops that write into a part of their result.

  Value transpose(const Value& x, const Indices& order) {
    const Indices& from = x.array.shape;
    const auto element = [&](const Indices& at) {
      Indices source(3);
      for (int axis = 0; axis < 3; ++axis) source[order[axis]] = at[axis];
      return x.array[source];
    };
    return define("transpose(x = " + x.name + ", perm = " + ints(order) + ")",
                  reference::tabulate({from[order[0]], from[order[1]], from[order[2]]}, element));
  }

  Value reshape(const Value& x) {
    const Indices& from = x.array.shape;
    const Indices shape =
        between(0, 1) ? Indices{1, from[0] * from[1], from[2]} : Indices{from[0], from[2], from[1]};
    return define("reshape(x = " + x.name + ", shape = " + ints(shape) + ")",
                  {shape, x.array.values});
  }

  Value slice(const Value& x, Index axis) {
    Indices begin(3), end = x.array.shape, stride{1, 1, 1}, shape = end;
    begin[axis] = between(0, end[axis] - 1);
    stride[axis] = between(1, 2);
    shape[axis] = (end[axis] - begin[axis] - 1) / stride[axis] + 1;
    return define("slice_by_index(x = " + x.name + ", begin = " + ints(begin) +
                      ", end = " + ints(end) + ", stride = " + ints(stride) + ")",
                  reference::tabulate(shape, [&](Indices at) {
                    at[axis] = begin[axis] + at[axis] * stride[axis];
                    return x.array[at];
                  }));
  }

  Value concat(const Value& x, const Value& y, Index axis) {
    Indices shape = x.array.shape;
    const Index half = std::exchange(shape[axis], 2 * shape[axis]);
    return define("concat(values = (" + x.name + ", " + y.name + "), axis = " + scalar(axis) + ")",
                  reference::tabulate(shape, [&](Indices at) {
                    if (at[axis] < half) return x.array[at];
                    at[axis] -= half;
                    return y.array[at];
                  }));
  }

  /// Overwrites the start of `x` with a slice of `y`, which can be `x` itself.
  Value update(const Value& x, const Value& y, Index axis) {
    const Value part = slice(y, axis);
    return define("slice_update(x = " + x.name + ", update = " + part.name +
                      ", begin = " + ints({0, 0, 0}) + ", end = " + ints(part.array.shape) + ")",
                  reference::tabulate(x.array.shape, [&](const Indices& at) {
                    return (at[axis] < part.array.shape[axis] ? part : x).array[at];
                  }));
  }

  /// What was read must survive the write.
  void use_state() {
    const Value old = define("read_state(input = memory)", state_);
    const Value other = like(old);
    const Value next = between(0, 1) ? update(old, other, between(0, 2)) : add(old, other);
    body_ += "write_state(data = " + next.name + ", input = memory);\n";
    state_ = next.array;
  }

  // Layers, and the patterns that become one.

  Value mean(const Value& x, Index axis) {
    return define(
        "reduce_mean(x = " + x.name + ", axes = " + ints({axis}) + ", keep_dims = bool(true))",
        reference::mean(x.array, axis));
  }

  Value matmul(const Value& x, const Value& y) {
    return define("matmul(x = " + x.name + ", y = " + y.name + ")",
                  reference::matmul(x.array, y.array));
  }

  Value conv(const Value& x) {
    const Value taps = weight({between(1, 9), x.array.shape[1], 2 * between(0, 1) + 1});
    return define(
        "conv(x = " + x.name + ", weight = " + taps.name + ", pad_type = string(\"same\"))",
        reference::conv(x.array, taps.array));
  }

  /// The large epsilon keeps a nearly constant row from magnifying rounding errors.
  Value normalize(const Value& x, Index axis) {
    if (between(0, 1)) {
      return define(
          "layer_norm(x = " + x.name + ", axes = " + ints({axis}) + ", epsilon = fp32(0.25))",
          reference::layer_norm(x.array, axis, 0.25));
    }
    const Value power = add(mean(mul(x, x), axis), {"fp32(0.25)", {{1, 1, 1}, {0.25}}});
    return mul(x, unary("rsqrt", power, [](double v) { return 1 / std::sqrt(v); }));
  }

  Value attend(const Value& x) {
    const Value products = matmul(x, transpose(like(x), {0, 2, 1}));
    const Value scores = mul(products, {"fp32(0.125)", {{1, 1, 1}, {0.125}}});
    const Value weights = define("softmax(x = " + scores.name + ", axis = int32(-1))",
                                 reference::softmax(scores.array, 2));
    return matmul(weights, like(x));
  }

  std::mt19937 random_;
  std::vector<Value> values_;
  Array state_;
  std::string body_;
};
