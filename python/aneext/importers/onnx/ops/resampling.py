"""Resizing and sampling of images."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...._errors import CompileError
from ....graph import Value
from .._context import Context
from .._registry import choose, lowers, normal_axis
from .._shapes import broadcast_to


def _triangle(g: Context, distance: Value, _: float) -> Value:
    return g.maximum(1 - abs(distance), 0)


def _cubic(g: Context, distance: Value, a: float) -> Value:
    d = abs(distance)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a
    return g.select(d <= 1, near, g.select(d < 2, far, 0))


# The weight of a sample by its distance, and the distance at which that ends.
_FILTERS = {"nearest": None, "linear": (_triangle, 1), "cubic": (_cubic, 2)}
_MOST_GRID_AXES = 4  # Each one multiplies the ops that sample the grid.


@dataclass
class _Resizer:
    g: Context
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    antialias: int = 0

    def centres(self, size: Value, count: Value, scale: Value, extent: Value, box: Any) -> Value:
        """Where each of `count` outputs lies in an axis. `extent` is `count` before rounding."""
        g, i = self.g, self.g.count_to(count).astype("float32")
        halfway = (i + 0.5) / scale - 0.5
        lost = 1 - count.astype("float32") / extent
        share = i * (size - 1) / g.maximum(count - 1, 1).astype("float32")
        forms: dict[str, Callable[[], Value]] = {
            "half_pixel": lambda: halfway,
            "half_pixel_symmetric": lambda: size / 2 * lost + halfway,
            "pytorch_half_pixel": lambda: g.select(count > 1, halfway, 0),
            "align_corners": lambda: share,
            "asymmetric": lambda: i / scale,
            "tf_half_pixel_for_nn": lambda: (i + 0.5) / scale,
            "tf_crop_and_resize": lambda: (
                box[0] * (size - 1) + (box[1] - box[0]) * g.select(count > 1, share, (size - 1) / 2)
            ),
        }
        centres: Value = choose("the transformation", self.coordinate_transformation_mode, forms)()
        return centres

    def nearest(self, centres: Value, scale: Value) -> Value:
        g = self.g
        if g.opset < 11:  # These round up where the axis shrinks.
            return g.select(scale < 1, g.ceil(centres), g.floor(centres))
        forms = {
            "round_prefer_floor": ("ceil", -0.5),
            "round_prefer_ceil": ("floor", 0.5),
            "floor": ("floor", 0.0),
            "ceil": ("ceil", 0.0),
        }
        kind, shift = choose("nearest_mode", self.nearest_mode, forms)
        return g.op(kind, centres + shift)

    def take(self, x: Value, axis: int, places: Value) -> Value:
        g = self.g
        return g.gather(
            x, g.minimum(g.maximum(places.astype("int32"), 0), g.dim(x, axis) - 1), axis
        )

    def blend(self, x: Value, axis: int, centres: Value, scale: Value) -> Value:
        g = self.g
        weigh, radius = choose("mode", self.mode, _FILTERS)
        sharpness = g.minimum(scale, 1) if self.antialias else g.constant(1.0)
        reach = g.ceil(radius / sharpness)
        places = g.floor(centres)[:, None] + g.range_1d(start=1 - reach, end=reach + 1, step=1.0)
        weights = weigh(g, (places - centres[:, None]) * sharpness, self.cubic_coeff_a)
        if self.exclude_outside:
            inside = (places >= 0) & (places < g.dim(x, axis).astype("float32"))
            weights = g.select(inside, weights, 0)
        if self.exclude_outside or self.antialias:
            weights /= g.reduce_sum(weights, [1], True)
        weights = g.to(weights, x.dtype)[(..., *[None] * (x.ndim - 1 - axis))]
        return g.reduce_sum(self.take(x, axis, places) * weights, [axis + 1])

    def resize_axis(
        self, x: Value, axis: int, count: Value, scale: Value, extent: Value, box: Any
    ) -> Value:
        g, size = self.g, self.g.dim(x, axis).astype("float32")
        centres = self.centres(size, count, scale, extent, box)
        if self.mode == "nearest":
            y = self.take(x, axis, self.nearest(centres, scale))
        else:
            y = self.blend(x, axis, centres, scale)
        if box is None:
            return y
        outside = g.along((centres < 0) | (centres > size - 1), axis, x.ndim)
        return g.select(outside, g.constant(self.extrapolation_value, x.dtype), y)

    def upsampled(self, x: Value, scales: Sequence[float | None]) -> Value | None:
        """MIL's own op, where an image grows by whole factors."""
        if x.ndim != 4 or x.dtype.kind != "f" or list(scales[:2]) != [1, 1]:
            return None
        factors = [int(s) for s in scales[2:] if s is not None and s >= 1 and s == int(s)]
        form = self.coordinate_transformation_mode.removeprefix("pytorch_")
        repeats = ("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")
        if len(factors) == 2 and self.mode == "nearest" and (form, self.nearest_mode) in repeats:
            return self.g.upsample_nearest_neighbor(x, *factors)
        if len(factors) == 2 and self.mode == "linear" and form in ("half_pixel", "align_corners"):
            return self.g.upsample_bilinear(x, *factors, align_corners=form == "align_corners")
        return None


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
        _Resizer(g, **attributes),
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
    resizer = _Resizer(g, mode.replace("bilinear", "linear"), "asymmetric", "floor")
    return _resize(resizer, x, None, g.constant(scales) if factors is None else factors)


def _resize(
    resizer: _Resizer,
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
            steps.append((axis, count, scale, extent, box))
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
        weigh, radius = choose("mode", mode, _FILTERS)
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
