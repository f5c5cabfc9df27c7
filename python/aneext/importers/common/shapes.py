"""Arithmetic on shapes and axes that may be known only at the call."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._errors import CompileError
from ...graph import Value
from ...graph._folding import FoldingBuilder


def _hits(g: FoldingBuilder, axes: Value, rank: int) -> Value:
    """A row for each of `axes`, which is true at that axis. One that is out of range raises."""
    return g.gather(g.constant(np.eye(rank, dtype=np.int32)), axes.reshape(-1)) == 1


def axis_mask(g: FoldingBuilder, axes: Value, rank: int) -> Value:
    return g.reduce_sum(_hits(g, axes, rank).astype("int32"), [0]) > 0


def spread(g: FoldingBuilder, values: Value, axes: Value | None, others: Value) -> Value:
    """`others`, one for each axis, with `values` at `axes`; by default at the leading ones."""
    rank = g.length(others)
    if axes is None:
        return g.concat([values, others[g.length(values) :]], 0)
    hits = _hits(g, axes, rank).astype("int32")
    places = g.reduce_sum(hits * g.count_to(g.length(axes))[:, None], [0])
    return g.select(axis_mask(g, axes, rank), g.gather(values, places), others)


def positions_of(g: FoldingBuilder, mask: Value, count: int) -> Value:
    """Where the `count` true elements of a vector are."""
    seen = g.cumsum(mask.astype("int32"))
    return g.reduce_sum((seen <= g.count_to(count)[:, None]).astype("int32"), [1])


def broadcast_to(g: FoldingBuilder, x: Value, shape: Value) -> Value:
    """NumPy's broadcast of `x` with a tensor of that shape."""
    rank = max(x.ndim, g.length(shape))
    x, shape = g.with_rank(x, rank), g.vector([1] * (rank - g.length(shape)), shape)
    pairs = list(zip(x.shape, g.known_dims(shape), strict=True))
    if any(None not in pair and 1 not in pair and pair[0] != pair[1] for pair in pairs):
        raise CompileError(f"cannot broadcast {x.shape} to {tuple(dim for _, dim in pairs)}")
    dims = g.shape(x)
    repeats = g.select(dims == 1, shape, 1)
    if any(None in pair and 1 not in pair for pair in pairs):
        # Sizes that turn out to disagree give a count that `tile` refuses.
        repeats = g.select((dims == 1) | (shape == 1) | (dims == shape), repeats, -1)
    if g.ints(repeats) == [1] * rank:
        return x
    return g.refined(g.tile(x, repeats), [dim if own == 1 else own for own, dim in pairs])


def unflattened(g: FoldingBuilder, x: Value, dims: Value) -> Value:
    """`x` with these dimensions, even if it has fewer zeros, so that MIL would copy for one."""
    known = g.known_dims(dims)
    if None not in known:
        return g.filled(dims, 0, x.dtype) if 0 in known else g.reshaped(x, dims)
    exact = g.slice_by_size(g.reshape(x, dims), [0] * len(known), g.select(dims == 0, 0, -1))
    return g.refined(exact, known)


def around_axis(g: FoldingBuilder, x: Value, axis: Any, chosen: Any = True) -> Value:
    """`x` with rank 3 and `axis` in the middle; or with a new axis there, if it is not `chosen`."""
    dims, axes = g.shape(x), g.count_to(x.ndim)
    at_axis = (axes == axis) & chosen
    parts = (axes < axis, at_axis, (axes >= axis) & ~at_axis)
    return g.reshaped(x, *(g.product(g.select(part, dims, 1)) for part in parts))
