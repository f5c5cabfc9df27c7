"""Seeded random graphs, and a comparison of each on the engine with the same on the CPU.

Values stay near 1, and ops with jumps read only values that fp16 holds exactly, so any difference
beyond rounding is a fault. `python random_graphs.py FIRST COUNT` runs a range of seeds.
"""

import math
import sys
import warnings

import numpy as np

import aneext

LARGEST = 150_000


class RandomGraph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.g = aneext.Graph()
        self.dtype = self.pick(["float16", "float32"])
        self.feed = {}
        shape = [self.pick([1, 2, 3, 4, 6, 8, 15]) for _ in range(self.between(1, 4))]
        if self.chance(0.06):
            shape = [*shape[:1], 16500][:: self.pick([1, -1])]
        self.values = [self.fed(self.array(shape))]
        self.exact = {id(self.values[0])}
        for _ in range(self.between(2, 14)):
            x = self.values[-1] if self.chance(0.75) else self.pick(self.values)
            step = self.pick(STEPS)
            y = step(self, x)
            if y is None or not 0 < math.prod(y.shape) <= LARGEST or not 0 < len(y.shape) <= 6:
                continue
            self.values.append(y)
            if step in MOVES and id(x) in self.exact:
                self.exact.add(id(y))
        self.g.output("last", self.values[-1])
        for index in range(self.between(0, 2)):
            self.g.output(f"other{index}", self.pick(self.values))

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, choices):
        return choices[self.between(0, len(choices) - 1)]

    def axis(self, x):
        return self.between(0, len(x.shape) - 1)

    def array(self, shape, scale=1.0):
        return (self.rng.integers(-32, 33, shape) / 16 * scale).astype(self.dtype)

    def fed(self, array):
        name = f"x{len(self.feed)}"
        self.feed[name] = array
        return self.g.input(name, array.shape, array.dtype)

    def operand(self, shape, scale=1.0):
        """A constant, an input or a parameter."""
        array = self.array(shape, scale)
        if self.chance(0.6):
            return self.g.constant(array)
        if self.chance(0.5):
            return self.fed(array)
        return self.g.parameter(f"p{self.between(0, 10**9)}", array)

    def partner(self, x):
        """Something that broadcasts against `x`."""
        alike = [value for value in self.values if value.shape == x.shape]
        if self.chance(0.4):
            return self.pick(alike)
        shape = [size if self.chance(0.6) else 1 for size in x.shape]
        return self.operand(shape[self.between(0, len(shape) - 1) :])


def reshape(r, x):
    left, shape = math.prod(x.shape), []
    for _ in range(r.between(0, 4)):
        shape.append(r.pick([size for size in range(1, 25) if left % size == 0]))
        left //= shape[-1]
    shape.insert(r.between(0, len(shape)), left)
    return r.g.reshape(x, shape)


def transpose(r, x):
    return r.g.transpose(x, r.rng.permutation(len(x.shape)).tolist())


def take_slice(r, x):
    key = []
    for size in x.shape:
        step = r.pick([1, 1, 1, 2, 3, -1, -2])
        key.append(slice(r.between(0, size - 1), None, step) if r.chance(0.5) else slice(None))
    return x[tuple(key)]


def pad(r, x):
    mode = r.pick(["constant", "reflect", "replicate"])
    amounts = [r.between(0, min(2, size - 1)) for size in x.shape[-2:] for _ in range(2)]
    return r.g.pad(x, amounts, mode=mode)


def tile(r, x):
    return r.g.tile(x, [r.pick([1, 1, 2]) for _ in x.shape])


def reverse(r, x):
    return r.g.reverse(x, axes=[r.axis(x)])


def split(r, x):
    axis = r.axis(x)
    first = x.shape[axis] // 2
    sizes = [first, x.shape[axis] - first]
    return r.pick(r.g.split(x, split_sizes=sizes, axis=axis)) if first else None


def gather(r, x):
    """Indices that are fed send it to the CPU."""
    axis = r.axis(x)
    indices = r.rng.integers(0, x.shape[axis], r.pick([1, 3, 70])).astype("int32")
    return r.g.gather(x, r.fed(indices) if r.chance(0.5) else indices, axis=axis)


def top_values(r, x):
    axis = r.axis(x)
    return r.g.topk(x, k=r.between(1, min(4, x.shape[axis])), axis=axis)[0]


def join(r, x):
    values = [x, *(r.pick([x, r.operand(x.shape)]) for _ in range(r.pick([1, 1, 2, 12])))]
    if r.chance(0.3):
        return r.g.stack(values, axis=r.axis(x))
    return r.g.concat(values, axis=r.axis(x), interleave=r.chance(0.2))


def update(r, x):
    begin = [r.between(0, size - 1) for size in x.shape]
    end = [r.between(first + 1, size) for first, size in zip(begin, x.shape, strict=True)]
    return r.g.slice_update(x, r.operand(np.subtract(end, begin)), begin, end)


def activation(r, x):
    kinds = ["relu", "tanh", "sigmoid", "gelu", "silu", "softplus", "abs", "erf", "softsign"]
    return getattr(r.g, r.pick([*kinds, "sin", "cos"]))(x)


def arithmetic(r, x):
    kind = r.pick(["add", "sub", "mul", "maximum", "minimum"])
    operands = [x, r.partner(x)][:: r.pick([1, -1])]
    return getattr(r.g, kind)(*operands) * 0.5


def choose(r, x):
    if id(x) not in r.exact:
        return None
    kind = r.pick(["round", "floor", "ceil", "select"])
    if kind != "select":
        return getattr(r.g, kind)(x) * 0.5
    test = getattr(r.g, r.pick(["logical_and", "logical_or", "logical_xor"]))
    return r.g.select(test(r.g.greater(x, -0.5), r.g.less_equal(x, 1.0)), x, r.partner(x))


def reduce(r, x):
    kind = r.pick(["reduce_mean", "reduce_max", "reduce_min", "reduce_log_sum_exp", "reduce_sum"])
    axes = sorted({r.axis(x), r.axis(x)})
    y = getattr(r.g, kind)(x, axes=axes, keep_dims=r.chance(0.5))
    return y * (1 / math.prod(x.shape[axis] for axis in axes)) if kind == "reduce_sum" else y


def normalize(r, x):
    axis = r.axis(x)
    kind = r.pick(["softmax", "layer", "rms", "cumsum"])
    if kind == "softmax":
        return r.g.softmax(x, axis=axis)
    if kind == "cumsum":
        return r.g.cumsum(x, axis=axis, reverse=r.chance(0.5)) * (1 / x.shape[axis])
    if kind == "rms":
        return x * r.g.rsqrt(r.g.reduce_mean(x * x, axes=[axis], keep_dims=True) + 0.5)
    return r.g.layer_norm(x, axes=[axis], gamma=r.operand([x.shape[axis]], 0.5), epsilon=0.5)


def linear(r, x):
    depth, width = x.shape[-1], r.pick([1, 5, 16])
    weight = r.operand([width, depth], 0.5 / depth**0.75)
    return r.g.linear(x, weight, r.operand([width]) if r.chance(0.5) else None)


def matmul(r, x):
    if len(x.shape) < 2:
        return None
    flip_x, flip_y = r.chance(0.5), r.chance(0.5)
    depth = x.shape[-2 if flip_x else -1]
    if r.chance(0.3) and max(x.shape) < 200:
        return r.g.matmul(x, x, transpose_x=flip_x, transpose_y=not flip_x) * (0.25 / depth)
    batch = [size if r.chance(0.7) else 1 for size in x.shape[:-2]] if r.chance(0.6) else []
    y = r.operand([*batch, *[depth, r.between(1, 6)][:: -1 if flip_y else 1]], 0.5 / depth**0.75)
    if r.chance(0.5):
        return r.g.matmul(x, y, transpose_x=flip_x, transpose_y=flip_y)
    return r.g.matmul(y, x, transpose_x=not flip_y, transpose_y=not flip_x)


def convolve(r, x):
    if len(x.shape) not in (3, 4) or x.shape[1] > 200:
        return None
    spatial = x.shape[2:]
    groups = r.pick([size for size in (1, 1, 2, 3) if x.shape[1] % size == 0])
    kernel = [r.pick([1, 2, 3, 3, 16]) for _ in spatial]
    options = {
        "strides": [r.pick([1, 1, 2, 3]) for _ in spatial],
        "dilations": [r.pick([1, 1, 2]) for _ in spatial],
        "pad_type": "same",
        "groups": groups,
        "bias": r.operand([2 * groups]) if r.chance(0.5) else None,
    }
    scale = 0.5 / (x.shape[1] * math.prod(kernel)) ** 0.75
    if r.chance(0.3):
        return r.g.conv_transpose(x, r.operand([x.shape[1], 2, *kernel], scale), **options)
    return r.g.conv(x, r.operand([2 * groups, x.shape[1] // groups, *kernel], scale), **options)


def pool(r, x):
    if len(x.shape) not in (3, 4):
        return None
    sizes = [r.between(1, min(3, size)) for size in x.shape[2:]]
    strides = [r.between(1, 2) for _ in sizes]
    kind = getattr(r.g, r.pick(["max_pool", "avg_pool"]))
    return kind(x, sizes, strides, pad_type=r.pick(["valid", "same"]))


MOVES = [reshape, transpose, take_slice, pad, tile, reverse, split, gather, top_values]
STEPS = [
    *(*MOVES, reshape, transpose, transpose, join, update, choose, choose),
    *(activation, arithmetic, arithmetic, reduce, normalize, linear, matmul, convolve, pool),
]


def assert_close(got, expected, tolerance=0.01):
    """Within `tolerance` of the largest value, or of 1. NaN and inf never pass, on either side."""
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    assert np.isfinite(got).all()
    assert np.isfinite(expected).all()
    error = np.abs(got - expected).max(initial=0)
    assert error <= tolerance * max(1, np.abs(expected).max(initial=0)), f"off by {error}"


def compare(seed, **options):
    """Gives the placement. A refusal by the engine's compiler is an error, not a fallback."""
    graph = RandomGraph(seed)
    expected = aneext.compile(graph.g, device="cpu", threads=1).run(graph.feed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        options = {"threads": 1, "cache": False, "verify": False, "guard": False, **options}
        with aneext.compile(graph.g, **options) as program:
            outputs = program.run(graph.feed)
            placement = program.placement
    for name, array in expected.items():
        assert outputs[name].dtype == array.dtype
        assert_close(outputs[name], array)
    return placement


def compare_range(first, count, **options):
    """Gives the share of all ops that ran on the engine."""
    placed = {"ane": 0, "cpu": 0}
    for seed in range(first, first + count):
        try:
            for segment in compare(seed, **options):
                placed[segment.device] += len(segment.ops)
        except Exception as error:
            raise AssertionError(f"seed {seed}: {error!r}") from error
    return placed["ane"] / sum(placed.values())


if __name__ == "__main__":
    print(compare_range(int(sys.argv[1]), int(sys.argv[2]), device="ane", allow_cpu=True))
