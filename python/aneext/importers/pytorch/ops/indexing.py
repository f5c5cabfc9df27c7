"""Gathers, scatters and selection."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._errors import CompileError, warn
from ....graph._training import current_folds, stop_gradient
from ....graph._value import Value
from ...common.checks import choose
from ...common.shapes import broadcast_to
from ...common.slicing import NO_LIMIT, take_range
from .._context import Context, Size, axis_of
from .._registry import lowers

# With `validate_indices` a negative index raises, as in PyTorch, where it would count from the end.
_STRICT = {"validate_indices": True}
_REDUCTIONS = {
    "sum": "add",
    "add": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


def _vector(x: Value) -> Value:
    return x if x.ndim else x[None]


@lowers("embedding")
def embedding(
    g: Context,
    table: Value,
    indices: Value,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    rows = g.gather(g.stored(table), indices, 0, **_STRICT)
    if current_folds() is None:
        return rows
    if scale_grad_by_freq:
        warn("gradients differ from PyTorch's, since an embedding's scale_grad_by_freq is ignored")
    if padding_idx < 0:
        return rows
    return g.select(g.expand_dims(indices == padding_idx, [-1]), stop_gradient(g, rows), rows)


@lowers("index_select")
def index_select(g: Context, x: Value, dim: int, indices: Value) -> Value:
    picked = g.gather(_vector(x), _vector(indices), dim, **_STRICT)
    return picked if x.ndim else g.scalar(picked)


def _cropped(g: Context, x: Value, like: Value, but: int | None = None) -> Value:
    for axis in range(x.ndim):
        if axis != but and not g.same_size(g.dim(x, axis), g.dim(like, axis)):
            x = take_range(g, x, axis, 0, g.dim(like, axis))
    return x


@lowers("gather")
def gather(g: Context, x: Value, dim: int, indices: Value, sparse_grad: bool = False) -> Value:
    axis, places = axis_of(x, dim), _vector(indices)
    picked = g.gather_along_axis(_cropped(g, _vector(x), places, axis), places, axis, **_STRICT)
    return picked if indices.ndim else g.scalar(picked)


@lowers("nonzero")
def nonzero(g: Context, x: Value) -> Value:
    return g.non_zero(x)


@lowers("masked_select")
def masked_select(g: Context, x: Value, mask: Value) -> Value:
    x = g.expanded(x, mask)
    return g.gather_nd(_vector(x), g.non_zero(_vector(g.expanded(mask, x))))


@lowers("masked_scatter")
def masked_scatter(g: Context, x: Value, mask: Value, source: Value) -> Value:
    if 0 in source.shape:
        raise CompileError("a source without elements is not supported")
    x = _vector(g.expanded(x, mask) if mask.ndim else x)
    flags = g.expanded(_vector(mask), x).reshape(-1)
    places = g.select(flags, g.cumsum(flags.astype("int32"), 0, True), 0)
    mixed = g.select(flags, g.gather(source.reshape(-1), places), x.reshape(-1))
    return g.shaped(mixed, g.dims(x) if g.result.ndim else [])


@lowers("repeat_interleave.Tensor")
def repeat_places(g: Context, counts: Value, output_size: Size | None = None) -> Value:
    """Each place, as often as its count says."""
    ends = g.cumsum(g.to(counts, "int32"), 0)
    steps = g.count_to(ends[-1] if output_size is None else output_size)
    return g.reduce_sum((ends <= steps[:, None]).astype("int32"), [1])


def _by_axis(g: Context, indices: Sequence[Value | None]) -> dict[int, Value]:
    """The integers that index each axis. A mask stands for those of its true elements."""
    found: dict[int, Value] = {}
    axis = 0
    for index in indices:
        if index is None or index.dtype not in ("bool", "uint8"):
            found |= {} if index is None else {axis: g.to(index, "int32")}
            axis += 1
            continue
        if index.ndim == 0:
            raise CompileError("a mask without an axis is not supported")
        places = g.non_zero(index)
        found |= {axis + column: places[:, column] for column in range(index.ndim)}
        axis += index.ndim
    return found


def _stacked(g: Context, indices: Sequence[Value]) -> Value:
    # Their sum has the shape that they broadcast to.
    like = functools.reduce(g.add, indices)
    return g.stack([g.expanded(index, like) if like.ndim else index for index in indices], -1)


def _result_order(axes: list[int], count: int, rank: int) -> list[int]:
    """Where a result with the `count` axes of the indices first has each axis of PyTorch's."""
    lead = axes[0] if axes == list(range(axes[0], axes[-1] + 1)) else 0
    return [*range(count, count + lead), *range(count), *range(count + lead, rank)]


def _turned(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else x.transpose(list(order))


@lowers("index.Tensor _unsafe_index.Tensor")
def index(g: Context, x: Value, indices: Sequence[Value | None]) -> Value:
    found = _by_axis(g, indices)
    axes = list(found)
    if len(axes) == 1:
        return g.gather(x, found[axes[0]], axes[0])
    places = _stacked(g, list(found.values()))
    picked = g.gather_nd(_turned(x, [*axes, *(a for a in range(x.ndim) if a not in axes)]), places)
    return _turned(picked, _result_order(axes, places.ndim - 1, picked.ndim))


def _spread_over(g: Context, updates: Value, sizes: Sequence[Size]) -> Value:
    updates = updates[(0,) * (updates.ndim - len(sizes))] if updates.ndim > len(sizes) else updates
    return broadcast_to(g, updates, g.vector(*sizes)) if sizes else updates


def _scatter(g: Context, kind: str, x: Value, places: Value, updates: Value, **how: Any) -> Value:
    """MIL scatters only floats and int32."""
    return g.op(kind, g.number_like(x), places, g.number_like(updates), **how)


@lowers("index_put _unsafe_index_put")
def index_put(
    g: Context, x: Value, indices: Sequence[Any], updates: Value, accumulate: bool = False
) -> Value:
    mode, mask = "add" if accumulate else "update", indices[0]
    is_mask = len(indices) == 1 and mask.dtype == "bool"
    if is_mask and not accumulate and set(updates.shape) <= {1}:
        return g.select(mask[(..., *[None] * (x.ndim - mask.ndim))], g.scalar(updates), x)
    found = _by_axis(g, indices)
    axes, dims = list(found), g.dims(x)
    if len(axes) == 1 and found[axes[0]].ndim == 1:
        dims[axes[0]] = g.dims(found[axes[0]])[0]
        updates = _spread_over(g, updates, dims)
        return _scatter(g, "scatter", x, found[axes[0]], updates, axis=axes[0], mode=mode)
    places = _stacked(g, list(found.values()))
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
    sizes = [*g.dims(places)[:-1], *(dims[axis] for axis in order[len(axes) :])]
    theirs = _result_order(axes, places.ndim - 1, len(sizes))
    updates = _spread_over(g, updates, [sizes[axis] for axis in theirs])
    updates = _turned(updates, np.argsort(theirs).tolist())
    if places.ndim == 1:
        places, updates = places[None], updates[None]
    changed = _scatter(g, "scatter_nd", _turned(x, order), places, updates, mode=mode)
    return _turned(changed, np.argsort(order).tolist())


@lowers("index_copy")
def index_copy(
    g: Context, x: Value, dim: int, indices: Value, updates: Value, mode: str = "update"
) -> Value:
    how = {"axis": axis_of(x, dim), "mode": mode, **_STRICT}
    changed = _scatter(g, "scatter", _vector(x), _vector(indices), _vector(updates), **how)
    return changed if x.ndim else g.scalar(changed)


@lowers("index_add")
def index_add(
    g: Context, x: Value, dim: int, indices: Value, updates: Value, alpha: Any = 1
) -> Value:
    return index_copy(g, x, dim, indices, g.number_like(updates) * g.number_like(alpha), "add")


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(
    g: Context, x: Value, dim: int, indices: Value, updates: Any, reduce: str | None = None
) -> Value:
    if 0 in indices.shape:
        return x
    mode = "update" if reduce is None else choose("the reduction", reduce, _REDUCTIONS)
    axis, data, places = axis_of(x, dim), _vector(x), _vector(indices)
    if isinstance(updates, Value):
        updates = _cropped(g, _vector(updates), places)
    else:
        updates = g.expanded(
            g.typed(updates if x.dtype.kind == "f" else int(updates), x.dtype), places
        )
    others = [other for other in range(data.ndim) if other != axis]
    if all(g.same_size(g.dim(data, other), g.dim(places, other)) for other in others):
        y = _scatter(
            g, "scatter_along_axis", data, places, updates, axis=axis, mode=mode, **_STRICT
        )
    else:
        counts = [g.along(g.count_to(g.dim(places, other)), other, data.ndim) for other in others]
        counts.insert(axis, places)
        y = _scatter(g, "scatter_nd", data, _stacked(g, counts), updates, mode=mode, **_STRICT)
    return y if x.ndim else g.scalar(y)


lowers("scatter_add")(
    lambda g, x, dim, indices, updates: scatter(g, x, dim, indices, updates, "sum")
)


@lowers("scatter_reduce.two")
def scatter_reduce(
    g: Context,
    x: Value,
    dim: int,
    indices: Value,
    updates: Value,
    reduce: str,
    include_self: bool = True,
) -> Value:
    if not include_self:
        raise CompileError("include_self=False is not supported")
    return scatter(g, x, dim, indices, updates, reduce)


@lowers("slice_scatter")
def slice_scatter(
    g: Context,
    x: Value,
    update: Value,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Value:
    if 0 in update.shape:
        return x
    axis, size = axis_of(x, dim), g.dim(x, dim)
    first = g.as_value(
        start if isinstance(start, Value) else max(-NO_LIMIT, min(start or 0, NO_LIMIT))
    )
    first = g.select(first < 0, g.maximum(first + size, 0), first)
    is_along = np.arange(x.ndim) == axis
    begin = g.select(is_along, first, 0)
    last = g.select(is_along, first + (g.dim(update, axis) - 1) * step + 1, g.shape(x))
    strides = np.where(is_along, step, 1)
    return g.slice_update(g.number_like(x), g.number_like(update), begin, last, strides)


@lowers("select_scatter")
def select_scatter(g: Context, x: Value, update: Value, dim: int, index: Size) -> Value:
    return slice_scatter(g, x, g.expand_dims(update, [dim]), dim, index)


@lowers("unfold")
def unfold(g: Context, x: Value, dim: int, size: int, step: int) -> Value:
    if x.ndim == 0:
        return x[None]
    axis = axis_of(x, dim)
    framed = g.sliding_windows(x, axis, size, step)
    return _turned(framed, [*range(axis + 1), *range(axis + 2, framed.ndim), axis + 1])


@lowers("diagonal")
def diagonal(g: Context, x: Value, offset: int = 0, first: int = 0, second: int = 1) -> Value:
    axes, starts = [axis_of(x, first), axis_of(x, second)], [max(-offset, 0), max(offset, 0)]
    steps = g.count_to(g.minimum(g.dim(x, first) - starts[0], g.dim(x, second) - starts[1]))
    x = _turned(x, [*axes, *(axis for axis in range(x.ndim) if axis not in axes)])
    picked = g.gather_nd(x, steps[:, None] + starts)
    return _turned(picked, [*range(1, picked.ndim), 0])


@lowers("diagonal_scatter")
def diagonal_scatter(
    g: Context, x: Value, update: Value, offset: int = 0, first: int = 0, second: int = 1
) -> Value:
    order = [axis_of(x, first), axis_of(x, second)]
    order += [axis for axis in range(x.ndim) if axis not in order]
    if 0 in update.shape:
        return x
    places = g.count_to(g.dim(update, -1))[:, None] + np.array([max(-offset, 0), max(offset, 0)])
    rows = _turned(update, [update.ndim - 1, *range(update.ndim - 1)])
    changed = _scatter(g, "scatter_nd", _turned(x, order), places, rows, mode="update")
    return _turned(changed, np.argsort(order).tolist())


@lowers("topk")
def topk(
    g: Context, x: Value, count: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Value]:
    if x.ndim == 0:
        return [x, g.constant(0)]
    return g.several(
        "topk", x if x.dtype.kind == "f" else g.to(x, "int32"), count, dim, not largest
    )


@lowers("sort sort.stable")
def sort(
    g: Context, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> list[Value]:
    return topk(g, x, g.dims(x)[dim] if x.ndim else 1, dim, descending)
