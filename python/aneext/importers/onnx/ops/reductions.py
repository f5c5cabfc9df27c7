"""Reductions and scans along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....graph import Value
from ...common.checks import normal_axis
from ...common.shapes import around_axis, axis_mask, positions_of, unflattened
from .._context import Context
from .._registry import lowers
from .shapes import flatten

Step = Callable[[Context, Value], Value]


def _same(g: Context, x: Value) -> Value:
    return x


# Each op as one of MIL's, and as a reduction that can go axis by axis, between two other steps.
_REDUCTIONS: dict[str, tuple[str, Step, str, Step]] = {
    "ReduceL1": ("l1_norm", lambda g, x: abs(x), "sum", _same),
    "ReduceL2": ("l2_norm", lambda g, x: x * x, "sum", lambda g, x: g.sqrt(x)),
    "ReduceLogSum": ("log_sum", _same, "sum", lambda g, x: g.log(x, 0.0)),
    "ReduceLogSumExp": ("log_sum_exp", _same, "log_sum_exp", _same),
    "ReduceMax": ("max", _same, "max", _same),
    "ReduceMean": ("mean", _same, "mean", _same),
    "ReduceMin": ("min", _same, "min", _same),
    "ReduceProd": ("prod", _same, "prod", _same),
    "ReduceSum": ("sum", _same, "sum", _same),
    "ReduceSumSquare": ("sum_square", lambda g, x: x * x, "sum", _same),
}


def _over_computed_axes(g: Context, kind: str, x: Value, axes: Value, keep: bool) -> Value:
    """MIL's axes are constants, so each axis in turn is reduced, or else a new one of size 1."""
    mask = axis_mask(g, axes, x.ndim)
    for axis in range(x.ndim):
        dims = g.select((g.count_to(x.ndim) == axis) & mask, 1, g.shape(x))
        x = unflattened(g, g.op(kind, around_axis(g, x, axis, mask[axis]), [1]), dims)
    if keep:
        return x
    return g.reshaped(x, g.gather(g.shape(x), positions_of(g, ~mask, x.ndim - g.length(axes))))


def _reduction(whole: str, before: Step, partial: str, after: Step) -> Callable[..., Value]:
    def reduce(g: Context, x: Value, which: Any, keep: bool, may_skip: bool) -> Value:
        known = [] if which is None or getattr(which, "shape", ()) == (0,) else g.ints(which)
        if known is not None and x.ndim and (known or not may_skip):
            return g.op(f"reduce_{whole}", x, known or list(range(x.ndim)), keep)
        y = before(g, x)
        if known is None:
            y = _over_computed_axes(g, f"reduce_{partial}", y, which, keep)
        if after is _same or x.dtype.kind == "f":
            return after(g, y)
        return after(g, y.astype("float32")).astype(x.dtype)

    def lower(
        g: Context,
        x: Value,
        which: Any = None,
        *,
        axes: Any = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        options = (axes if which is None else which, bool(keepdims), bool(noop_with_empty_axes))
        if x.dtype == "bool":
            return reduce(g, x.astype("int32"), *options) > 0
        return reduce(g, x, *options)

    return lower


for _name, _row in _REDUCTIONS.items():
    # The extreme of nothing is the limit of its own type.
    lowers(_name, widen=_name not in ("ReduceMax", "ReduceMin"))(_reduction(*_row))


def _arg_reduction(kind: str) -> Callable[..., Value]:
    def lower(
        g: Context, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        x = x if x.dtype.kind == "f" else g.to(x, "int32")
        if not select_last_index:
            return g.op(kind, x, axis, bool(keepdims))
        return g.dim(x, axis) - 1 - g.op(kind, g.reverse(x, [axis]), axis, bool(keepdims))

    return lower


lowers("ArgMax")(_arg_reduction("reduce_argmax"))
lowers("ArgMin")(_arg_reduction("reduce_argmin"))


@lowers("CumSum")
def cumsum(g: Context, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    known = g.number(axis)
    if known is not None:
        return g.cumsum(x, int(known), bool(exclusive), bool(reverse))
    rows = around_axis(g, x, g.gather(g.count_to(x.ndim), g.scalar(axis)))
    return unflattened(g, g.cumsum(rows, 1, bool(exclusive), bool(reverse)), g.shape(x))


def _hardmax(g: Context, x: Value, axis: int) -> Value:
    places = g.along(g.count_to(g.dim(x, axis)), axis, x.ndim)
    if not x.shape[axis]:  # It may be empty, and then has no largest element.
        ends = np.zeros((x.ndim, 2), int)
        ends[axis, 1] = 1
        x = g.pad(x, ends.ravel(), "constant", g.constant(-np.inf, x.dtype))
    return (places == g.reduce_argmax(x, axis, True)).astype(x.dtype)


def _along_axis(function: Callable[[Context, Value, int], Value]) -> Callable[..., Value]:
    def lower(g: Context, x: Value, *, axis: int | None = None) -> Value:
        if g.opset >= 13:
            return function(g, x, -1 if axis is None else axis)
        # The older ops take all the axes from this one on as one.
        first = normal_axis(1 if axis is None else axis, x.ndim)
        if first == x.ndim - 1:
            return function(g, x, -1)
        return g.reshaped(function(g, flatten(g, x, axis=first), -1), g.shape(x))

    return lower


lowers("Softmax")(_along_axis(lambda g, x, axis: g.softmax(x, axis)))
lowers("LogSoftmax")(_along_axis(lambda g, x, axis: g.log_softmax(x, axis)))
lowers("Hardmax")(_along_axis(_hardmax))
