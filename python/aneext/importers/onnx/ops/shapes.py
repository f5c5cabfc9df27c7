"""Ops that make, measure, join and rearrange tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._errors import CompileError
from ....graph import Value
from ....graph._value import ir_of
from ...common.arithmetic import float_range
from ...common.checks import choose, normal_axis
from ...common.shapes import axis_mask, broadcast_to, positions_of
from .._context import Context
from .._file import element_type
from .._registry import lowers


@lowers("Shape")
def shape(g: Context, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return g.shape(x)[start:end]


@lowers("Size")
def size(g: Context, x: Value) -> Value:
    return g.product(g.shape(x))


@lowers("Reshape")
def reshape(g: Context, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    dims = g.known_dims(shape)
    if not allowzero and (0 in dims or None in dims):
        own = g.vector(g.shape(x)[: len(dims)], [0] * (len(dims) - x.ndim))
        if 0 in dims or not g.is_measured(shape):
            shape = g.select(shape == 0, own, shape)
    return g.reshaped(x, shape)


@lowers("Flatten")
def flatten(g: Context, x: Value, *, axis: int = 1) -> Value:
    if not -x.ndim <= axis <= x.ndim:
        raise CompileError(f"axis {axis} is out of range for rank {x.ndim}")
    dims = g.shape(x)
    return g.reshaped(x, g.product(dims[:axis]), g.product(dims[axis:]))


@lowers("Squeeze")
def squeeze(g: Context, x: Value, which: Any = None, *, axes: Any = None) -> Value:
    which = axes if which is None else which
    if which is None:
        which = [axis for axis in range(x.ndim) if g.size(x, axis) == 1]
    known = g.ints(which)
    if known is None:
        kept = positions_of(g, ~axis_mask(g, which, x.ndim), x.ndim - g.length(which))
        return g.reshaped(x, g.gather(g.shape(x), kept))
    if any(x.shape[normal_axis(axis, x.ndim)] not in (1, None) for axis in known):
        raise CompileError(f"the axes {known} of {x.shape} are not all of size 1")
    dropped = [axis % x.ndim for axis in known]
    if None not in (x.shape[axis] for axis in dropped):
        return g.squeeze(x, known) if known else x
    # MIL's squeeze would pass over an axis that turns out not to have size 1.
    return g.reshaped(x, *(g.dim(x, axis) for axis in range(x.ndim) if axis not in dropped))


@lowers("Unsqueeze")
def unsqueeze(g: Context, x: Value, which: Any = None, *, axes: Any = None) -> Value:
    known = g.ints(axes if which is None else which)
    if known is not None:
        return g.expand_dims(x, known) if known else x
    added = axis_mask(g, which, x.ndim + g.length(which.reshape(-1)))
    source = g.cumsum((~added).astype("int32"), exclusive=True)
    return g.reshaped(x, g.select(added, 1, g.gather(g.vector(g.shape(x), 1), source)))


@lowers("Transpose")
def transpose(g: Context, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    order = list(reversed(range(x.ndim)) if perm is None else perm)
    return x if order == list(range(x.ndim)) else x.transpose(order)


@lowers("Concat")
def concat(g: Context, *inputs: Value, axis: int) -> Value:
    pieces = [x for x in inputs if x.shape != (0,) and x.shape[axis] != 0] or inputs[:1]
    return g.concat(list(pieces), axis) if len(pieces) > 1 else pieces[0]


@lowers("Expand")
def expand(g: Context, x: Value, shape: Value) -> Value:
    return broadcast_to(g, x, shape)


@lowers("Tile")
def tile(g: Context, x: Value, repeats: Value) -> Value:
    dims = zip(x.shape, g.known_dims(repeats), strict=True)
    return g.refined(g.tile(x, repeats), [size and times and size * times for size, times in dims])


@lowers("ConstantOfShape")
def constant_of_shape(g: Context, shape: Value, *, value: Value | None = None) -> Value:
    element = np.float32(0) if value is None else g.required(value, "its value").reshape(())
    return g.filled(shape, element, element.dtype)


def _count_of_doubles(g: Context, *operands: Value) -> int | None:
    """The length of a range of float64 constants, which rounding them to float32 can change."""
    start, limit, delta = (g.doubles.get(ir_of(x), math.nan) for x in operands)
    steps = (limit - start) / delta if delta else math.nan
    return max(math.ceil(steps), 0) if abs(steps) < 2**31 - 1 else None


@lowers("Range", widen=True)
def arange(g: Context, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    first, end, step = map(g.scalar, (start, limit, delta))
    if start.dtype.kind != "f":
        return g.range_1d(start=first, end=end, step=step)
    if (count := _count_of_doubles(g, start, limit, delta)) is not None:
        return g.to(g.count_to(g.constant(count)), start.dtype) * step + first
    return g.to(float_range(g, *(g.to(x, "float32") for x in (first, end, step))), start.dtype)


def _diagonal_numbers(g: Context, x: Value) -> Value:
    return g.count_to(g.dim(x, -1)) - g.count_to(g.dim(x, -2))[:, None]


@lowers("EyeLike")
def eye_like(g: Context, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    return g.to(_diagonal_numbers(g, x) == k, x.dtype if dtype is None else element_type(dtype))


@lowers("Trilu")
def trilu(g: Context, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    numbers, limit = _diagonal_numbers(g, x), 0 if k is None else g.scalar(k)
    return g.select(numbers >= limit if upper else numbers <= limit, x, g.constant(0, x.dtype))


@lowers("DepthToSpace")
def depth_to_space(g: Context, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    kind = choose("mode", mode, {"DCR": "depth_to_space", "CRD": "pixel_shuffle"})
    return g.op(kind, x, blocksize)


@lowers("SpaceToDepth")
def space_to_depth(g: Context, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    kind = choose("mode", mode, {"DCR": "space_to_depth", "CRD": "pixel_unshuffle"})
    return g.op(kind, x, blocksize)


@lowers("ReverseSequence")
def reverse_sequence(
    g: Context, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    return g.reverse_sequence(x, lengths, seq_axis=time_axis, batch_axis=batch_axis)


def _random(kind: str, defaults: dict[str, float]) -> Callable[..., Value]:
    def lower(g: Context, like: Any = None, **attributes: Any) -> Value:
        dims = g.vector(attributes.pop("shape")) if like is None else g.shape(like)
        code, seed = attributes.pop("dtype", None), attributes.pop("seed", -1)
        dtype = element_type(code) if code else "float32" if like is None else like.dtype
        first, second = (g.constant(attributes.pop(*item), dtype) for item in defaults.items())
        if attributes:
            raise CompileError(f"the attribute {min(attributes)!r} is not supported")
        return g.refined(g.op(kind, dims, first, second, int(seed)), g.known_dims(dims))

    return lower


lowers("RandomNormal", "RandomNormalLike")(_random("random_normal", {"mean": 0, "scale": 1}))
lowers("RandomUniform", "RandomUniformLike")(_random("random_uniform", {"low": 0, "high": 1}))
