"""The range analysis is sound on random graphs, and tight enough where passes rely on it."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext
from aneext import _core
from aneext.graph._graph import to_builder
from engine_checks import model, normal
from random_graphs import STEPS, RandomGraph

UNARY = [
    "abs",
    "ceil",
    "cos",
    "erf",
    "exp",
    "floor",
    "gelu",
    "inverse",
    "log",
    "log_softmax",
    "relu",
    "relu6",
    "rms_norm",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "softmax",
    "softplus",
    "softsign",
    "sqrt",
    "square",
    "tanh",
]
BINARY = ["add", "sub", "mul", "real_div", "maximum", "minimum"]
SPECIAL = [0.0, 1.0, -1.0, 0.5, 1e-30, 3e38, -3e38, -1e9, np.inf, -np.inf]


def ranges(g, **inputs):
    return _core.ranges_of_outputs(to_builder(g).to_module(), inputs)


def range_of(array):
    numbers = array[~np.isnan(array)].astype(np.float64)
    low, high = (numbers.min(), numbers.max()) if numbers.size else (0, 0)
    return low, high, bool((numbers == np.floor(numbers)).all()), numbers.size < array.size


def unary(r, x):
    return getattr(r.g, r.pick(UNARY))(x)


def binary(r, x):
    other = r.partner(x) if r.chance(0.7) else np.float32(r.pick(SPECIAL))
    return getattr(r.g, r.pick(BINARY))(*[x, other][:: r.pick([1, -1])])


def with_coefficients(r, x):
    kind = r.pick(["leaky_relu", "threshold", "thresholded_relu", "clip", "sigmoid_hard"])
    numbers = sorted(r.pick([-3.0, -0.5, 0.0, 0.25, 2.0]) for _ in range(2))
    return getattr(r.g, kind)(x, *numbers[: 2 if kind in ("clip", "sigmoid_hard") else 1])


def through_integers(r, x):
    g = r.g
    whole = g.cast(g.clip(g.select(x == x, x, 0.0), -4e4, 4e4), "int32")
    return g.cast(r.pick([whole * whole, whole - 7, g.argsort(x), g.greater(x, 0.0)]), "fp32")


def attend(r, x):
    if len(x.shape) not in (3, 4) or x.shape[-2] > 200:
        return None
    mask = r.pick([None, np.tri(x.shape[-2], k=-1, dtype=bool)])
    return r.g.attention(x, x, r.operand(x.shape), mask, zero_masked_rows=r.chance(0.5))


def rotate(r, x):
    if x.shape[-1] < 2:
        return None
    return r.g.rotary_embedding(x, *(r.operand([x.shape[-1] // 2]) for _ in range(2)))


class WildGraph(RandomGraph):
    """Its values have any size, and every one of them is an output."""

    def __init__(self, seed):
        self.rng, self.g = np.random.default_rng(seed), aneext.Graph()
        self.dtype, self.feed, self.exact = "float32", {}, set()
        shape = [self.pick([1, 2, 3, 8]) for _ in range(self.between(1, 4))]
        self.values = [self.fed(self.array(shape))]
        more = [unary, binary] * 8 + [with_coefficients, through_integers, attend, rotate] * 2
        for _ in range(10):
            x = self.pick(self.values)
            self.exact.add(id(x))
            y = self.pick(STEPS + more)(self, x)
            if y is not None and 0 < math.prod(y.shape) <= 2000 and 0 < len(y.shape) <= 5:
                self.values.append(y)
        for index, value in enumerate(self.values):
            self.g.output(f"y{index}", value)

    def array(self, shape, scale=1.0):
        array = self.rng.normal(self.pick([0, 0, 5, -5]), self.pick([0, 1, 1]), shape)
        array = array * self.pick([1, 1, 1, 30, 1e-8, 1e8, 1e-25, 1e25])
        array = np.array(np.round(array) if self.chance(0.2) else array, np.float32)
        if self.chance(0.1):
            array.flat[0] = self.pick([*SPECIAL, np.nan])
        return array


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32))
def test_every_value_of_a_random_graph_is_inside_its_range(seed):
    graph = WildGraph(seed)
    seeds = {name: range_of(x) for name, x in graph.feed.items() if graph.chance(0.9)}
    outputs = aneext.compile(graph.g, device="cpu", threads=1).run(graph.feed)
    for (name, y), claim in zip(outputs.items(), ranges(graph.g, **seeds), strict=True):
        low, high, is_whole, may_be_nan = claim
        numbers = y[~np.isnan(y)].astype(np.float64)
        context = f"{name} is {range_of(y)}, not {claim}, in\n{graph.g}"
        assert ((low <= numbers) & (numbers <= high)).all(), context
        assert not is_whole or (numbers == np.floor(numbers)).all(), context
        assert may_be_nan or numbers.size == y.size, context


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda g, x: x, (-np.inf, np.inf, False, True)),
        (lambda g, x: (1.0 - g.cast(x > 0, "fp32")) * -1e9, (-1e9, 0, True, False)),
        (lambda g, x: g.cast(g.reduce_argmax(x), "fp32"), (0, 15, True, False)),
        (lambda g, x: g.layer_norm(x, [-1], np.full(16, 2, np.float32)), (-8, 8, False, True)),
        (lambda g, x: g.tanh(x) @ np.full((16, 2), 0.5, np.float32), (-8, 8, False, True)),
        (lambda g, x: g.relu(g.parameter("p", normal(2))), (0, np.inf, False, True)),
        (lambda g, x: g.read_state(g.state("s", (2,))), (-np.inf, np.inf, False, True)),
    ],
)
def test_what_is_proved_for_any_input(build, expected):
    assert ranges(model(build, x=normal(2, 16))) == [pytest.approx(expected, rel=1e-3)]


def test_a_given_range_bounds_what_follows():
    g = model(lambda g, x: [x * x - 1.0, g.sqrt(x)], x=normal(4))
    assert ranges(g, x=(-2, 3, True, False)) == [
        (-1, 8, True, False),
        pytest.approx((0, 3**0.5, False, True), rel=1e-3),
    ]


def test_a_deep_model_needs_no_deep_stack():
    def build(g, x):
        for _ in range(20000):
            x = g.abs(x)
        return x

    assert ranges(model(build, x=normal(1)), x=(-2, 1, False, False)) == [(0, 2, False, False)]
