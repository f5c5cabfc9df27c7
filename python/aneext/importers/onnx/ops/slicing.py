"""Slices, splits and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._errors import CompileError
from ....graph._value import Value, ir_of
from .._context import Context
from .._registry import choose, lowers, normal_axis
from .._shapes import spread

NO_LIMIT = 2**31 - 1


def _as_value(g: Context, given: Value | Sequence[int]) -> Value:
    if isinstance(given, Value):
        return given if given.ndim == 1 else given.reshape(-1)
    return g.constant(np.clip(given, -NO_LIMIT, NO_LIMIT))


def take_range(g: Context, x: Value, axis: int, begin: Any, end: Any) -> Value:
    """`x[begin:end]` along an axis, for bounds that may be computed."""
    return _slice(g, x, g.vector(begin), g.vector(end), [normal_axis(axis, x.ndim)], [1])


def _slice(
    g: Context, x: Value, starts: Value, ends: Value, axes: list[int], steps: list[int]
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


def _slice_by_gathers(g: Context, x: Value, starts: Value, ends: Value, steps: Value) -> Value:
    """MIL's strides are constants. Here there is a start, an end and a step for every axis."""
    dims, low = g.shape(x), g.select(steps < 0, -1, 0)
    first, last = (
        g.minimum(g.maximum(bound + g.select(bound < 0, dims, 0), low), low + dims)
        for bound in (starts, ends)
    )
    first = g.select(dims > 0, g.maximum(first, 0), first)
    for axis in range(x.ndim):
        x = g.gather(x, g.range_1d(start=first[axis], end=last[axis], step=steps[axis]), axis)
    return x


@lowers("Slice")
def slice_(
    g: Context,
    x: Value,
    first: Any = None,
    last: Any = None,
    which: Any = None,
    steps: Any = None,
    *,
    starts: Any = None,
    ends: Any = None,
    axes: Any = None,
) -> Value:
    first, last = (
        _as_value(g, a if a is not None else b) for a, b in ((first, starts), (last, ends))
    )
    count = g.length(first)
    which = _as_value(g, which if which is not None else axes or range(count))
    steps = _as_value(g, steps if steps is not None else [1] * count)
    known_axes, known_steps = g.ints(which), g.ints(steps)
    if known_axes is not None and known_steps is not None:
        return _slice(g, x, first, last, [normal_axis(a, x.ndim) for a in known_axes], known_steps)
    bounds = zip((first, last, steps), (0, NO_LIMIT, 1), strict=True)
    return _slice_by_gathers(
        g, x, *(spread(g, given, which, g.vector([other] * x.ndim)) for given, other in bounds)
    )


@lowers("Split")
def split(
    g: Context,
    x: Value,
    sizes: Any = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    split: Any = None,
) -> list[Value]:
    if sizes is None and split is None:
        count, size = g.output_count, g.dim(x, axis)
        if num_outputs not in (None, count):
            raise CompileError(f"num_outputs is {num_outputs}, but it has {count} output(s)")
        ends = g.minimum((size + (count - 1)) // count * np.arange(count + 1), size)
        sizes = ends[1:] - ends[:-1]
    return g.several("split", x, split_sizes=split if sizes is None else sizes, axis=axis)


@lowers("SplitToSequence")
def split_to_sequence(
    g: Context, x: Value, sizes: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Value:
    """PyTorch writes `unbind` and `split` so. Only `SequenceAt` can read the result."""
    if sizes is not None and sizes.ndim:
        x = g.sized(x, axis, g.reduce_sum(sizes, [0], False))

    def piece(position: Value) -> Value:
        if sizes is None:
            return g.gather(x, position[None] if keepdims else position, axis)
        if sizes.ndim:
            begin, size = g.cumsum(sizes, 0, True)[position], sizes[position]
        else:
            begin, size = g.range_1d(start=0, end=g.dim(x, axis), step=sizes)[position], sizes
        return take_range(g, x, axis, begin, begin + size)

    sequence = g.constant(np.zeros(0, bool))
    g.sequences[ir_of(sequence)] = piece
    return sequence


@lowers("SequenceAt")
def sequence_at(g: Context, sequence: Value, position: Value) -> Value:
    if ir_of(sequence) not in g.sequences:
        raise CompileError("only a sequence that comes straight from SplitToSequence is supported")
    return g.sequences[ir_of(sequence)](g.scalar(position))


def _source_indices(g: Context, size: Value, before: Value, after: Value, mode: str) -> Value:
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


def _pad_with_mil(g: Context, x: Value, amounts: Value, mode: str, value: Value | None) -> Value:
    known = g.known_dims(amounts)
    first = next((i // 2 * 2 for i, amount in enumerate(known) if amount != 0), None)
    if first is None:
        return x
    if value is not None and g.number(value) is None:
        inside = _pad_with_mil(g, g.filled(g.shape(x), 1, "int32"), amounts, mode, None)
        return g.select(inside == 1, _pad_with_mil(g, x, amounts, mode, None), value)
    return g.pad(x, amounts[first:], mode, value)


def _crop(g: Context, x: Value, before: Value, after: Value) -> Value:
    """Apply those amounts of padding that are negative."""
    sides = zip(g.known_dims(before), g.known_dims(after), strict=True)
    whole = [a is not None and b is not None and min(a, b) >= 0 for a, b in sides]
    if all(whole):
        return x
    begin, end = g.maximum(-before, 0), g.maximum(g.shape(x) + g.minimum(after, 0), 0)
    return g.slice_by_index(x, begin, end, begin_mask=whole, end_mask=whole)


@lowers("Pad")
def pad(
    g: Context,
    x: Value,
    amounts: Any = None,
    filler: Any = None,
    axes: Any = None,
    *,
    mode: str = "constant",
    pads: Any = None,
    value: float | None = None,
) -> Value:
    names = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": ""}
    mil_mode = choose("mode", mode, names)
    amounts = _as_value(g, pads if amounts is None else amounts)
    half, zeros = g.length(amounts) // 2, g.vector([0] * x.ndim)
    if axes is None and half != x.ndim:
        raise CompileError(f"{2 * half} amounts do not suit rank {x.ndim}")
    before, after = (spread(g, part, axes, zeros) for part in (amounts[:half], amounts[half:]))
    if value is not None:
        filler = g.constant(value, x.dtype)
    has_filler = filler is not None and filler.shape != (0,) and mode == "constant"
    if mode != "constant":
        x = _crop(g, x, before, after)
    paired = g.maximum(g.stack([before, after], 1).reshape(-1), 0)
    known = g.known_dims(paired)
    if _fits_mil(x, known, mode):
        x = _pad_with_mil(g, x, paired, mil_mode, g.scalar(filler) if has_filler else None)
        return _crop(g, x, before, after) if mode == "constant" else x
    for axis in range(x.ndim):
        if known[2 * axis : 2 * axis + 2] != [0, 0]:
            indices = _source_indices(
                g, g.dim(x, axis), paired[2 * axis], paired[2 * axis + 1], mode
            )
            x = g.gather(x, indices, axis)
    return x
