"""Reductions and norms."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...graph._value import Value, builder_of
from .node import Gradients, Node, rule
from .shaping import broadcast, dims, mean, shaped, sum_to, total, where


def _count(x: Value, axes: list[int]) -> int:
    return math.prod(dims(x)[axis] for axis in axes)


def _extremum(x: Value, y: Value, dy: Value, axes: list[int]) -> Value:
    # Ties share the gradient. Each counts for so little that their sum fits in fp16.
    unit = 2.0 ** min(14 - _count(x, axes).bit_length(), 0)
    chosen = (x == y).astype(x.dtype) * unit
    return chosen / total(chosen, axes) * dy


def _average(x: Value, y: Value, dy: Value, axes: list[int]) -> Value:
    share = 1 / max(_count(x, axes), 1)
    # As an fp16 constant, a subnormal share would lose most of its digits.
    return (dy.astype("float32") * share).astype(dy.dtype) if share < 2**-14 else dy * share


def _log_sum_exp(x: Value, y: Value, dy: Value, axes: list[int]) -> Value:
    # In fp16, `y` is too coarse to subtract from large logits.
    if len(axes) == 1:
        return dy * builder_of(x).softmax(x, axis=axes[0])
    return dy * builder_of(x).exp(x - y)


# Each takes x, and the result and its gradient with the reduced axes kept.
_REDUCTIONS: dict[str, Callable[[Value, Value, Value, list[int]], Value]] = {
    "reduce_l1_norm": lambda x, y, dy, axes: dy * builder_of(x).sign(x),
    "reduce_l2_norm": lambda x, y, dy, axes: dy * (x / where(y > 0, y, 1)),
    "reduce_log_sum": lambda x, y, dy, axes: dy / total(x, axes),
    "reduce_log_sum_exp": _log_sum_exp,
    "reduce_max": _extremum,
    "reduce_mean": _average,
    "reduce_min": _extremum,
    "reduce_sum": lambda x, y, dy, axes: dy,
    "reduce_sum_square": lambda x, y, dy, axes: dy * 2 * x,
}


@rule(*_REDUCTIONS)
def _reduction(n: Node, dy: Value) -> Gradients:
    x = n["x"]
    axes = n.axes("axes", x)
    kept = [1 if axis in axes else size for axis, size in enumerate(dims(x))]
    gradient = _REDUCTIONS[n.op.kind](x, shaped(n.y, kept), shaped(dy, kept), axes)
    return {"x": broadcast(gradient, dims(x))}


@rule("cumsum")
def _cumsum(n: Node, dy: Value) -> Gradients:
    backwards = not n.setting("reverse")
    return {"x": n.g.cumsum(dy, n["axis"], exclusive=n["exclusive"], reverse=backwards)}


def _normalized(x: Value, axes: list[int], epsilon: float) -> tuple[Value, Value]:
    """`x * r` and `r`, for r = 1 / sqrt(mean(x ** 2) + epsilon), with no square past fp16."""
    g = builder_of(x)
    floor = max(epsilon**0.5, 2**-14)
    peak = g.maximum(g.reduce_max(abs(x), axes=axes, keep_dims=True), floor)
    unit, margin = x / peak, epsilon**0.5 / peak
    inverse = g.rsqrt(mean(unit * unit, axes) + margin * margin)
    return unit * inverse, inverse / peak


def _affine(n: Node, normal: Value, dy: Value, shape: list[int]) -> tuple[Value, Gradients]:
    """The gradient at `normal`, and those of a gamma and a beta that broadcast from `shape`."""
    gradients = {
        name: shaped(sum_to(value, shape), dims(n[name]))
        for name, value in (("gamma", dy * normal), ("beta", dy))
        if name in n
    }
    return dy * shaped(n.data("gamma"), shape) if "gamma" in n else dy, gradients


def _per_channel(x: Value) -> list[int]:
    return [size if axis == 1 else 1 for axis, size in enumerate(dims(x))]


@rule("layer_norm", "instance_norm", "rms_norm")
def _standardize(n: Node, dy: Value) -> Gradients:
    x = n["x"]
    if n.op.kind != "instance_norm":
        axes = n.axes("axes", x)
        shape = [size if axis in axes else 1 for axis, size in enumerate(dims(x))]
    else:
        axes, shape = list(range(2, x.ndim)), _per_channel(x)

    def centred(value: Value) -> Value:
        return value if n.op.kind == "rms_norm" else value - mean(value, axes)

    normal, inverse = _normalized(centred(x), axes, n.setting("epsilon"))
    dy, gradients = _affine(n, normal, dy, shape)
    return {"x": (centred(dy) - normal * mean(dy * normal, axes)) * inverse, **gradients}


@rule("batch_norm")
def _batch_norm(n: Node, dy: Value) -> Gradients:
    shape = _per_channel(dy)
    inverse = n.g.rsqrt(shaped(n.data("variance"), shape), epsilon=n["epsilon"])
    normal = (n["x"] - shaped(n.data("mean"), shape)) * inverse
    dy, gradients = _affine(n, normal, dy, shape)
    return {
        "x": dy * inverse,
        "mean": shaped(sum_to(dy, shape) * -inverse, dims(n["mean"])),
        "variance": shaped(sum_to(dy * normal, shape) * inverse * inverse * -0.5, dims(n["mean"])),
        **gradients,
    }


@rule("l2_norm")
def _l2_norm(n: Node, dy: Value) -> Gradients:
    axes, count = [-3, -2, -1], math.prod(dims(dy)[-3:])
    _, inverse = _normalized(n["x"], axes, n.setting("epsilon") / count)
    return {"x": (dy - n.y * total(dy * n.y, axes)) * (inverse * count**-0.5)}
