"""Slices and padding, with bounds that may be computed."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._errors import CompileError
from ...graph._folding import FoldingBuilder
from ...graph._value import Value
from .checks import choose, normal_axis

NO_LIMIT = 2**31 - 1


def take_range(g: FoldingBuilder, x: Value, axis: int, begin: Any, end: Any) -> Value:
    """`x[begin:end]` along an axis, for bounds that may be computed."""
    return slice_axes(g, x, g.vector(begin), g.vector(end), [normal_axis(axis, x.ndim)], [1])


def slice_axes(
    g: FoldingBuilder, x: Value, starts: Value, ends: Value, axes: list[int], steps: list[int]
) -> Value:
    rank = x.ndim
    place = {axis: index for index, axis in enumerate(axes)}
    if not len(place) == len(axes) == len(steps) == g.length(starts) == g.length(ends):
        raise CompileError("it needs one start, end and step for each axis, named once")
    order = [place.get(axis, len(axes)) for axis in range(rank)]
    begin, end = (g.gather(g.vector(bound, 0), order) for bound in (starts, ends))
    stride = [steps[place[axis]] if axis in place else 1 for axis in range(rank)]
    firsts = g.known_dims(begin)
    if any(step < 0 and (at is None or at < -1) for step, at in zip(stride, firsts, strict=True)):
        begin = g.maximum(begin, -g.shape(x))  # Backwards from before the first element takes it.
    to_end = [
        axis not in place or (stop is not None and stop * np.sign(stride[axis]) >= NO_LIMIT)
        for axis, stop in enumerate(g.known_dims(end))
    ]
    from_start = [axis not in place for axis in range(rank)]
    result = g.slice_by_index(x, begin, end, stride, from_start, to_end)
    takes_all = result.shape == x.shape and None not in x.shape and min(steps, default=1) > 0
    return x if takes_all else result


def _source_indices(
    g: FoldingBuilder, size: Value, before: Value, after: Value, mode: str
) -> Value:
    """Which element of an axis each element of the padded axis comes from."""
    places = g.range_1d(start=-before, end=size + after, step=1)
    if mode == "wrap":
        return places % size
    if mode == "reflect":
        period = g.maximum(2 * size - 2, 1)
        return g.minimum(places % period, period - places % period)
    return g.minimum(g.maximum(places, 0), size - 1)


def _fits_mil(x: Value, amounts: list[int | None], mode: str) -> bool:
    """MIL reflects and replicates only in the last two axes, and less than their length."""
    if mode == "constant":
        return True
    if None in amounts or mode == "wrap" or any(amounts[:-4]):
        return False
    pairs = zip(amounts[::2], amounts[1::2], x.shape, strict=True)
    return mode == "edge" or all(max(a or 0, b or 0) < (size or NO_LIMIT) for a, b, size in pairs)


def _pad_with_mil(
    g: FoldingBuilder, x: Value, amounts: Value, mode: str, value: Value | None
) -> Value:
    known = g.known_dims(amounts)
    first = next((i // 2 * 2 for i, amount in enumerate(known) if amount != 0), None)
    if first is None:
        return x
    if value is not None and g.number(value) is None:
        inside = _pad_with_mil(g, g.filled(g.shape(x), 1, "int32"), amounts, mode, None)
        return g.select(inside == 1, _pad_with_mil(g, x, amounts, mode, None), value)
    return g.pad(x, amounts[first:], mode, value)


def _crop(g: FoldingBuilder, x: Value, before: Value, after: Value) -> Value:
    """Apply those amounts of padding that are negative."""
    sides = zip(g.known_dims(before), g.known_dims(after), strict=True)
    whole = [a is not None and b is not None and min(a, b) >= 0 for a, b in sides]
    if all(whole):
        return x
    begin, end = g.maximum(-before, 0), g.maximum(g.shape(x) + g.minimum(after, 0), 0)
    return g.slice_by_index(x, begin, end, begin_mask=whole, end_mask=whole)


def pad_axes(
    g: FoldingBuilder, x: Value, before: Value, after: Value, mode: str, filler: Value | None = None
) -> Value:
    """By an amount for each axis, which crops if it is negative. `filler` goes with "constant"."""
    names = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": ""}
    mil_mode = choose("mode", mode, names)
    if mode != "constant":
        x = _crop(g, x, before, after)
    paired = g.maximum(g.stack([before, after], 1).reshape(-1), 0)
    known = g.known_dims(paired)
    if _fits_mil(x, known, mode):
        x = _pad_with_mil(g, x, paired, mil_mode, filler)
        return _crop(g, x, before, after) if mode == "constant" else x
    for axis in range(x.ndim):
        if known[2 * axis : 2 * axis + 2] != [0, 0]:
            indices = _source_indices(
                g, g.dim(x, axis), paired[2 * axis], paired[2 * axis + 1], mode
            )
            x = g.gather(x, indices, axis)
    return x
