"""Functions of one value, arithmetic on two, and chains of them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .draws import Draws
from .patterns import every_half, operands
from .probe import Probe, op


def activation_tables() -> Iterator[Probe]:
    x = [every_half()]
    for kind in ("relu", "sigmoid", "tanh", "silu", "erf", "softplus", "softsign"):
        yield Probe(kind, op(kind), x)
    for mode in ("EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"):
        yield Probe(f"gelu, {mode}", op("gelu", mode=mode), x)
    yield Probe("elu", op("elu", alpha=np.float16(1)), x)
    yield Probe("leaky_relu", op("leaky_relu", alpha=np.float16(0.01)), x)
    yield Probe("x * sigmoid(x)", lambda g, x: x * g.sigmoid(x), x)


def function_tables() -> Iterator[Probe]:
    x = [every_half()]
    for kind in ("exp", "exp2", "sqrt", "square", "atan", "round"):
        yield Probe(kind, op(kind), x)
    for kind in ("log", "rsqrt", "inverse"):
        yield Probe(kind, op(kind, epsilon=np.float16(0)), x)
    yield Probe("rsqrt with an epsilon", op("rsqrt", epsilon=np.float16(2**-10)), x)
    for kind in ("sin", "cos"):
        yield Probe(kind, op(kind), x)


def arithmetic() -> Iterator[Probe]:
    draws = Draws("arithmetic")
    x, y = operands(draws), operands(draws)
    for kind in ("add", "sub", "mul", "real_div"):
        yield Probe(kind, op(kind), [x, y])
    yield Probe("pow", op("pow"), [np.abs(x), draws.halves(-2, 1, *x.shape)])
    # Equal to the table of `inverse` if a division is a product with it.
    yield Probe("1 / x", op("real_div"), [np.ones_like(every_half()), every_half()])
    constant = {"y": np.array(1.7, np.float16)}
    for kind in ("add", "mul", "real_div"):
        yield Probe(f"{kind} with a scalar", op(kind), [x], constant)
    yield Probe(
        "mul by channel",
        op("mul"),
        [x.reshape(1, 64, 1, 64)],
        {"y": y[..., :1].reshape(1, 64, 1, 1)},
    )


def chains() -> Iterator[Probe]:
    """Each result shows whether the value between two ops is rounded to fp16."""
    draws = Draws("chains")
    shape = (1, 1, 32, 64)
    x, y, wide = draws.halves(-2, 2, *shape), draws.halves(-2, 2, *shape), operands(draws)
    # The product is exact in fp32, so only its rounding error can be left.
    product = (x.astype(np.float32) * y).astype(np.float16)
    a, b = np.float16(1.7), np.float16(-2.3)
    yield Probe("x * y - z", lambda g, x, y, z: x * y - z, [x, y, product])
    yield Probe(
        "x + y - z", lambda g, x, y, z: x + y - z, [x, y * np.float16(64), y * np.float16(64)]
    )
    yield Probe("x * a + b", lambda g, x: x * a + b, [wide])
    yield Probe("(x + b) * a", lambda g, x: (x + b) * a, [wide])
    yield Probe("x * a * b", lambda g, x: x * a * b, [wide])
    yield Probe("x * x * 2^-10", lambda g, x: x * x * np.float16(2**-10), [wide])
    yield Probe("(x + y) * a", lambda g, x, y: (x + y) * a, [x, y])
    yield Probe("tanh(x * a)", lambda g, x: g.tanh(x * a), [x])
    yield Probe("tanh(x) * a + b", lambda g, x: g.tanh(x) * a + b, [x])
