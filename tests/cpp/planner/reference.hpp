#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

// Ops by their definitions, in double precision, with no code of the library.
namespace reference {

using Index = std::int64_t;
using Indices = std::vector<Index>;

inline Index count(const Indices& shape) {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies());
}

struct Array {
  Indices shape;
  std::vector<double> values;

  /// An axis of size 1 is broadcast.
  double operator[](const Indices& at) const {
    Index offset = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      offset = offset * shape[axis] + (shape[axis] == 1 ? 0 : at[axis]);
    }
    return values[offset];
  }
};

inline Array tabulate(const Indices& shape, const std::function<double(Indices)>& element) {
  Array array{shape, {}};
  Indices at(shape.size());
  for (Index left = count(shape); left > 0; --left) {
    array.values.push_back(element(at));
    for (std::size_t axis = shape.size(); axis > 0 && ++at[axis - 1] == shape[axis - 1];) {
      at[--axis] = 0;
    }
  }
  return array;
}

inline Array map(Array x, const std::function<double(double)>& function) {
  for (double& value : x.values) value = function(value);
  return x;
}

inline Array zip(const Array& x, const Array& y,
                 const std::function<double(double, double)>& function) {
  Indices shape = x.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = std::max(shape[axis], y.shape[axis]);
  }
  return tabulate(shape, [&](const Indices& at) { return function(x[at], y[at]); });
}

inline Array sum(const Array& x, Index axis) {
  Indices shape = x.shape;
  shape[axis] = 1;
  return tabulate(shape, [&](Indices at) {
    double total = 0;
    for (; at[axis] < x.shape[axis]; ++at[axis]) total += x[at];
    return total;
  });
}

inline Array mean(const Array& x, Index axis) {
  return map(sum(x, axis), [&](double total) { return total / x.shape[axis]; });
}

inline Array softmax(const Array& x, Index axis) {
  const Array powers = map(x, [](double value) { return std::exp(value); });
  return zip(powers, sum(powers, axis), std::divides());
}

inline Array layer_norm(const Array& x, Index axis, double epsilon) {
  const Array centred = zip(x, mean(x, axis), std::minus());
  return zip(centred, mean(zip(centred, centred, std::multiplies()), axis),
             [&](double value, double variance) { return value / std::sqrt(variance + epsilon); });
}

/// Of [batch, m, k] and [batch or 1, k, n].
inline Array matmul(const Array& x, const Array& y) {
  return tabulate({x.shape[0], x.shape[1], y.shape[2]}, [&](const Indices& at) {
    double total = 0;
    for (Index k = 0; k < x.shape[2]; ++k) total += x[{at[0], at[1], k}] * y[{at[0], k, at[2]}];
    return total;
  });
}

/// Of [batch, in, width] and [out, in, taps], padded so that the width stays. `taps` is odd.
inline Array conv(const Array& x, const Array& weight) {
  const Index taps = weight.shape[2];
  return tabulate({x.shape[0], weight.shape[0], x.shape[2]}, [&](const Indices& at) {
    double total = 0;
    for (Index tap = 0; tap < taps; ++tap) {
      const Index from = at[2] + tap - taps / 2;
      if (from < 0 || from >= x.shape[2]) continue;
      for (Index in = 0; in < x.shape[1]; ++in) {
        total += x[{at[0], in, from}] * weight[{at[1], in, tap}];
      }
    }
    return total;
  });
}

}  // namespace reference
