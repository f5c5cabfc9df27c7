"""Arithmetic, logic, activations and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from ...._errors import CompileError
from ....graph._value import Value, array_of
from ...common.arithmetic import (
    acosh,
    asinh,
    bitwise,
    expm1,
    float_power,
    log,
    log1p,
    truncated_quotient,
    truncated_remainder,
)
from ...common.checks import choose
from .._context import Context
from .._file import whole_byte_type
from .._registry import lowers
from .quantization import scaled_product

_UNARY = """Abs Acos Asin Atan Atanh Ceil Cos Cosh Erf Exp Floor Round Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Tan Tanh"""
_BINARY = {
    **{"Add": "add", "Sub": "sub", "Equal": "equal"},
    **{"Less": "less", "LessOrEqual": "less_equal"},
    **{"Greater": "greater", "GreaterOrEqual": "greater_equal"},
    **{"And": "logical_and", "Or": "logical_or", "Xor": "logical_xor"},
}


def _direct(kind: str) -> Callable[..., Value]:
    return lambda g, *inputs: g.op(kind, *inputs)


def _folded(kind: str) -> Callable[..., Value]:
    return lambda g, *inputs: functools.reduce(getattr(g, kind), inputs)


for _name, _kind in {**{name: name.lower() for name in _UNARY.split()}, **_BINARY}.items():
    lowers(_name, widen=True)(_direct(_kind))
for _name, _kind in {"Max": "maximum", "Min": "minimum", "Sum": "add"}.items():
    lowers(_name, widen=True)(_folded(_kind))
lowers("Log")(log)
lowers("Expm1")(expm1)
lowers("Asinh")(asinh)
lowers("Acosh")(acosh)
lowers("Not")(_direct("logical_not"))
lowers("Where")(_direct("select"))


@lowers("Mul")  # Widened, a product of uint16 could pass int32 instead of wrapping.
def multiply(g: Context, x: Value, y: Value) -> Value:
    fused = (scaled_product(g, a, b) for a, b in ((x, y), (y, x)))
    product = next((value for value in fused if value is not None), None)
    return x * y if product is None else product


for _name in ("And", "Or", "Xor"):
    lowers(f"Bitwise{_name}", widen=True)(bitwise(_BINARY[_name]))


@lowers("Identity")
def identity(g: Context, x: Value) -> Value:
    return x


@lowers("Dropout")
def dropout(
    g: Context, x: Value, share: Any = None, training: Any = None, *, seed: int = 0, ratio: Any = 0
) -> list[Value]:
    if training is not None and g.number(training) != 0 and g.number(share) != 0:
        raise CompileError("training mode is not supported")
    return [x, g.filled(g.shape(x), True, "bool")] if g.output_count > 1 else [x]


@lowers("Cast")
def cast(g: Context, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    dtype = whole_byte_type(to, "in a cast")
    g.has_float64 |= to == TensorProto.DOUBLE
    return g.to(x, dtype)


@lowers("CastLike")
def cast_like(
    g: Context, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return g.to(x, like.dtype)


@lowers("Neg", widen=True)
def neg(g: Context, x: Value) -> Value:
    return -x


@lowers("Mean")
def mean(g: Context, *inputs: Value) -> Value:
    return functools.reduce(g.add, inputs) / len(inputs)


@lowers("Div", widen=True)
def div(g: Context, x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        return reciprocal(g, y) if g.number(x) == 1 and x.ndim <= y.ndim else x / y
    return truncated_quotient(x, y)


@lowers("Mod", widen=True)
def mod(g: Context, x: Value, y: Value, *, fmod: int = 0) -> Value:
    return truncated_remainder(g, x, y) if fmod else x % y


@lowers("Pow", widen=True)
def power(g: Context, x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        return float_power(g, x, y)
    if y.dtype.kind != "f":
        return x ** g.to(y, x.dtype)
    # float32 would lose the last digits of a whole power.
    whole = y == g.floor(y)
    rough = x.astype("float32") ** g.select(whole, 0, g.to(y, "float32"))
    return x ** g.select(whole, y, 0).astype(x.dtype) * rough.astype(x.dtype)


@lowers("Reciprocal")
def reciprocal(g: Context, x: Value) -> Value:
    root = g.producer(x, "sqrt")
    return g.rsqrt(root["x"], epsilon=0.0) if root else 1.0 / x


@lowers("Log1p")
def checked_log1p(g: Context, x: Value) -> Value:
    if g.has_float64:
        raise CompileError("float64 is not supported: float32 would round values near -1 to -1")
    return log1p(g, x)


@lowers("IsNaN")
def is_nan(g: Context, x: Value) -> Value:
    return g.not_equal(x, x)


@lowers("IsInf")
def is_inf(g: Context, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    low, high = -np.inf if detect_negative else np.nan, np.inf if detect_positive else np.nan
    return (x == low) | (x == high)


@lowers("Clip", widen=True)
def clip(
    g: Context, x: Value, low: Any = None, high: Any = None, *, min: Any = None, max: Any = None
) -> Value:
    largest = float(np.finfo(x.dtype).max) if x.dtype.kind == "f" else np.inf
    if g.opset < 11 and x.dtype == "float32":  # The defaults are finite.
        min, max = -largest if min is None else min, largest if max is None else max
    if min is not None:
        low = g.constant(np.clip(min, -largest, largest), x.dtype)
    if max is not None:
        high = g.constant(np.clip(max, -largest, largest), x.dtype)
    least, most = g.number(low), g.number(high)
    if least is not None and most is not None and least <= most and x.dtype.kind == "f":
        return g.relu6(x) if (least, most) == (0, 6) else g.clip(x, least, most)
    x = x if low is None else g.maximum(x, low)
    return x if high is None else g.minimum(x, high)


@lowers("Relu", widen=True)
def relu(g: Context, x: Value) -> Value:
    return g.relu(x) if x.dtype.kind == "f" else g.maximum(x, 0)


@lowers("LeakyRelu")
def leaky_relu(g: Context, x: Value, *, alpha: float = 0.01) -> Value:
    return g.leaky_relu(x, alpha)


@lowers("PRelu")
def prelu(g: Context, x: Value, slope: Value) -> Value:
    known, channels = array_of(slope), x.shape[1] if x.ndim > 2 else None
    if known is not None and x.dtype.kind == "f":
        if known.size == 1:
            return g.leaky_relu(x, g.scalar(slope))
        if known.size == channels == g.with_rank(slope, x.ndim).shape[1]:
            return g.prelu(x, slope.reshape(-1))
    return g.select(x < 0, x * slope, x)


@lowers("ThresholdedRelu")
def thresholded_relu(g: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return g.select(x > alpha, x, 0)


@lowers("Elu")
def elu(g: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return g.elu(x, alpha)


@lowers("Selu")
def selu(g: Context, x: Value, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Value:
    return g.elu(x, alpha) * gamma


@lowers("Celu")
def celu(g: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return g.maximum(x, 0) + g.minimum(expm1(g, x / alpha) * alpha, 0)


@lowers("HardSigmoid")
def hard_sigmoid(g: Context, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return g.sigmoid_hard(x, alpha, beta)


@lowers("HardSwish")
def hard_swish(g: Context, x: Value) -> Value:
    return x * g.sigmoid_hard(x, 1 / 6, 0.5)


@lowers("Swish")
def swish(g: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return g.silu(x) if alpha == 1 else x * g.sigmoid(x * alpha)


@lowers("com.microsoft.QuickGelu")
def quick_gelu(g: Context, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(g, x, alpha=alpha)


@lowers("Mish")
def mish(g: Context, x: Value) -> Value:
    return x * g.tanh(g.softplus(x))


@lowers("Gelu", "com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(g: Context, x: Value, bias: Any = None, *, approximate: str = "none") -> Value:
    mode = choose("approximate", approximate, {"none": "EXACT", "tanh": "TANH_APPROXIMATION"})
    return g.gelu(x if bias is None else x + bias, mode)


@lowers("com.microsoft.FastGelu")
def fast_gelu(g: Context, x: Value, bias: Any = None) -> Value:
    return gelu(g, x, bias, approximate="tanh")


@lowers("Shrink")
def shrink(g: Context, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    if x.dtype.kind != "f":
        return shrink(g, x.astype("float32"), bias=bias, lambd=lambd).astype(x.dtype)
    return g.select(x < -lambd, x + bias, g.select(x > lambd, x - bias, 0))
