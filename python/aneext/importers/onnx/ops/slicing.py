"""Slices, splits and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._errors import CompileError
from ....graph._value import Value, ir_of
from ...common.checks import normal_axis
from ...common.shapes import spread
from ...common.slicing import NO_LIMIT, pad_axes, slice_axes, take_range
from .._context import Context
from .._registry import lowers


def _as_value(g: Context, given: Value | Sequence[int]) -> Value:
    if isinstance(given, Value):
        return given if given.ndim == 1 else given.reshape(-1)
    return g.constant(np.clip(given, -NO_LIMIT, NO_LIMIT))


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
        return slice_axes(
            g, x, first, last, [normal_axis(a, x.ndim) for a in known_axes], known_steps
        )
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
    amounts = _as_value(g, pads if amounts is None else amounts)
    half, zeros = g.length(amounts) // 2, g.vector([0] * x.ndim)
    if axes is None and half != x.ndim:
        raise CompileError(f"{2 * half} amounts do not suit rank {x.ndim}")
    before, after = (spread(g, part, axes, zeros) for part in (amounts[:half], amounts[half:]))
    if value is not None:
        filler = g.constant(value, x.dtype)
    has_filler = filler is not None and filler.shape != (0,) and mode == "constant"
    return pad_axes(g, x, before, after, mode, g.scalar(filler) if has_filler else None)
