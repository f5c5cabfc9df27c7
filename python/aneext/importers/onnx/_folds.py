"""NumPy's version of the MIL ops that shape arithmetic is made of."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph._arrays import Array

Fold = Callable[..., Any]


def _slice(x: Array, begin: Array, end: Array, **options: Array) -> Any:
    def option(name: str, default: int) -> Any:
        return options.get(name, np.full(x.ndim, default))

    steps, squeezed = option("stride", 1), option("squeeze_mask", 0)
    starts = np.where(option("begin_mask", 0), None, begin)  # type: ignore[call-overload]
    stops = np.where(option("end_mask", 0), None, end)  # type: ignore[call-overload]
    slices = map(slice, starts, stops, steps)
    return x[tuple((s.start or 0) if drop else s for s, drop in zip(slices, squeezed, strict=True))]


def _gather(x: Array, indices: Array, axis: Array, batch_dims: Any = 0, **_: Any) -> Any:
    return None if batch_dims else np.take(x, indices, int(axis))


def _concat(values: list[Array], axis: Array, interleave: Array) -> Any:
    at = int(axis) % values[0].ndim
    return np.stack(values, at + 1) if interleave else np.concatenate(values, at)


def _power(x: Array, y: Array) -> Any:
    """Integers are left to the compiler where NumPy would raise, or wrap around."""
    if x.dtype.kind != "f" and ((y < 0).any() or (abs(x) ** y.astype(float) > 2.0**62).any()):
        return None
    return np.power(x, y)


def _reduce(function: Fold) -> Fold:
    def fold(x: Array, keep_dims: Array, axes: Array | None = None) -> Any:
        return function(x, None if axes is None else tuple(axes), keepdims=bool(keep_dims))

    return fold


# These only move the elements of `x` or `values`. A flat result is given its shape later.
MOVES: dict[str, Fold] = {
    "concat": _concat,
    "expand_dims": lambda x, **_: x,
    "gather": _gather,
    "identity": lambda x: x,
    "reshape": lambda x, **_: x,
    "slice_by_index": _slice,
    "squeeze": lambda x, **_: x,
    "stack": lambda values, axis: np.stack(values, int(axis)),
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, perm: x.transpose(perm),
}


def _by_position(function: Fold) -> Fold:
    return lambda x, y=None: function(x) if y is None else function(x, y)


_SAME_NAME = """abs add ceil cos equal floor greater greater_equal less less_equal logical_and
    logical_not logical_or maximum minimum mod not_equal sign sin sqrt"""
_OTHER_NAME: dict[str, Fold] = {
    "floor_div": np.floor_divide,
    "mul": np.multiply,
    "pow": _power,
    "real_div": np.divide,
    "sub": np.subtract,
}

ELEMENTWISE: dict[str, Fold] = {
    **{kind: _by_position(getattr(np, kind)) for kind in _SAME_NAME.split()},
    **{kind: _by_position(function) for kind, function in _OTHER_NAME.items()},
    "cast": lambda x, dtype: x != 0 if dtype == "bool" else x,
    "select": lambda cond, a, b: np.where(cond, a, b),
}

OTHERS: dict[str, Fold] = {
    "range_1d": lambda start, end, step: np.arange(start.item(), end.item(), step.item()),
    "fill": lambda shape, value: np.full(shape, value),
    "reduce_max": _reduce(np.max),
    "reduce_min": _reduce(np.min),
    "reduce_prod": _reduce(np.prod),
    "reduce_sum": _reduce(np.sum),
}

FOLDS = {**MOVES, **ELEMENTWISE, **OTHERS}
