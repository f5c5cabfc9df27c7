"""Ops that reshape, cut, join and copy tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ...._errors import CompileError
from ....graph._training import stop_gradient
from ....graph._value import Value
from ...common.checks import choose
from ...common.shapes import broadcast_to
from ...common.slicing import NO_LIMIT, pad_axes, slice_axes, take_range
from .._context import Context, Size, axis_of
from .._registry import lowers

_SAME = """alias clone contiguous lift_fresh lift_fresh_copy resolve_conj resolve_neg
    _to_copy to.device to.dtype to.dtype_layout to.other type_as"""


@lowers(_SAME)
@lowers("convert_element_type", "prims")
def same(g: Context, x: Value, *how: Any, copy: bool = False) -> Value:
    return x


@lowers("detach")
def detach(g: Context, x: Value) -> Value:
    return stop_gradient(g, x)


@lowers("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(g: Context, x: Value, share: float, train: bool) -> Value:
    if train and share > 0:
        raise CompileError("the model is in training mode; call its eval() first")
    return x


@lowers("native_dropout")
def native_dropout(g: Context, x: Value, share: float, train: bool | None) -> list[Value]:
    return [dropout(g, x, share, train is not False)]


@lowers("copy")
def copy(g: Context, x: Value, source: Any, non_blocking: bool = False) -> Value:
    source = g.typed(source, x.dtype)
    return g.expanded(source[(0,) * (source.ndim - x.ndim)] if source.ndim > x.ndim else source, x)


@lowers("view reshape _unsafe_view view_copy")
def reshape(g: Context, x: Value, sizes: Sequence[Size]) -> Value:
    return g.shaped(x, sizes)


@lowers("view_as reshape_as")
def reshape_as(g: Context, x: Value, like: Value) -> Value:
    return g.shaped(x, g.dims(like))


@lowers("flatten.using_ints")
def flatten(g: Context, x: Value, first: int = 0, last: int = -1) -> Value:
    dims, first, end = g.dims(x), axis_of(x, first), axis_of(x, last) + 1
    return g.shaped(x, [*dims[:first], math.prod(dims[first:end]), *dims[end:]])


@lowers("unflatten.int")
def unflatten(g: Context, x: Value, dim: int, sizes: Sequence[Size]) -> Value:
    dims, axis = g.dims(x), axis_of(x, dim)
    return g.shaped(x, [*dims[:axis], *sizes, *dims[axis + 1 :]])


@lowers("unsqueeze")
def unsqueeze(g: Context, x: Value, dim: int) -> Value:
    return g.expand_dims(x, [dim])


@lowers("squeeze squeeze.dim squeeze.dims")
def squeeze(g: Context, x: Value, dim: int | Sequence[int] | None = None) -> Value:
    named = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = [axis_of(x, axis) for axis in named if x.ndim and x.shape[axis] == 1]
    for axis in named:
        if x.ndim and x.shape[axis] is None:
            g.require(g.dim(x, axis) != 1, "the model was exported for an axis that squeeze keeps")
    return g.squeeze(x, axes) if axes else x


@lowers("permute")
def permute(g: Context, x: Value, order: Sequence[int]) -> Value:
    axes = [axis_of(x, axis) for axis in order]
    return x if axes == sorted(axes) else x.transpose(axes)


@lowers("transpose.int swapaxes swapdims")
def transpose(g: Context, x: Value, first: int, second: int) -> Value:
    order = list(range(max(x.ndim, 1)))
    order[first], order[second] = order[second], order[first]
    return permute(g, x, order)


lowers("t numpy_T")(lambda g, x: permute(g, x, range(x.ndim)[::-1]))
lowers("mT")(lambda g, x: transpose(g, x, -1, -2))


@lowers("expand broadcast_to")
def expand(g: Context, x: Value, sizes: Sequence[Size], implicit: bool = False) -> Value:
    if not sizes:
        return x
    x = g.with_rank(x, len(sizes))
    # PyTorch has shown that only an axis of size 1 grows.
    grows = [own == 1 and not _is(size, -1) for own, size in zip(x.shape, sizes, strict=True)]
    for axis, size in enumerate(sizes):
        is_free = x.shape[axis] is None and not _is(size, -1)
        if is_free and not g.same_size(g.dim(x, axis), g.as_value(size)):
            return broadcast_to(g, x, g.vector(*(1 if _is(n, -1) else n for n in sizes)))
    return _tiled(g, x, [size if flag else 1 for size, flag in zip(sizes, grows, strict=True)])


def _is(size: Size, number: int) -> bool:
    return isinstance(size, int) and size == number


def _tiled(g: Context, x: Value, counts: Sequence[Size]) -> Value:
    if all(_is(count, 1) for count in counts):
        return x
    pairs = zip(x.shape, counts, strict=True)
    dims = [
        own * count if own is not None and isinstance(count, int) else None for own, count in pairs
    ]
    return g.refined(g.tile(x, g.vector(*counts)), dims)


@lowers("expand_as")
def expand_as(g: Context, x: Value, like: Value) -> Value:
    return expand(g, x, g.dims(like))


@lowers("broadcast_in_dim", "prims")
def broadcast_in_dim(g: Context, x: Value, sizes: Sequence[Size], axes: Sequence[int]) -> Value:
    added = [axis for axis in range(len(sizes)) if axis not in axes]
    return expand(g, g.expand_dims(x, added) if added else x, sizes)


@lowers("repeat")
def repeat(g: Context, x: Value, counts: Sequence[Size]) -> Value:
    return _tiled(g, g.with_rank(x, len(counts)), counts)


@lowers("repeat_interleave.self_int")
def repeat_each(
    g: Context, x: Value, count: Size, dim: int | None = None, output_size: Any = None
) -> Value:
    x, axis = (x.reshape(-1), 0) if dim is None else (x, axis_of(x, dim))
    dims, counts = g.dims(x), [count if other == axis + 1 else 1 for other in range(x.ndim + 1)]
    dims[axis] = dims[axis] * count
    return g.shaped(_tiled(g, g.expand_dims(x, [axis + 1]), counts), dims)


@lowers("meshgrid meshgrid.indexing")
def meshgrid(g: Context, vectors: Sequence[Value], indexing: str = "ij") -> list[Value]:
    axes = list(range(len(vectors)))
    if indexing == "xy" and len(axes) > 1:
        axes[:2] = 1, 0
    rows = [x.reshape(-1) if x.ndim == 0 else x for x in vectors]
    sizes = [g.dims(rows[axis])[0] for axis in axes]
    return [expand(g, g.along(x, a, len(axes)), sizes) for x, a in zip(rows, axes, strict=True)]


def _bound(size: Size | None, default: int) -> Size:
    if isinstance(size, Value):
        return size
    return default if size is None else max(-NO_LIMIT, min(size, NO_LIMIT))


@lowers("slice.Tensor slice_copy.Tensor")
def slice_(
    g: Context, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: Size = 1
) -> Value:
    if isinstance(step, Value):
        raise CompileError("its step must be fixed")
    first, last = _bound(start, 0), _bound(end, NO_LIMIT)
    if _is(first, 0) and _is(last, NO_LIMIT) and step == 1:
        return x
    return slice_axes(
        g, x, g.vector(first), g.vector(last), [axis_of(x, dim)], [min(step, NO_LIMIT)]
    )


@lowers("narrow")
def narrow(g: Context, x: Value, dim: int, start: Size, length: Size) -> Value:
    first = g.as_value(start)
    first = g.select(first < 0, first + g.dim(x, dim), first)
    return take_range(g, x, dim, first, first + length)


@lowers("select.int select_copy.int")
def select(g: Context, x: Value, dim: int, index: Size) -> Value:
    if isinstance(index, Value):
        return g.gather(x, index, dim)
    return x[(*[slice(None)] * axis_of(x, dim), index)]


@lowers("unbind.int")
def unbind(g: Context, x: Value, dim: int = 0) -> list[Value]:
    return [select(g, x, dim, index) for index in range(len(g.inferred))]


@lowers("split_with_sizes split.sizes unsafe_split_with_sizes")
def split_with_sizes(g: Context, x: Value, sizes: Sequence[Size], dim: int = 0) -> list[Value]:
    if len(sizes) == 1:
        return [x]
    if all(isinstance(size, int) and size > 0 for size in sizes):
        return g.several("split", x, split_sizes=list(sizes), axis=dim)
    ends = [0, *itertools.accumulate(sizes)]
    return [take_range(g, x, dim, *bounds) for bounds in itertools.pairwise(ends)]


@lowers("split.Tensor unsafe_split.Tensor")
def split(g: Context, x: Value, size: Size, dim: int = 0) -> list[Value]:
    whole = len(g.inferred) - 1
    return split_with_sizes(g, x, [*[size] * whole, g.dims(x)[dim] - size * whole], dim)


@lowers("chunk unsafe_chunk")
def chunk(g: Context, x: Value, count: int, dim: int = 0) -> list[Value]:
    return split(g, x, (g.dims(x)[dim] + (count - 1)) // count, dim)


@lowers("cat concat concatenate")
def cat(g: Context, tensors: Sequence[Value], dim: int = 0) -> Value:
    pieces = [g.to(x, g.dtype) for x in tensors if x.shape != (0,) and x.shape[dim] != 0]
    return g.concat(pieces, dim) if len(pieces) > 1 else (pieces or tensors)[0]


@lowers("stack")
def stack(g: Context, tensors: Sequence[Value], dim: int = 0) -> Value:
    return g.stack([g.to(x, g.dtype) for x in tensors], dim)


@lowers("flip")
def flip(g: Context, x: Value, dims: Sequence[int]) -> Value:
    return g.reverse(x, list(dims)) if dims and x.ndim else x


@lowers("roll")
def roll(g: Context, x: Value, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Value:
    if not dims:
        return g.shaped(roll(g, x.reshape(-1), shifts, [0]), g.dims(x))
    for shift, dim in zip(shifts, dims, strict=True):
        at = -shift % g.dims(x)[dim]
        if not _is(at, 0):
            x = g.concat([take_range(g, x, dim, at, NO_LIMIT), take_range(g, x, dim, 0, at)], dim)
    return x


@lowers("diff")
def diff(
    g: Context, x: Value, count: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Value:
    if count:
        x = cat(g, [piece for piece in (prepend, x, append) if piece is not None], dim)
    for _ in range(count):
        later, earlier = take_range(g, x, dim, 1, NO_LIMIT), take_range(g, x, dim, 0, -1)
        x = later ^ earlier if x.dtype == "bool" else g.number_like(later) - g.number_like(earlier)
    return x


@lowers("pad")
def pad(
    g: Context, x: Value, amounts: Sequence[Size], mode: str = "constant", value: Any = None
) -> Value:
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    if not amounts:
        return x
    unpadded = [0] * (x.ndim - len(amounts) // 2)
    before, after = (g.vector(*unpadded, *amounts[side::2][::-1]) for side in (0, 1))
    filler = g.typed(value or 0, x.dtype) if mode == "constant" else None
    return pad_axes(g, x, before, after, choose("mode", mode, modes), filler)


lowers("constant_pad_nd")(lambda g, x, amounts, value=0: pad(g, x, amounts, "constant", value))
for _rank in "123":
    lowers(f"reflection_pad{_rank}d")(lambda g, x, amounts: pad(g, x, amounts, "reflect"))
    lowers(f"replication_pad{_rank}d")(lambda g, x, amounts: pad(g, x, amounts, "replicate"))


def _on_images(kind: str) -> Callable[..., Value]:
    def lower(g: Context, x: Value, factor: int) -> Value:
        dims = g.dims(x)
        y = g.op(kind, x if x.ndim == 4 else g.reshaped(x, -1, *dims[-3:]), factor)
        return y if x.ndim == 4 else g.shaped(y, [*dims[:-3], *g.dims(y)[1:]])

    return lower


lowers("pixel_shuffle")(_on_images("pixel_shuffle"))
lowers("pixel_unshuffle")(_on_images("pixel_unshuffle"))
