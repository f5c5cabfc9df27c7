"""Arithmetic, logic and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....graph._value import Value, array_of
from ...common import arithmetic
from ...common.checks import choose
from .._context import Context
from .._registry import lowers

_OF_FLOATS: dict[str, Callable[[Context, Value], Value]] = {
    "log": arithmetic.log,
    "log1p": arithmetic.log1p,
    "expm1": arithmetic.expm1,
    "asinh": arithmetic.asinh,
    "acosh": arithmetic.acosh,
    "log2": lambda g, x: arithmetic.log(g, x) / math.log(2),
    "log10": lambda g, x: arithmetic.log(g, x) / math.log(10),
    "rsqrt": lambda g, x: g.rsqrt(x, 0.0),
    "reciprocal": lambda g, x: 1.0 / x,
    "hardsigmoid": lambda g, x: g.sigmoid_hard(x, 1 / 6, 0.5),
    "hardswish": lambda g, x: x * g.sigmoid_hard(x, 1 / 6, 0.5),
    "mish": lambda g, x: x * g.tanh(g.softplus(x)),
    "isnan": lambda g, x: g.not_equal(x, x),
    "isinf": lambda g, x: abs(x) == np.inf,
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _of_float(function: Callable[[Context, Value], Value]) -> Callable[..., Value]:
    return lambda g, x: function(g, g.floating(x))


def _direct(kind: str) -> Callable[[Context, Value], Value]:
    return lambda g, x: g.op(kind, x)


def _of_numbers(kind: str) -> Callable[..., Value]:
    return lambda g, *operands: g.op(kind, *map(g.number_like, operands))


def _rounding(kind: str) -> Callable[..., Value]:
    return lambda g, x: g.op(kind, x) if x.dtype.kind == "f" else x


def _comparison(kind: str) -> Callable[..., Value]:
    def lower(g: Context, x: Value, y: Any) -> Value:
        is_float = any(g.as_value(item).dtype.kind == "f" for item in (x, y))
        return g.op(kind, *(g.typed(item, "float32" if is_float else "int32") for item in (x, y)))

    return lower


def _logical(kind: str) -> Callable[..., Value]:
    return lambda g, *operands: g.op(kind, *(g.typed(x, "bool") for x in operands))


def _bitwise(kind: str) -> Callable[..., Value]:
    def lower(g: Context, x: Any, y: Any) -> Value:
        dtype = "bool" if g.dtype == "bool" else "int32"
        return arithmetic.bitwise(kind)(g, g.typed(x, dtype), g.typed(y, dtype))

    return lower


_NAMED_ALIKE = """acos asin atan atanh cos cosh erf exp exp2 sigmoid silu sin sinh sqrt tan
    tanh"""
for _name in _NAMED_ALIKE.split():
    lowers(_name)(_of_float(_direct(_name)))
for _name, _function in _OF_FLOATS.items():
    lowers(_name)(_of_float(_function))
for _name in ("ceil", "floor", "round"):
    lowers(_name)(_rounding(_name))
for _name, _kind in _COMPARISONS.items():
    lowers(f"{_name}.Tensor {_name}.Scalar")(_comparison(_kind))
for _name in ("and", "or", "xor"):
    lowers(f"logical_{_name}")(_logical(f"logical_{_name}"))
    lowers(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar __{_name}__.Tensor __{_name}__.Scalar")(
        _bitwise(f"logical_{_name}")
    )
lowers("logical_not")(_logical("logical_not"))
lowers("abs")(_of_numbers("abs"))
lowers("mul.Tensor mul.Scalar multiply.Tensor")(_of_numbers("mul"))
lowers("maximum max.other clamp_min.Tensor clamp_min")(_of_numbers("maximum"))
lowers("minimum min.other clamp_max.Tensor clamp_max")(_of_numbers("minimum"))
lowers("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")(_of_numbers("mod"))


@lowers("bitwise_not")
def bitwise_not(g: Context, x: Value) -> Value:
    return ~x if x.dtype == "bool" else -1 - g.number_like(x)


@lowers("neg")
def neg(g: Context, x: Value) -> Value:
    return -g.number_like(x)


@lowers("square")
def square(g: Context, x: Value) -> Value:
    return g.number_like(x) ** 2


@lowers("sign")
def sign(g: Context, x: Value) -> Value:
    """Of NaN it is 0."""
    x = g.number_like(x)
    return g.number_like(x > 0) - g.number_like(x < 0)


@lowers("trunc")
def trunc(g: Context, x: Value) -> Value:
    return g.select(x < 0, g.ceil(x), g.floor(x)) if x.dtype.kind == "f" else x


def _times(g: Context, x: Any, factor: Any) -> Value:
    is_one = not isinstance(factor, Value) and factor == 1
    return g.number_like(x) if is_one else g.number_like(x) * g.number_like(factor)


@lowers("add.Tensor add.Scalar")
def add(g: Context, x: Any, y: Any, alpha: Any = 1) -> Value:
    return g.number_like(x) + _times(g, y, alpha)


@lowers("sub.Tensor sub.Scalar")
def sub(g: Context, x: Any, y: Any, alpha: Any = 1) -> Value:
    return g.number_like(x) - _times(g, y, alpha)


@lowers("rsub.Tensor rsub.Scalar")
def rsub(g: Context, x: Any, y: Any, alpha: Any = 1) -> Value:
    return sub(g, y, x, alpha)


@lowers("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor")
def div(g: Context, x: Any, y: Any, rounding_mode: str | None = None) -> Value:
    x, y = g.number_like(x), g.number_like(y)
    if rounding_mode is None:
        return g.real_div(x, y)
    if x.dtype.kind != "f":
        return x // y if rounding_mode == "floor" else arithmetic.truncated_quotient(x, y)
    if rounding_mode == "trunc":
        return trunc(g, x / y)
    # The rounded quotient can reach a whole number that the true one is short of.
    return g.select(y == 0, x / y, g.round((x - x % y) / y))


@lowers("floor_divide floor_divide.Scalar")
def floor_divide(g: Context, x: Any, y: Any) -> Value:
    return div(g, x, y, "floor")


@lowers("fmod.Tensor fmod.Scalar")
def fmod(g: Context, x: Any, y: Any) -> Value:
    return arithmetic.truncated_remainder(g, g.number_like(x), g.number_like(y))


@lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(g: Context, x: Any, y: Any) -> Value:
    if isinstance(y, float) and abs(y) == 0.5:
        return g.sqrt(g.floating(x)) if y > 0 else g.rsqrt(g.floating(x), 0.0)
    return g.number_like(x) ** g.number_like(y)


@lowers("atan2")
def atan2(g: Context, y: Any, x: Any) -> Value:
    y, x = g.floating(y), g.floating(x)
    # A zero's sign shows in its reciprocal.
    is_left, is_low = ((v < 0) | (1 / v < 0) for v in (x, y))
    is_even = abs(x) == abs(y)
    angle = g.select(is_even, g.select(x == 0, 0.0, math.pi / 4), g.atan(abs(y / x)))
    angle = g.select(is_left, math.pi - angle, angle)
    return g.select(is_low, -angle, angle)


@lowers("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(g: Context, test: Value, x: Any, y: Any) -> Value:
    return g.select(g.to(test, "bool"), g.typed(x, g.dtype), g.typed(y, g.dtype))


@lowers("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(g: Context, x: Value, mask: Value, filler: Any) -> Value:
    return where(g, mask, filler, x)


@lowers("clamp clamp.Tensor clip")
def clamp(g: Context, x: Value, min: Any = None, max: Any = None) -> Value:
    x = g.number_like(x)
    if g.dtype == "float32" and all(isinstance(b, int | float) for b in (min, max)) and min <= max:
        return g.relu6(x) if (min, max) == (0, 6) else g.clip(x, g.floating(min), g.floating(max))
    x = x if min is None else g.maximum(x, g.number_like(min))
    return x if max is None else g.minimum(x, g.number_like(max))


@lowers("hardtanh")
def hardtanh(g: Context, x: Value, min_val: Any = -1, max_val: Any = 1) -> Value:
    bounds = [bound if g.dtype == "float32" else int(bound) for bound in (min_val, max_val)]
    return clamp(g, x, *bounds)


@lowers("relu6")
def relu6(g: Context, x: Value) -> Value:
    return clamp(g, x, 0, 6)


@lowers("relu")
def relu(g: Context, x: Value) -> Value:
    return g.relu(x) if x.dtype.kind == "f" else clamp(g, x, 0)


@lowers("leaky_relu")
def leaky_relu(g: Context, x: Value, negative_slope: float = 0.01) -> Value:
    return g.leaky_relu(x, float(negative_slope))


@lowers("prelu")
def prelu(g: Context, x: Value, slope: Value) -> Value:
    if (single := g.number(slope)) is not None:
        return g.leaky_relu(x, single)
    if x.ndim > 2 and array_of(slope) is not None:
        return g.prelu(x, slope)
    slope = g.along(slope, 1, x.ndim) if x.ndim > 1 and slope.ndim else g.scalar(slope)
    return g.select(x > 0, x, x * slope)


@lowers("elu")
def elu(g: Context, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if input_scale == 1:
        return _times(g, g.elu(x, float(alpha)), scale)
    return _times(g, g.select(x > 0, x, arithmetic.expm1(g, x * input_scale) * alpha), scale)


@lowers("gelu")
def gelu(g: Context, x: Value, approximate: str = "none") -> Value:
    modes = {"none": "EXACT", "tanh": "TANH_APPROXIMATION"}
    return g.gelu(x, choose("approximate", approximate, modes))


@lowers("softplus")
def softplus(g: Context, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = _times(g, x, beta)
    soft = _times(g, g.softplus(scaled), 1 / beta)
    # From 17 up, float32 cannot tell the two apart.
    return soft if threshold >= 17 else g.select(scaled > threshold, x, soft)


@lowers("glu")
def glu(g: Context, x: Value, dim: int = -1) -> Value:
    first, second = g.several("split", x, 2, axis=dim)
    return first * g.sigmoid(second)
