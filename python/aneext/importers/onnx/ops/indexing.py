"""Gathers, scatters and selection."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ....graph import Value
from ...common.checks import choose, normal_axis
from ...common.shapes import broadcast_to
from ...common.slicing import take_range
from .._context import Context
from .._registry import lowers

_MODES = {"none": "update", "add": "add", "mul": "mul", "max": "max", "min": "min", "mean": "add"}


@lowers("Gather")
def gather(g: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = normal_axis(axis, x.ndim)
    index = g.number(indices)
    if index is not None and indices.ndim == 0:
        return x[(*[slice(None)] * axis, int(index))]
    return g.gather(x, indices, axis)


@lowers("GatherElements")
def gather_elements(g: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    for other in set(range(x.ndim)) - {normal_axis(axis, x.ndim)}:
        if not g.same_size(g.dim(x, other), g.dim(indices, other)):
            x = take_range(g, x, other, 0, g.dim(indices, other))
    return g.gather_along_axis(x, indices, axis)


@lowers("GatherND")
def gather_nd(g: Context, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return g.gather_nd(x, indices, batch_dims)


def _scatter(
    g: Context, scatter: Callable[..., Value], x: Value, updates: Value, reduction: str
) -> Value:
    mode = choose("reduction", reduction, _MODES)
    if x.dtype == "bool" and mode == "add":
        mode = "max"  # The sum of bools is their "or".
    result = scatter(data=x, updates=updates, mode=mode)
    if reduction != "mean":
        return result
    zeros, ones = g.filled(g.shape(x), 0, x.dtype), g.filled(g.shape(updates), 1, x.dtype)
    counts = scatter(data=zeros, updates=ones, mode="add") + 1
    return result / counts if x.dtype.kind == "f" else result // counts


@lowers("ScatterElements", "Scatter")
def scatter_elements(
    g: Context, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = normal_axis(axis, x.ndim)
    others = [other for other in range(x.ndim) if other != axis]
    if all(g.same_size(g.dim(x, other), g.dim(indices, other)) for other in others):
        scatter = functools.partial(g.scatter_along_axis, indices=indices, axis=axis)
    else:
        places = [g.along(g.count_to(g.dim(indices, other)), other, x.ndim) for other in others]
        places = [broadcast_to(g, place, g.shape(indices)) for place in places]
        places.insert(axis, indices)
        scatter = functools.partial(g.scatter_nd, indices=g.stack(places, -1))
    return _scatter(g, scatter, x, updates, reduction)


@lowers("ScatterND")
def scatter_nd(
    g: Context, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    return _scatter(g, functools.partial(g.scatter_nd, indices=indices), x, updates, reduction)


@lowers("TensorScatter")
def tensor_scatter(
    g: Context,
    cache: Value,
    update: Value,
    starts: Any = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    places = g.along(g.count_to(g.dim(update, axis)), axis, cache.ndim)
    if starts is not None:
        places += g.along(starts, 0, cache.ndim)
    if choose("mode", mode, {"linear": False, "circular": True}):
        places %= g.dim(cache, axis)
    indices = broadcast_to(g, places, g.shape(update))
    return g.scatter_along_axis(cache, indices, update, axis, "update")


@lowers("OneHot")
def one_hot(g: Context, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis = normal_axis(axis, indices.ndim + 1)
    depth, indices = g.to(g.scalar(depth), "int32"), g.to(indices, "int32")
    classes = g.along(g.count_to(depth), axis, indices.ndim + 1)
    chosen = g.expand_dims(indices + g.select(indices < 0, depth, 0), [axis])
    return g.select(chosen == classes, values[1], values[0])


@lowers("NonZero")
def non_zero(g: Context, x: Value) -> Value:
    return g.non_zero(x).T


@lowers("Compress")
def compress(g: Context, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return g.gather(x.reshape(-1) if axis is None else x, g.non_zero(condition)[:, 0], axis or 0)


@lowers("TopK", widen=True)
def top_k(
    g: Context,
    x: Value,
    count: Value | None = None,
    *,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
    k: int | None = None,
) -> list[Value]:
    return g.several("topk", x, k if count is None else g.scalar(count), axis, not largest)
