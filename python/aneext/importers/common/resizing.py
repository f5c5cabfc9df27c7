"""Resizing an axis at a time. Attributes have ONNX's names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...graph._folding import FoldingBuilder
from ...graph._value import Value
from .checks import choose

# A rounded scale moves a centre off the point halfway between two pixels. As in ONNX Runtime, one
# that is this near still counts as a tie.
_TIE = 1e-6


def _triangle(g: FoldingBuilder, distance: Value, _: float) -> Value:
    return g.maximum(1 - abs(distance), 0)


def _cubic(g: FoldingBuilder, distance: Value, a: float) -> Value:
    d = abs(distance)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a
    return g.select(d <= 1, near, g.select(d < 2, far, 0))


# The weight of a sample by its distance, and the distance at which that ends.
FILTERS = {"nearest": None, "linear": (_triangle, 1), "cubic": (_cubic, 2)}


@dataclass
class Resizer:
    g: FoldingBuilder
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    antialias: int = 0

    def centres(self, size: Value, count: Value, scale: Value, box: Any) -> Value:
        """Where each of `count` outputs lies in an axis."""
        g, i = self.g, self.g.count_to(count).astype("float32")
        halfway = (i + 0.5) / scale - 0.5
        lost = 1 - count.astype("float32") / (size * scale)
        share = i * (size - 1) / g.maximum(count - 1, 1).astype("float32")
        forms: dict[str, Callable[[], Value]] = {
            "half_pixel": lambda: halfway,
            # Adding the whole part last rounds once, as ONNX Runtime does with its float64.
            "half_pixel_symmetric": lambda: (
                (i + 0.5) // scale + (((i + 0.5) % scale - scale / 2) / scale + size / 2 * lost)
            ),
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
        if self.nearest_mode == "before opset 11":  # It rounds up where the axis shrinks.
            return g.select(scale < 1, g.ceil(centres), g.floor(centres))
        below = g.floor(centres)
        past_half = centres - below - 0.5
        forms: dict[str, Callable[[], Value]] = {
            "round_prefer_floor": lambda: g.select(past_half > _TIE, below + 1, below),
            "round_prefer_ceil": lambda: g.select(past_half < -_TIE, below, below + 1),
            "floor": lambda: below,
            "ceil": lambda: g.ceil(centres),
        }
        places: Value = choose("nearest_mode", self.nearest_mode, forms)()
        return places

    def take(self, x: Value, axis: int, places: Value) -> Value:
        g = self.g
        return g.gather(
            x, g.minimum(g.maximum(places.astype("int32"), 0), g.dim(x, axis) - 1), axis
        )

    def blend(self, x: Value, axis: int, centres: Value, scale: Value) -> Value:
        g = self.g
        weigh, radius = choose("mode", self.mode, FILTERS)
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

    def resize_axis(self, x: Value, axis: int, count: Value, scale: Value, box: Any) -> Value:
        g, size = self.g, self.g.dim(x, axis).astype("float32")
        centres = self.centres(size, count, scale, box)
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
        repeats = (
            ("asymmetric", "floor"),
            ("asymmetric", "before opset 11"),
            ("half_pixel", "round_prefer_floor"),
        )
        if len(factors) == 2 and self.mode == "nearest" and (form, self.nearest_mode) in repeats:
            return self.g.upsample_nearest_neighbor(x, *factors)
        if len(factors) == 2 and self.mode == "linear" and form in ("half_pixel", "align_corners"):
            return self.g.upsample_bilinear(x, *factors, align_corners=form == "align_corners")
        return None
