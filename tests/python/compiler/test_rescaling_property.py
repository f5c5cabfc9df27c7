"""Rescaling keeps the meaning of random graphs whose values lie far outside fp16."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

import aneext

SHAPE = (4, 16)


def norm(x):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-20)


def size(x):
    return float(abs(x).mean())


# Each takes two values, their arrays, a gain and a matrix, and gives a value and its array. None
# amplifies errors much, so that fp16's 11 bits are enough once the ranges are right.
STEPS = {
    "gain": lambda g, a, b, x, y, c, w: (a * c, x * c),
    "linear": lambda g, a, b, x, y, c, w: (
        g.linear(a, np.float32(w * c), np.float32(w[0] * c * size(x))),
        x @ (w * c).T + w[0] * c * size(x),
    ),
    "gram": lambda g, a, b, x, y, c, w: (
        g.tile(g.matmul(abs(a), abs(b), transpose_y=True), [1, 4]),
        np.tile(abs(x) @ abs(y).T, (1, 4)),
    ),
    "sum": lambda g, a, b, x, y, c, w: (abs(a) + abs(b), abs(x) + abs(y)),
    "product": lambda g, a, b, x, y, c, w: (a * b, x * y),
    "quotient": lambda g, a, b, x, y, c, w: (a / (abs(b) + size(y)), x / (abs(y) + size(y))),
    "root": lambda g, a, b, x, y, c, w: (g.sqrt(abs(a) + size(x)), np.sqrt(abs(x) + size(x))),
    "rsqrt": lambda g, a, b, x, y, c, w: (g.rsqrt(abs(a), size(x)), (abs(x) + size(x)) ** -0.5),
    "inverse": lambda g, a, b, x, y, c, w: (g.inverse(abs(a), size(x)), 1 / (abs(x) + size(x))),
    "log": lambda g, a, b, x, y, c, w: (
        abs(g.log(abs(a), size(x))) + 1,
        abs(np.log(abs(x) + size(x))) + 1,
    ),
    "maximum": lambda g, a, b, x, y, c, w: (g.maximum(abs(a), b), np.maximum(abs(x), y)),
    "clip": lambda g, a, b, x, y, c, w: (g.clip(a, -size(x), size(x)), x.clip(-size(x), size(x))),
    "leaky": lambda g, a, b, x, y, c, w: (g.leaky_relu(a, 0.25), np.maximum(x, x / 4)),
    "select": lambda g, a, b, x, y, c, w: (
        g.select(a > size(x), a * 2 - size(x), a),
        np.where(x > size(x), x * 2 - size(x), x),
    ),
    "total": lambda g, a, b, x, y, c, w: (
        a * g.reduce_sum(abs(b), [1], True),
        x * abs(y).sum(1, keepdims=True),
    ),
    "join": lambda g, a, b, x, y, c, w: (
        g.concat([a[:2], b[2:] * (size(x) / size(y))], 0),
        np.concatenate([x[:2], y[2:] * (size(x) / size(y))]),
    ),
    "norm": lambda g, a, b, x, y, c, w: (
        g.layer_norm(a * np.float32(w[1]), [1], np.float32(w[0] * c), epsilon=1e-20),
        norm(x * w[1]) * w[0] * c,
    ),
    "tanh": lambda g, a, b, x, y, c, w: (g.tanh(a * (1 / size(x))), np.tanh(x / size(x))),
}
gains = st.integers(-8, 8).map(lambda power: 10.0**power)
steps = st.tuples(st.sampled_from(sorted(STEPS)), st.integers(0, 5), gains)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(gains, st.lists(steps, min_size=2, max_size=6), st.sampled_from(["M1", "M4"]))
@example(1e-4, [("gain", 0, 1e-8), ("norm", 0, 1e5)], "M1")  # The gain is larger than the result.
def test_the_engine_alone_gives_the_answer_of_numpy(gain, recipe, chip):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(SHAPE).astype(np.float32)
    g = aneext.Graph()
    values = [(g.input("x", SHAPE) * gain, x.astype(np.float64) * gain)]
    for name, other, factor in recipe:
        (a, left), (b, right) = values[-1], values[other % len(values)]
        value, array = STEPS[name](g, a, b, left, right, factor, rng.standard_normal((16, 16)))
        if 1e-15 < size(array) < 1e15:  # Its square is within fp32.
            values.append((value, array))
    value, array = values[-1]
    g.output("y", value * (1 / size(array)))
    expected = array / size(array)

    program = aneext.compile(g, emulate=chip, guard=False, samples=[x], threads=1)
    assert [part.reason for part in program.placement if "emulates" not in part.reason] == []
    assert np.linalg.norm(program(x) - expected) < 0.01 * np.linalg.norm(expected)
