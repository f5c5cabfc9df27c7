"""Convolution and pooling."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ....graph import Value
from ...common.arithmetic import float_power
from ...common.windows import (
    average_pool,
    centred,
    conv,
    conv_transpose,
    explicit_window,
    pool,
    suits_mil,
    taps_of,
    window_of,
    window_sums,
)
from .._context import Context
from .._registry import lowers


@lowers("Col2Im")
def col2im(g: Context, x: Value, image: Value, block: Value, **attributes: Any) -> Value:
    """Each element of each block is added to its place in the padded image."""
    count = g.size(image, 0)
    w = window_of([1] * count, **attributes)
    padded = image + np.add(w.pads[:count], w.pads[count:])
    places = g.constant(0)
    for axis, (stride, dilation) in enumerate(zip(w.strides, w.dilations, strict=True)):
        within = g.count_to(block[axis]) * dilation
        end = padded[axis] - (block[axis] - 1) * dilation
        starts = g.along(g.range_1d(start=0, end=end, step=stride), count + axis, 2 * count)
        places = places * padded[axis] + g.along(within, axis, 2 * count) + starts
    outer = g.vector(g.dim(x, 0), g.dim(x, 1) // g.product(block))
    zeros = g.filled(g.vector(outer, g.product(padded)), 0, x.dtype)
    sums = g.scatter(zeros, places.reshape(-1), g.reshaped(x, outer, -1), 2, "add")
    cuts = (slice(w.pads[axis], -w.pads[count + axis] or None) for axis in range(count))
    return g.reshaped(sums, outer, padded)[(..., *cuts)]


def _flat_places(g: Context, x: Value, column_major: int) -> Value:
    dims = g.shape(x)
    places = g.count_to(g.product(dims))
    if not column_major:
        return g.reshaped(places, dims)
    turned = g.reshaped(places, dims[:2], dims[:1:-1])
    return turned.transpose(0, 1, *range(x.ndim - 1, 1, -1))


@lowers("MaxPool")
def max_pool(
    g: Context, x: Value, *, ceil_mode: int = 0, storage_order: int = 0, **attributes: Any
) -> list[Value]:
    w = window_of(**attributes)
    # ONNX splits negative padding equally for SAME_LOWER too, where ONNX Runtime is off by one.
    crop = replace(w, pad_type="same") if w.pad_type == "same_lower" else w
    floats = centred(g, x if x.dtype.kind == "f" else x.astype("float32"), crop)
    if suits_mil(x, w) and g.output_count == 1:
        return [g.to(pool(g, "max_pool", floats, w, ceil_mode), x.dtype)]
    explicit = explicit_window(g, floats, w, ceil_mode)
    taps = g.stack(taps_of(g, floats, explicit, -np.inf), 0)
    results = [g.to(g.reduce_max(taps, [0]), x.dtype)]
    if g.output_count > 1:
        places = g.stack(
            taps_of(g, centred(g, _flat_places(g, x, storage_order), crop), explicit, 0), 0
        )
        results.append(g.gather_along_axis(places, g.reduce_argmax(taps, 0, True), 0)[0])
    return results


@lowers("LpPool")
def lp_pool(g: Context, x: Value, *, ceil_mode: int = 0, p: int = 2, **attributes: Any) -> Value:
    w = window_of(**attributes)
    x = centred(g, x, w)
    if p == 2 and suits_mil(x, w) and x.ndim < 5:
        return pool(g, "l2_pool", x, w, ceil_mode)
    sums = window_sums(g, abs(x) ** p, explicit_window(g, x, w, ceil_mode))
    return float_power(g, sums, g.constant(1 / p))


def _globally(g: Context, kind: str, x: Value) -> Value:
    return g.op(kind, x, list(range(2, x.ndim)), True) if x.ndim > 2 else x


@lowers("GlobalAveragePool")
def global_average_pool(g: Context, x: Value) -> Value:
    return _globally(g, "reduce_mean", x)


@lowers("GlobalMaxPool")
def global_max_pool(g: Context, x: Value) -> Value:
    return _globally(g, "reduce_max", x)


@lowers("GlobalLpPool")
def global_lp_pool(g: Context, x: Value, *, p: int = 2) -> Value:
    return float_power(g, _globally(g, "reduce_sum", abs(x) ** p), g.constant(1 / p))


lowers("Conv")(conv)
lowers("ConvTranspose")(conv_transpose)
lowers("AveragePool")(average_pool)
