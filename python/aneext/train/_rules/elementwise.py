"""Arithmetic and activations. At a kink or a tie, the gradient is PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...graph._value import Value, array_of
from .node import Gradients, Node, rule
from .shaping import dims, shaped, sum_to, where, zeros_like


def _gelu(n: Node, x: Value, dy: Value) -> Value:
    # The slope is flat from here on, and the powers below would overflow fp16.
    x = n.g.clip(x, -12.0, 12.0)
    if n.setting("mode") == "EXACT":
        density = n.g.exp(x * x * -0.5) / math.sqrt(2 * math.pi)
        return dy * (n.g.erf(x * math.sqrt(0.5)) * 0.5 + 0.5 + x * density)
    if n.setting("mode") == "SIGMOID_APPROXIMATION":
        gate = n.g.sigmoid(x * 1.702)
        return dy * gate * (1 + x * 1.702 * (1 - gate))
    linear, cubic = math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi)
    square = x * x
    t = n.g.tanh(x * (square * cubic + linear))
    return dy * ((1 + t) + x * (1 - t * t) * (square * (3 * cubic) + linear)) * 0.5


def _silu(n: Node, x: Value, dy: Value) -> Value:
    gate = n.g.sigmoid(x)
    return dy * (gate + n.y * (1 - gate))


def _between(x: Value, low: Value | float, high: Value | float, dy: Value) -> Value:
    return where(x > low, where(x < high, dy))


_UNARY: dict[str, Callable[[Node, Value, Value], Value]] = {
    "abs": lambda n, x, dy: dy * n.g.sign(x),
    "atan": lambda n, x, dy: dy / (1 + x * x),
    "cast": lambda n, x, dy: dy,
    "clip": lambda n, x, dy: where(x == n.y, dy),
    "cos": lambda n, x, dy: -dy * n.g.sin(x),
    "elu": lambda n, x, dy: where(x > 0, dy, dy * (n.y + n.setting("alpha"))),
    "erf": lambda n, x, dy: dy * n.g.exp(x * -x) * (2 / math.pi**0.5),
    "exp": lambda n, x, dy: dy * n.y,
    "exp2": lambda n, x, dy: dy * n.y * math.log(2),
    "gelu": _gelu,
    "identity": lambda n, x, dy: dy,
    "inverse": lambda n, x, dy: -dy * n.y * n.y,
    "leaky_relu": lambda n, x, dy: where(x > 0, dy, dy * n.setting("alpha")),
    "linear_activation": lambda n, x, dy: dy * n.setting("alpha"),
    "log": lambda n, x, dy: dy / (x + n.setting("epsilon")),
    "relu": lambda n, x, dy: where(n.y > 0, dy),
    "relu6": lambda n, x, dy: _between(n.y, 0, 6, dy),
    "rsqrt": lambda n, x, dy: dy * n.y * n.y * (n.y * -0.5),
    "sigmoid": lambda n, x, dy: dy * n.y * (1 - n.y),
    "sigmoid_hard": lambda n, x, dy: _between(n.y, 0, 1, dy * n.setting("alpha")),
    "silu": _silu,
    "sin": lambda n, x, dy: dy * n.g.cos(x),
    "softplus": lambda n, x, dy: dy * n.g.sigmoid(x),
    "softsign": lambda n, x, dy: dy / (1 + abs(x)) / (1 + abs(x)),
    "sqrt": lambda n, x, dy: dy * 0.5 / n.y,
    "square": lambda n, x, dy: dy * 2 * x,
    "tanh": lambda n, x, dy: dy * (1 - n.y * n.y),
    **dict.fromkeys(("ceil", "floor", "round", "sign"), lambda n, x, dy: zeros_like(x)),
}


def _power(n: Node, x: Value, y: Value, dy: Value) -> tuple[Value, Value]:
    exponent = array_of(y)
    squares = exponent is not None and exponent.shape == () and exponent == 2
    slope = x if squares else where(y == 0, 0, x ** (y - 1))
    return dy * y * slope, dy * where(x == 0, 0, n.y * n.g.log(x))


def _extremum(n: Node, x: Value, y: Value, dy: Value) -> tuple[Value, Value]:
    to_x = where(x == y, dy * 0.5, where(x == n.y, dy))
    return to_x, dy - to_x


_BINARY: dict[str, Callable[[Node, Value, Value, Value], tuple[Value, Value]]] = {
    "add": lambda n, x, y, dy: (dy, dy),
    "maximum": _extremum,
    "minimum": _extremum,
    "mul": lambda n, x, y, dy: (dy * y, dy * x),
    "pow": _power,
    "real_div": lambda n, x, y, dy: (dy / y, -dy * n.y / y),
    "sub": lambda n, x, y, dy: (dy, -dy),
}


@rule(*_UNARY)
def _unary(n: Node, dy: Value) -> Gradients:
    return {"x": _UNARY[n.op.kind](n, n["x"], dy)}


@rule(*_BINARY)
def _binary(n: Node, dy: Value) -> Gradients:
    to_x, to_y = _BINARY[n.op.kind](n, n["x"], n["y"], dy)
    return {"x": sum_to(to_x, dims(n["x"])), "y": sum_to(to_y, dims(n["y"]))}


@rule("select")
def _select(n: Node, dy: Value) -> Gradients:
    return {
        "a": sum_to(where(n["cond"], dy), dims(n["a"])),
        "b": sum_to(where(n["cond"], 0, dy), dims(n["b"])),
    }


@rule("prelu")
def _prelu(n: Node, dy: Value) -> Gradients:
    x = n["x"]
    alpha = n.data("alpha").reshape(-1, *[1] * (x.ndim - 2))
    return {
        "x": where(x > 0, dy, dy * alpha),
        "alpha": shaped(sum_to(where(x > 0, 0, dy * x), dims(alpha)), dims(n["alpha"])),
    }
