"""Programs that several tests of the runtime use, and how their answers are compared."""

import numpy as np

import aneext
from mil_text import program


def random(shape, dtype=np.float16, seed=0):
    """Values that fp16 holds exactly, whatever the dtype."""
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float16).astype(dtype)


def assert_close(actual, expected, tolerance=4e-3):
    """Within a few fp16 roundings of the largest value. NaN and infinity never pass."""
    actual, expected = np.asarray(actual), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def doubling(shape=(1, 4, 2, 5), dtype="fp16"):
    """y = x + x, as text. None is a free dimension."""
    port = f"tensor<{dtype}, [{', '.join('?' if n is None else str(n) for n in shape)}]>"
    return program(f"{port} y = add(x = x, y = x);", params=f"{port} x")


def accumulator(shape=(1, 4, 2, 5), dtype="float16"):
    """h_out = h_in + x and y = 2 h_out: a recurrence through a pair of ports."""
    g = aneext.Graph()
    h = g.input("x", shape, dtype) + g.input("h_in", shape, dtype)
    g.output("y", h + h)
    g.output("h_out", h)
    return g


def stateful(shape=(1, 4)):
    """total += x and y = total + x, with `total` a MIL state."""
    port = f"tensor<fp16, {list(shape)}>"
    return program(
        f"{port} old = read_state(input = total);\n"
        f"{port} new = add(x = old, y = x);\n"
        f"{port} y = add(x = new, y = x);\n"
        "write_state(data = new, input = total);",
        params=f"state<{port}> total, {port} x",
    )


def scaled(weight, rows=3):
    """y = x w + b, where `w` and `b`, which starts at 0, are parameters."""
    g = aneext.Graph()
    x = g.input("x", (rows, weight.size), weight.dtype)
    g.output("y", x * g.parameter("w", weight) + g.parameter("b", np.zeros_like(weight)))
    return g


def lookup_then_layers():
    """A program whose lookup and argmax need the CPU, around work that pays on the engine.
    Returns it, and the function that gives its first output in NumPy."""
    table, first, second = (random((512, 512), seed=seed) / 16 for seed in range(3))
    g = aneext.Graph()
    rows = g.gather(table, g.input("ids", (1, 96), "int32"), axis=0)
    y = g.linear(g.relu(g.linear(rows, weight=first)), weight=second)
    g.output("y", y)
    g.output("best", g.reduce_argmax(y, axis=-1))
    t, a, b = (array.astype(np.float32) for array in (table, first, second))
    return g, lambda ids: np.maximum(t[ids] @ a.T, 0) @ b.T
