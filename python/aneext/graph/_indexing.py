"""NumPy's indexing, as slices and gathers."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ._origin import error_here

if TYPE_CHECKING:
    from ._builder import Builder
    from ._value import Value


def _is_integer(item: Any) -> bool:
    return isinstance(item, (int, np.integer)) and not isinstance(item, bool)


def _is_array(item: Any) -> bool:
    return not (item is None or item is ... or isinstance(item, slice) or _is_integer(item))


def _one_item_per_axis(items: list[Any], rank: int) -> list[Any]:
    dots = [place for place, item in enumerate(items) if item is ...]
    missing = rank - sum(item is not None and item is not ... for item in items)
    if len(dots) > 1:
        raise error_here("an index can have only one ellipsis")
    if missing < 0:
        raise error_here(f"too many indices for a value of rank {rank}")
    place = dots[0] if dots else len(items)
    return [*items[:place], *[slice(None)] * missing, *items[place + 1 :]]


def _bound(value: Any, default: int) -> int:
    if value is not None and not _is_integer(value):
        raise error_here("a slice's bounds must be integers; slice_by_index takes computed ones")
    return default if value is None else max(-(2**31), min(operator.index(value), 2**31 - 1))


def _slice(g: Builder, x: Value, items: list[Any]) -> Value:
    if all(isinstance(item, slice) and item == slice(None) for item in items):
        return x
    slices = []
    for axis, (item, size) in enumerate(zip(items, x.shape, strict=True)):
        if _is_integer(item) and size is not None and not -size <= item < size:
            raise error_here(f"index {item} is out of range for axis {axis} of size {size}")
        slices.append(slice(item, int(item) + 1 or None) if _is_integer(item) else item)
    return g.slice_by_index(
        x,
        begin=[_bound(item.start, 0) for item in slices],
        end=[_bound(item.stop, 0) for item in slices],
        stride=[_bound(item.step, 1) for item in slices],
        begin_mask=[item.start is None for item in slices],
        end_mask=[item.stop is None for item in slices],
        squeeze_mask=[_is_integer(item) for item in items],
    )


def index(g: Builder, x: Value, key: Any) -> Value:
    """`x[key]`, for integers, slices, None, an ellipsis and at most one array of integers."""
    written = list(key) if isinstance(key, tuple) else [key]
    items = _one_item_per_axis(written, x.ndim)
    arrays = [item for item in items if _is_array(item)]
    if len(arrays) > 1:
        raise error_here("an index can have only one array; gather_nd takes several")
    basic = [slice(None) if _is_array(item) else item for item in items if item is not None]
    result = _slice(g, x, basic)
    kept = [item for item in items if not _is_integer(item)]
    if added := [axis for axis, item in enumerate(kept) if item is None]:
        result = g.expand_dims(result, axes=added)
    if not arrays:
        return result

    axis = next(axis for axis, item in enumerate(kept) if _is_array(item))
    result = g.gather(result, indices=arrays[0], axis=axis)
    # NumPy puts the array's axes first when a slice parts it from an integer.
    picks = [place for place, item in enumerate(written) if _is_array(item) or _is_integer(item)]
    if picks[-1] - picks[0] >= len(picks):
        moved = range(axis, axis + result.ndim - len(kept) + 1)
        result = result.transpose([*moved, *(a for a in range(result.ndim) if a not in moved)])
    return result
