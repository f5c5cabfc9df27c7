"""Ops that only move elements."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ... import _core
from ..._errors import CompileError
from ...graph import Value
from .node import Gradients, Node, rule
from .shaping import along, dims, resized, shaped, spread, total, zeros_like


@rule("expand_dims", "flatten2d", "reshape", "squeeze")
def _reshape(n: Node, dy: Value) -> Gradients:
    return {"x": shaped(dy, dims(n["x"]))}


@rule("transpose")
def _transpose(n: Node, dy: Value) -> Gradients:
    return {"x": dy.transpose(np.argsort(np.mod(n.setting("perm"), dy.ndim)))}


@rule("reverse", "band_part")
def _own_adjoint(n: Node, dy: Value) -> Gradients:
    settings = {name: n[name] for name in n.arguments if name != "x"}
    return {"x": n.g.call(n.op.kind, [dy], settings)[0]}


_INVERSES = {
    "depth_to_space": ("space_to_depth", "block_size"),
    "space_to_depth": ("depth_to_space", "block_size"),
    "pixel_shuffle": ("pixel_unshuffle", "upscale_factor"),
    "pixel_unshuffle": ("pixel_shuffle", "downscale_factor"),
}


@rule(*_INVERSES)
def _shuffle(n: Node, dy: Value) -> Gradients:
    inverse, factor = _INVERSES[n.op.kind]
    return {"x": n.g.op(inverse, dy, n.setting(factor))}


@rule("concat", "stack")
def _join(n: Node, dy: Value) -> Gradients:
    values, (axis,) = n.arguments["values"], n.axes("axis", dy)
    if "interleave" in n and n.setting("interleave"):
        parts = [slice(first, None, len(values)) for first in range(len(values))]
    else:
        sizes = [dims(value)[axis] if value.ndim == dy.ndim else 1 for value in values]
        parts = [slice(*pair) for pair in itertools.pairwise([0, *itertools.accumulate(sizes)])]
    pairs = zip(parts, values, strict=True)
    return {"values": [shaped(along(dy, axis, part), dims(value)) for part, value in pairs]}


@rule("split")
def _split(n: Node, _: Value) -> Gradients:
    pairs = zip(n.upstream, n.results, strict=True)
    parts = [zeros_like(result) if dy is None else dy for dy, result in pairs]
    return {"x": n.g.concat(parts, n["axis"])}


def _sum_repeats(dy: Value, axis: int, outer: int, inner: int) -> Value:
    """Sum the copies along an axis that holds `outer` blocks, each of copies of `inner` items."""
    shape = dims(dy)
    if shape[axis] == outer * inner:
        return dy
    copies = dy.reshape(math.prod(shape[:axis]) * outer, -1, inner * math.prod(shape[axis + 1 :]))
    shape[axis] = outer * inner
    return total(copies, [1]).reshape(shape)


@rule("tile")
def _tile(n: Node, dy: Value) -> Gradients:
    for axis, size in enumerate(dims(n["x"])):
        dy = _sum_repeats(dy, axis, 1, size)
    return {"x": dy}


@rule("upsample_nearest_neighbor")
def _upsample(n: Node, dy: Value) -> Gradients:
    if n.setting("scale_factor_height") % 1 or n.setting("scale_factor_width") % 1:
        raise CompileError("its scale factors would have to be whole numbers")
    for axis in (dy.ndim - 2, dy.ndim - 1):
        dy = _sum_repeats(dy, axis, dims(n["x"])[axis], 1)
    return {"x": dy}


@rule("slice_by_index", "slice_by_size")
def _slice(n: Node, dy: Value) -> Gradients:
    for bound in {"begin", "end", "size"} & n.arguments.keys():
        n.setting(bound)
    axes = _core.slice_axes(n.op)
    if 0 in dims(dy):
        return {"x": zeros_like(n["x"])}
    dy = shaped(dy, [count for _, _, count in axes])
    for axis, (begin, stride, count) in enumerate(axes):
        if stride < 0:
            dy, begin = n.g.reverse(dy, axes=[axis]), begin + (count - 1) * stride
        dy = spread(dy, axis, dims(n["x"])[axis], begin, abs(stride))
    return {"x": dy}


@rule("pad")
def _pad(n: Node, dy: Value) -> Gradients:
    amounts = np.reshape(n.setting("pad"), (-1, 2)).tolist()
    if n.setting("mode") == "constant":
        return {"x": resized(dy, [(-before, -after) for before, after in amounts])}
    for axis, (before, after) in enumerate(amounts, dy.ndim - len(amounts)):
        size, padded = dims(n["x"])[axis], dy
        dy = along(padded, axis, slice(before, before + size))
        # Each border's width and start, and where in `x` its mirror image and its edge lie.
        borders = (before, 0, 1, 0), (after, before + size, size - 1 - after, size - 1)
        for width, start, image, edge in borders:
            if width:
                border = along(padded, axis, slice(start, start + width))
                if n.setting("mode") == "reflect":
                    dy = dy + spread(n.g.reverse(border, axes=[axis]), axis, size, image)
                else:
                    dy = dy + spread(total(border, [axis]), axis, size, edge)
    return {"x": dy}


@rule("gather", "gather_along_axis", "gather_nd")
def _gather(n: Node, dy: Value) -> Gradients:
    if "batch_dims" in n and n.setting("batch_dims") != 0:
        raise CompileError("its batch_dims would have to be 0")
    x, indices = n["x"], n["indices"].astype("int32")
    if n.op.kind == "gather_nd":
        return {"x": n.g.scatter_nd(zeros_like(x), indices, dy, mode="add")}
    (axis,) = n.axes("axis", x)
    if n.op.kind == "gather":
        indices = indices.reshape(-1)
        dy = shaped(dy, [*dims(x)[:axis], *dims(indices), *dims(x)[axis + 1 :]])
    scatter = n.op.kind.replace("gather", "scatter")
    return {"x": n.g.op(scatter, zeros_like(x), indices, dy, axis=axis, mode="add")}
