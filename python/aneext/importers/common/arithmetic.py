"""Functions that MIL lacks."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ...graph._folding import FoldingBuilder
from ...graph._value import Value, array_of


def bitwise(kind: str) -> Callable[..., Value]:
    """MIL has no bitwise ops, so each bit becomes a bool. The last is the sign."""

    def bits(g: FoldingBuilder, x: Value) -> Value:
        return g.concat([x[..., None] // 2 ** np.arange(31) % 2 == 1, x[..., None] < 0], -1)

    def lower(g: FoldingBuilder, x: Value, y: Value) -> Value:
        if x.dtype == "bool":
            return g.op(kind, x, y)
        worth = g.constant(np.append(2 ** np.arange(31), -(2**31)), "int32")
        return g.reduce_sum(g.select(g.op(kind, bits(g, x), bits(g, y)), worth, 0), [-1])

    return lower


def log(g: FoldingBuilder, x: Value) -> Value:
    return g.log(x, epsilon=0.0)


def log1p(g: FoldingBuilder, x: Value) -> Value:
    # Dividing by what was really added cancels the rounding of the sum.
    total = x + 1
    ratio = g.select(total - 1 == x, 1, x / (total - 1))
    return g.select(total == 1, x, log(g, total) * ratio)


def expm1(g: FoldingBuilder, x: Value) -> Value:
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x / 120))))
    return g.select(abs(x) < 0.125, series, g.exp(x) - 1)


def asinh(g: FoldingBuilder, x: Value) -> Value:
    size = abs(x)
    near = log1p(g, size + size * size / (1 + g.sqrt(size * size + 1)))
    return g.sign(x) * g.select(size > 200, log(g, size) + math.log(2), near)


def acosh(g: FoldingBuilder, x: Value) -> Value:
    return log(g, x + g.sqrt(x - 1) * g.sqrt(x + 1))


def float_power(g: FoldingBuilder, x: Value, exponent: Value) -> Value:
    """MIL gives both operands one type, but a power magnifies the rounding of its exponent."""
    known = array_of(exponent)
    with np.errstate(over="ignore"):
        is_exact = known is not None and bool((known.astype(x.dtype) == known).all())
    dtype = x.dtype if is_exact or exponent.dtype == x.dtype else "float32"
    return g.to(g.to(x, dtype) ** g.to(exponent, dtype), x.dtype)


def float_range(g: FoldingBuilder, start: Value, end: Value, step: Value) -> Value:
    """Of float32 scalars, but as long as in float64, in which ONNX and PyTorch count."""
    first, last, stride = start * g.sign(step), end * g.sign(step), abs(step)
    # Knuth's two-sum: last - first = span + lost, exactly. `//` and `%` are exact too.
    span = last - first
    taken = last - span
    lost = (last - (span + taken)) + (taken - first)
    rest = span % stride
    partial = (rest + lost > 0).astype("float32") + (rest - stride + lost > 0).astype("float32")
    count = g.select(span <= 0, 0, span // stride + partial)
    # This refuses a step of 0, and a count that is not finite.
    return g.range_1d(start=0.0, end=count, step=g.sign(stride)) * step + start


def truncated_quotient(x: Value, y: Value) -> Value:
    """Of integers."""
    floor = x // y
    return floor + ((floor < 0) & (x % y != 0)).astype("int32")


def truncated_remainder(g: FoldingBuilder, x: Value, y: Value) -> Value:
    size = abs(x) % abs(y)
    return g.select(x < 0, -size, size)
