"""Random graphs against NumPy: lazy views, reused memory and fusion must never show."""

import numpy as np
import pytest

from cpu_programs import assert_close, build


class RandomGraph:
    """Values of a graph, each with the array that it should hold. A method adds one op."""

    def __init__(self, g, rng, values):
        self.g, self.rng, self.values = g, rng, values

    def choose(self, items):
        return items[self.rng.integers(len(items))]

    def constant(self, *shape):
        return self.rng.uniform(-1, 1, shape).astype(np.float32)

    def partner(self, shape):
        fitting = []
        for value, array in self.values:
            tail = shape[len(shape) - array.ndim :]
            if array.ndim <= len(shape) and all(
                a in (1, b) for a, b in zip(array.shape, tail, strict=False)
            ):
                fitting.append((value, array))
        return self.choose(fitting)

    def grow(self):
        x, a = self.choose(self.values[-3:] if self.rng.random() < 0.8 else self.values)
        name = self.choose(
            [name for name in dir(self) if name.startswith("op_")] + ["op_binary"] * 3
        )
        value, array = getattr(self, name)(x, a, int(self.rng.integers(a.ndim)))
        if array.size <= 3000 and array.ndim <= 5 and abs(array).max() < 30:
            self.values.append((value, array))

    def op_transpose(self, x, a, _):
        order = self.rng.permutation(a.ndim).tolist()
        return x.transpose(order), a.transpose(order)

    def op_reshape(self, x, a, axis):
        rest = a.size // int(np.prod(a.shape[:axis]))
        factor = self.choose([d for d in range(1, 13) if rest % d == 0])
        shape = (*a.shape[:axis], factor, rest // factor)
        return x.reshape(shape), a.reshape(shape)

    def op_slice(self, x, a, axis):
        start, step = int(self.rng.integers(a.shape[axis])), self.choose([1, 1, 2, -1])
        key = (slice(None),) * axis + (slice(start, None, step),)
        return x[key], a[key]

    def op_reverse(self, x, a, axis):
        return self.g.reverse(x, [axis]), np.flip(a, axis)

    def op_tile(self, x, a, axis):
        reps = [3 if i == axis else 1 for i in range(a.ndim)]
        return self.g.tile(x, reps), np.tile(a, reps)

    def op_concat(self, x, a, axis):
        y, b = self.choose([pair for pair in self.values if pair[1].shape == a.shape])
        return self.g.concat([x, y], axis), np.concatenate([a, b], axis)

    def op_pad(self, x, a, axis):
        amounts = [(1, 2) if i == axis else (0, 0) for i in range(a.ndim)]
        return self.g.pad(x, np.ravel(amounts), "replicate"), np.pad(a, amounts, "edge")

    def op_update(self, x, a, axis):
        half = (a.shape[axis] + 1) // 2
        y, b = self.choose([pair for pair in self.values if pair[1].shape == a.shape])
        source = (slice(None),) * axis + (slice(-half, None),)
        result = a.copy()
        result[(slice(None),) * axis + (slice(half),)] = b[source]
        return self.g.slice_update(x, y[source], [0] * a.ndim, b[source].shape), result

    def op_unary(self, x, a, _):
        return (
            (self.g.tanh(x), np.tanh(a))
            if self.rng.random() < 0.5
            else (self.g.relu(x), a * (a > 0))
        )

    def op_binary(self, x, a, _):
        y, b = self.partner(a.shape)
        operation = self.choose([lambda p, q: p + q, lambda p, q: q - p, lambda p, q: p * q])
        return operation(x, y), operation(a, b)

    def op_add_constant(self, x, a, axis):
        constant = self.constant(*a.shape[axis:])
        return x + constant, a + constant

    def op_mean(self, x, a, axis):
        keep = a.ndim == 1 or self.rng.random() < 0.5
        return self.g.reduce_mean(x, [axis], keep), a.mean(axis, keepdims=keep)

    def op_softmax(self, x, a, axis):
        return self.g.softmax(x, axis), np.exp(a) / np.exp(a).sum(axis, keepdims=True)

    def op_layer_norm(self, x, a, axis):
        expected = (a - a.mean(axis, keepdims=True)) / np.sqrt(a.var(axis, keepdims=True) + 0.5)
        return self.g.layer_norm(x, [axis], epsilon=0.5), expected

    def op_linear(self, x, a, _):
        weight = self.constant(min(a.shape[-1], 20), a.shape[-1]) / a.shape[-1]
        return self.g.linear(x, weight), a @ weight.T

    def op_conv(self, x, a, _):
        if a.ndim != 3 or a.shape[1] > 30:
            return x, a
        weight = self.constant(a.shape[1], a.shape[1], 1) / a.shape[1]
        return self.g.conv(x, weight), weight[:, :, 0] @ a

    def op_cond(self, x, a, _):
        y, b = self.partner(a.shape)
        flag, first = self.values[0]
        pred = flag.reshape(-1)[0] > 0
        chosen = self.g.cond(pred, lambda: x * y, lambda: x)
        return chosen, a * b if first.flat[0] > 0 else a

    def op_loop(self, x, a, _):
        y, b = self.partner(a.shape)
        _, result = self.g.while_loop(
            lambda i, _: i < 2, lambda i, v: (i + 1, self.g.tanh(y) - v[::-1]), [0, x]
        )
        return result, np.tanh(b) - (np.tanh(b) - a[::-1])[::-1]


@pytest.mark.parametrize("batch", range(8))
def test_random_graphs(batch):
    for seed in range(25 * batch, 25 * batch + 25):
        check_random_graph(seed)


def check_random_graph(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 4, 4, 9], 3)
    arrays = [rng.uniform(-2, 2, shape).astype(np.float32) for _ in range(2)]
    expected = []

    def function(g, *inputs):
        graph = RandomGraph(
            g, rng, [(x, a.astype(float)) for x, a in zip(inputs, arrays, strict=True)]
        )
        for _ in range(30):
            graph.grow()
        outputs = [graph.values[-1], *(graph.choose(graph.values) for _ in range(3))]
        expected.extend(array for _, array in outputs)
        return tuple(value for value, _ in outputs)

    request = build(function, *arrays).request()
    for name, array in zip(request.inputs, arrays, strict=True):
        request.inputs[name][...] = array
    for _ in range(2):  # The second run starts on what the first left in memory.
        request.run()
        for tensor, wanted in zip(request.outputs.values(), expected, strict=True):
            try:
                assert_close(np.asarray(tensor), wanted, 2e-4)
            except AssertionError as error:
                raise AssertionError(f"the graph of seed {seed}") from error
