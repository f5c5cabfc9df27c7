"""Convolution and pooling."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...._errors import CompileError
from ....graph import Value
from .._builder import Builder
from .._registry import choose, lowers

_PAD_TYPES = {
    "NOTSET": "custom",
    "VALID": "valid",
    "SAME_UPPER": "same",
    "SAME_LOWER": "same_lower",
}


@dataclass
class _Window:
    """The attributes that these ops share, with their defaults."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]  # All the amounts before, and then all those after.
    pad_type: str

    def reach(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def paired_pads(self) -> list[int]:
        count = len(self.kernel)
        return [self.pads[axis + side] for axis in range(count) for side in (0, count)]

    def share(self, axis: int, total: int) -> None:
        before = total // 2 if self.pad_type == "same" else total - total // 2
        self.pads[axis], self.pads[axis + len(self.kernel)] = before, total - before

    def resolve(self, sizes: Sequence[int]) -> None:
        """Turn automatic padding into amounts."""
        for axis, size in enumerate(sizes if self.pad_type.startswith("same") else ()):
            stride = self.strides[axis]
            self.share(axis, max((size - 1) // stride * stride + self.reach(axis) - size, 0))
        self.pad_type = "custom"

    def count(self, axis: int, size: int, ceil_mode: int) -> int:
        before, stride = self.pads[axis], self.strides[axis]
        slack = size + before + self.pads[axis + len(self.kernel)] - self.reach(axis)
        count = (slack + (stride - 1 if ceil_mode else 0)) // stride + 1
        return count - (bool(ceil_mode) and (count - 1) * stride >= size + before)

    def padding(self) -> dict[str, Any]:
        is_valid = self.pad_type == "custom" and not any(self.pads)
        return {"pad_type": "valid" if is_valid else self.pad_type, "pad": self.paired_pads()}


def _window(
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> _Window:
    count, pad_type = len(kernel_shape), choose("auto_pad", auto_pad or "NOTSET", _PAD_TYPES)
    amounts = list(pads if pads and pad_type == "custom" else [0] * 2 * count)
    window = _Window(
        list(kernel_shape),
        list(strides or [1] * count),
        list(dilations or [1] * count),
        amounts,
        pad_type,
    )
    if {len(window.strides), len(window.dilations), len(amounts) / 2} != {count}:
        raise CompileError(f"its strides, dilations and pads do not suit {count} spatial axes")
    return window


def _spatial_sizes(g: Builder, x: Value) -> list[int]:
    return [g.size(x, axis) for axis in range(2, x.ndim)]


@lowers("Conv")
def conv(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    **attributes: Any,
) -> Value:
    w = _window([1] * (x.ndim - 2), **attributes)
    return g.conv(x, weight, bias, w.strides, dilations=w.dilations, groups=group, **w.padding())


@lowers("ConvTranspose")
def conv_transpose(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **attributes: Any,
) -> Value:
    w = _window(_spatial_sizes(g, weight), **attributes)
    count = len(w.kernel)
    for axis, extra in enumerate(output_padding or [0] * count):
        overhang = w.reach(axis) + extra - w.strides[axis]
        if output_shape:
            total = g.size(x, axis + 2) * w.strides[axis] + overhang - output_shape[axis - count]
            w.share(axis, max(total, 0))
            w.pads[axis + count] += min(total, 0)
        elif w.pad_type.startswith("same"):
            w.share(axis, max(overhang, 0))
            w.pads[axis + count] += min(overhang, 0)
        w.pads[axis + count] -= extra
    crops, added = (np.maximum(sign * np.array(w.paired_pads()), 0) for sign in (1, -1))
    options = {"strides": w.strides, "dilations": w.dilations, "groups": group}
    convolve = functools.partial(
        g.conv_transpose, x, weight, pad=crops, pad_type="custom", **options
    )
    if not added.any():
        return convolve(bias=bias)
    y = g.pad(convolve(), added)
    return y if bias is None else y + g.along(bias, 1, y.ndim)


def _taps(g: Builder, x: Value, w: _Window, ceil_mode: int, filler: float) -> list[Value]:
    """What each element of the kernel sees, for the windows that MIL's pools do not have."""
    sizes = _spatial_sizes(g, x)
    w.resolve(sizes)
    spans = [(w.count(a, size, ceil_mode) - 1) * w.strides[a] + 1 for a, size in enumerate(sizes)]
    after = [max(spans[a] + w.reach(a) - 1 - size - w.pads[a], 0) for a, size in enumerate(sizes)]
    amounts = [n for pair in zip(w.pads, after, strict=False) for n in pair]
    padded = g.pad(x, amounts, "constant", g.constant(filler, x.dtype)) if any(amounts) else x
    cuts = [
        [slice(at, at + spans[a], w.strides[a]) for at in range(0, w.reach(a), w.dilations[a])]
        for a in range(len(sizes))
    ]
    return [padded[(..., *cut)] for cut in itertools.product(*cuts)]


def _suits_mil(x: Value, w: _Window) -> bool:
    return set(w.dilations) == {1} and x.ndim <= 5


def _pool(g: Builder, kind: str, x: Value, w: _Window, ceil_mode: int, **options: Any) -> Value:
    rounds_up = bool(ceil_mode) and w.pad_type == "custom"
    return g._op(kind, x, w.kernel, w.strides, ceil_mode=rounds_up, **w.padding(), **options)


def _flat_places(g: Builder, x: Value, column_major: int) -> Value:
    dims = g.shape(x)
    places = g.count_to(g.product(dims))
    if not column_major:
        return g.reshaped(places, dims)
    turned = g.reshaped(places, dims[:2], dims[:1:-1])
    return turned.transpose(0, 1, *range(x.ndim - 1, 1, -1))


@lowers("MaxPool")
def max_pool(
    g: Builder, x: Value, *, ceil_mode: int = 0, storage_order: int = 0, **attributes: Any
) -> list[Value]:
    w, floats = _window(**attributes), x if x.dtype.kind == "f" else x.astype("float32")
    if _suits_mil(x, w) and g.output_count == 1:
        return [g.to(_pool(g, "max_pool", floats, w, ceil_mode), x.dtype)]
    taps = g.stack(_taps(g, floats, w, ceil_mode, -np.inf), 0)
    results = [g.to(g.reduce_max(taps, [0]), x.dtype)]
    if g.output_count > 1:
        places = g.stack(_taps(g, _flat_places(g, x, storage_order), w, ceil_mode, 0), 0)
        results.append(g.gather_along_axis(places, g.reduce_argmax(taps, 0, True), 0)[0])
    return results


def _sums(g: Builder, x: Value, w: _Window, ceil_mode: int) -> Value:
    return functools.reduce(g.add, _taps(g, x, w, ceil_mode, 0))


@lowers("AveragePool")
def average_pool(
    g: Builder, x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Any
) -> Value:
    w = _window(**attributes)
    if _suits_mil(x, w) and not (ceil_mode and count_include_pad):
        excluded = not count_include_pad
        return _pool(g, "avg_pool", x, w, ceil_mode, exclude_padding_from_average=excluded)
    sums = _sums(g, x, w, ceil_mode)
    ones = g.filled(g.vector(1, 1, g.shape(x)[2:]), 1, x.dtype)
    if count_include_pad:  # But not what rounding up adds to the padding.
        ones = g.pad(ones, w.paired_pads(), "constant", 1.0)
        w.pads = [0] * len(w.pads)
    counts = _sums(g, ones, w, ceil_mode)
    return sums / counts[(..., *(slice(size) for size in sums.shape[2:]))]


@lowers("LpPool")
def lp_pool(g: Builder, x: Value, *, ceil_mode: int = 0, p: int = 2, **attributes: Any) -> Value:
    w = _window(**attributes)
    if p == 2 and _suits_mil(x, w) and x.ndim < 5:
        return _pool(g, "l2_pool", x, w, ceil_mode)
    return _sums(g, abs(x) ** p, w, ceil_mode) ** (1 / p)


def _globally(g: Builder, kind: str, x: Value) -> Value:
    return g._op(kind, x, list(range(2, x.ndim)), True) if x.ndim > 2 else x


@lowers("GlobalAveragePool")
def global_average_pool(g: Builder, x: Value) -> Value:
    return _globally(g, "reduce_mean", x)


@lowers("GlobalMaxPool")
def global_max_pool(g: Builder, x: Value) -> Value:
    return _globally(g, "reduce_max", x)


@lowers("GlobalLpPool")
def global_lp_pool(g: Builder, x: Value, *, p: int = 2) -> Value:
    return _globally(g, "reduce_sum", abs(x) ** p) ** (1 / p)
