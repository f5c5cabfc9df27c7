"""Reshaping for the rules. It keeps to ops that the engine has."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...graph._value import Value, builder_of, ir_of


def dims(x: Value) -> list[int]:
    return ir_of(x).shape


def shaped(x: Value, shape: Sequence[int]) -> Value:
    return x if dims(x) == list(shape) else x.reshape(list(shape))


def zeros_like(x: Value) -> Value:
    return builder_of(x).fill(shape=dims(x), value=x.dtype.type(0))


def total(x: Value, axes: Sequence[int]) -> Value:
    return builder_of(x).reduce_sum(x, axes=list(axes), keep_dims=True) if axes else x


def mean(x: Value, axes: Sequence[int]) -> Value:
    return builder_of(x).reduce_mean(x, axes=list(axes), keep_dims=True)


def where(condition: Value, chosen: Value | float, otherwise: Value | float = 0) -> Value:
    return builder_of(condition).select(condition, chosen, otherwise)


def sum_to(x: Value, shape: Sequence[int]) -> Value:
    """The adjoint of broadcasting from `shape`."""
    padded = [1] * (x.ndim - len(shape)) + list(shape)
    return shaped(total(x, [a for a, size in enumerate(dims(x)) if size != padded[a]]), shape)


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    """`x` has the rank of `shape` already."""
    repeats = [size if own == 1 else 1 for own, size in zip(dims(x), shape, strict=True)]
    return x if dims(x) == list(shape) else builder_of(x).tile(x, reps=repeats)


def swapped(x: Value, first: int, second: int) -> Value:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return x.transpose(order)


def along(x: Value, axis: int, part: slice) -> Value:
    return x[(*[slice(None)] * axis, part)]


def resized(x: Value, amounts: Sequence[tuple[int, int]], fill: float = 0) -> Value:
    """Pad the last axes by (before, after) each. A negative amount crops."""
    sizes = dims(x)[x.ndim - len(amounts) :]
    kept = [
        slice(max(-before, 0), size + min(after, 0)) if min(before, after) < 0 else slice(None)
        for size, (before, after) in zip(sizes, amounts, strict=True)
    ]
    padding = [max(amount, 0) for pair in amounts for amount in pair]
    if any(padding):
        x = builder_of(x).pad(x, pad=padding, constant_val=x.dtype.type(fill))
        kept = [
            part if part.stop is None else slice(part.start, part.stop + sum(padding[2 * i :][:2]))
            for i, part in enumerate(kept)
        ]
    return x[(..., *kept)]


def spread(x: Value, axis: int, size: int, begin: int, stride: int = 1) -> Value:
    """Put element i of an axis at `begin + i * stride` of `size` zeros, if that is inside."""
    shape = dims(x)
    if stride > 1 and shape[axis] > 1:
        rows = x.reshape(math.prod(shape[:axis]), shape[axis], 1, math.prod(shape[axis + 1 :]))
        shape[axis] *= stride
        x = resized(rows, [(0, stride - 1), (0, 0)]).reshape(shape)
    untouched = [(0, 0)] * (x.ndim - axis - 1)
    return resized(x, [(begin, size - begin - shape[axis]), *untouched])
