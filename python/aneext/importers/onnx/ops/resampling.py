"""Resizing and sampling of images."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._errors import CompileError
from ....graph import Value
from ...common.checks import choose, normal_axis
from ...common.resizing import FILTERS, Resizer
from ...common.shapes import broadcast_to
from .._context import Context
from .._registry import lowers

_MOST_GRID_AXES = 4  # Each one multiplies the ops that sample the grid.


def _given(value: Value | None) -> Any:
    return None if value is None or value.shape == (0,) else value


@lowers("Resize")
def resize(
    g: Context,
    x: Value,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **attributes: Any,
) -> Value:
    if g.opset < 11:
        return upsample(g, x, roi, **attributes)
    return _resize(
        Resizer(g, **attributes),
        x,
        _given(roi),
        _given(scales),
        _given(sizes),
        axes,
        keep_aspect_ratio_policy,
    )


@lowers("Upsample")
def upsample(
    g: Context, x: Value, factors: Any = None, *, mode: str = "nearest", scales: Any = None
) -> Value:
    rounding = "before opset 11" if g.opset < 11 else "floor"
    resizer = Resizer(g, mode.replace("bilinear", "linear"), "asymmetric", rounding)
    return _resize(resizer, x, None, g.constant(scales) if factors is None else factors)


def _resize(
    resizer: Resizer,
    x: Value,
    roi: Any,
    scales: Any,
    sizes: Any = None,
    axes: Sequence[int] | None = None,
    policy: str = "stretch",
) -> Value:
    g = resizer.g
    if (scales is None) == (sizes is None):
        raise CompileError("it needs either scales or sizes")
    axes = [normal_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    if g.length(sizes if scales is None else scales) != len(axes):
        raise CompileError(f"it needs a scale or a size for each of {len(axes)} axes")
    dims = g.gather(g.shape(x), axes)
    lengths = dims.astype("float32")
    common = choose("policy", policy, {"stretch": "", "not_larger": "min", "not_smaller": "max"})
    if sizes is not None and common:
        ratio = g.op(f"reduce_{common}", sizes.astype("float32") / lengths)
        sizes, scales = (
            g.floor(ratio * lengths + 0.5).astype("int32"),
            g.stack([ratio] * len(axes), 0),
        )
    crops = resizer.coordinate_transformation_mode == "tf_crop_and_resize"

    steps = []
    factors: list[float | None] = [1] * x.ndim
    for index, axis in enumerate(axes):
        length = dims[index].astype("float32")
        extent = sizes[index].astype("float32") if scales is None else length * scales[index]
        scale = extent / length if scales is None else scales[index]
        count = extent.astype("int32") if sizes is None else sizes[index]
        box = g.to(roi, "float32")[index :: len(axes)] if crops else None
        factors[axis] = 1 if scales is None and g.same_size(count, dims[index]) else g.number(scale)
        if factors[axis] != 1 or crops:
            steps.append((axis, count, scale, box))
    if (whole := resizer.upsampled(x, factors)) is not None:
        return whole
    y = x if resizer.mode == "nearest" or x.dtype.kind == "f" else x.astype("float32")
    for step in steps:
        y = resizer.resize_axis(y, *step)
    if y.dtype == x.dtype:
        return y
    return g.clip(g.round(y), int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max)).astype(
        x.dtype
    )


def _reflected(g: Context, places: Value, size: Value, align_corners: int) -> Value:
    low, span = (0.0, g.maximum(size - 1, 1)) if align_corners else (-0.5, size)
    return low + span - abs((places - low) % (2 * span) - span)


def _grid_taps(
    g: Context, grid: Value, size: Value, mode: str, padding: str, align_corners: int
) -> list[tuple[Value, Value]]:
    """The indices and weights of the samples along one axis."""
    centres = (grid + 1) / 2 * (size - 1) if align_corners else ((grid + 1) * size - 1) / 2
    if mode == "nearest":
        taps = [(g.round(centres), g.filled(g.shape(centres), 1, "float32"))]
    else:
        weigh, radius = choose("mode", mode, FILTERS)
        around = [g.floor(centres) + offset for offset in range(1 - radius, radius + 1)]
        taps = [(places, weigh(g, places - centres, -0.75)) for places in around]
    result = []
    for places, weights in taps:
        if padding == "zeros":
            weights = g.select((places >= 0) & (places < size), weights, 0)
        elif padding == "reflection":
            places = _reflected(g, places, size, align_corners)
        result.append((g.minimum(g.maximum(places, 0), size - 1).astype("int32"), weights))
    return result


@lowers("GridSample")
def grid_sample(
    g: Context,
    x: Value,
    grid: Value,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Value:
    mode = mode.removeprefix("bi")
    paddings = {"zeros": "constant", "border": "border", "reflection": "reflection"}
    padding = choose("padding_mode", padding_mode, paddings)
    if x.ndim == 4 and mode == "linear" and padding_mode != "reflection":
        unit = "normalized_minus_one_to_one"
        return g.resample(x, grid, "bilinear", padding, 0.0, unit, bool(align_corners))
    count, dims = x.ndim - 2, g.shape(x)
    if count > _MOST_GRID_AXES:
        raise CompileError(f"a grid of over {_MOST_GRID_AXES} axes is not supported")
    points = g.reshaped(g.to(grid, "float32"), dims[0], -1, count)
    sizes = dims[2:].astype("float32")
    axes = [
        _grid_taps(g, points[..., count - 1 - axis], sizes[axis], mode, padding_mode, align_corners)
        for axis in range(count)
    ]
    pixels = g.to(x, "float32").transpose(0, *range(2, x.ndim), 1)
    terms = []
    for taps in itertools.product(*axes):
        samples = g.gather_nd(pixels, g.stack([index for index, _ in taps], -1), 1)
        terms.append(samples * functools.reduce(g.mul, [weight for _, weight in taps])[..., None])
    total = functools.reduce(g.add, terms).transpose(0, 2, 1)
    return g.to(g.reshaped(total, dims[:2], g.shape(grid)[1:-1]), x.dtype)


@lowers("AffineGrid")
def affine_grid(g: Context, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    dims = size[2:]
    count = g.length(dims)
    coordinates = [g.filled(dims, 1, "float32")]
    for axis in range(count):
        steps, length = g.count_to(dims[axis]).astype("float32"), dims[axis].astype("float32")
        share = steps / g.maximum(length - 1, 1) if align_corners else (steps + 0.5) / length
        coordinates.insert(0, broadcast_to(g, g.along(2 * share - 1, axis, count), dims))
    points = g.to(g.stack(coordinates, -1).reshape(-1, count + 1), theta.dtype)
    return g.reshaped(g.matmul(points, theta, transpose_y=True), g.dim(theta, 0), dims, count)
