"""Convolution and pooling."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...._errors import CompileError
from ....graph import Value
from .._context import Context
from .._registry import choose, lowers

_MOST_TAPS = 1024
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

    def resolve(self, g: Context, x: Value) -> None:
        """Turn automatic padding into amounts."""
        for axis, stride in enumerate(self.strides if self.pad_type.startswith("same") else ()):
            unused = (g.size(x, axis + 2) - 1) % stride if stride > 1 else 0
            self.share(axis, max(self.reach(axis) - 1 - unused, 0))
        self.pad_type = "custom"

    def rounded_up(self) -> _Window:
        """With the padding that `ceil_mode` adds. No window starts past the input."""
        count, pads = len(self.kernel), list(self.pads)
        for axis, after in enumerate(self.pads[count:] if self.pad_type == "custom" else ()):
            most = min(after + self.strides[axis], self.reach(axis)) - 1
            pads[count + axis] = max(after, most)
        return replace(self, pads=pads)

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


def _check_kernel(weight: Value, kernel_shape: Sequence[int] | None) -> None:
    sizes = weight.shape[2:]
    if kernel_shape and None not in sizes and tuple(kernel_shape) != sizes:
        raise CompileError(f"kernel_shape is {kernel_shape}, but the weight is {weight.shape}")


def _spatial_sizes(g: Context, x: Value) -> list[int]:
    return [g.size(x, axis) for axis in range(2, x.ndim)]


@lowers("Conv")
def conv(
    g: Context,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    **attributes: Any,
) -> Value:
    _check_kernel(weight, kernel_shape)
    w = _window([1] * (x.ndim - 2), **attributes)
    return g.conv(x, weight, bias, w.strides, dilations=w.dilations, groups=group, **w.padding())


@lowers("ConvTranspose")
def conv_transpose(
    g: Context,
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
    _check_kernel(weight, kernel_shape)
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


@lowers("Col2Im")
def col2im(g: Context, x: Value, image: Value, block: Value, **attributes: Any) -> Value:
    """Each element of each block is added to its place in the padded image."""
    count = g.size(image, 0)
    w = _window([1] * count, **attributes)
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


def _explicit(g: Context, x: Value, w: _Window, ceil_mode: int) -> _Window:
    explicit = w.rounded_up() if ceil_mode else replace(w, pads=list(w.pads))
    explicit.resolve(g, x)
    return explicit


def _padded(g: Context, x: Value, amounts: Any, filler: float) -> Value:
    return g.pad(x, amounts, "constant", g.constant(filler, x.dtype)) if any(amounts) else x


def _taps(g: Context, x: Value, w: _Window, filler: float) -> list[Value]:
    """What each element of the kernel sees, for the windows that MIL's pools do not have."""
    if math.prod(w.kernel) > _MOST_TAPS:
        raise CompileError(f"this form is not supported for a kernel of over {_MOST_TAPS} elements")
    padded = _padded(g, x, w.paired_pads(), filler)
    cuts = [
        [slice(at, at + 1 - w.reach(a) or None, stride) for at in range(0, w.reach(a), dilation)]
        for a, (stride, dilation) in enumerate(zip(w.strides, w.dilations, strict=True))
    ]
    return [padded[(..., *cut)] for cut in itertools.product(*cuts)]


def _suits_mil(x: Value, w: _Window) -> bool:
    return set(w.dilations) == {1} and x.ndim <= 5


def _pool(g: Context, kind: str, x: Value, w: _Window, ceil_mode: int, **options: Any) -> Value:
    rounds_up = bool(ceil_mode) and w.pad_type == "custom"
    return g.op(kind, x, w.kernel, w.strides, ceil_mode=rounds_up, **w.padding(), **options)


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
    w, floats = _window(**attributes), x if x.dtype.kind == "f" else x.astype("float32")
    if _suits_mil(x, w) and g.output_count == 1:
        return [g.to(_pool(g, "max_pool", floats, w, ceil_mode), x.dtype)]
    w = _explicit(g, x, w, ceil_mode)
    taps = g.stack(_taps(g, floats, w, -np.inf), 0)
    results = [g.to(g.reduce_max(taps, [0]), x.dtype)]
    if g.output_count > 1:
        places = g.stack(_taps(g, _flat_places(g, x, storage_order), w, 0), 0)
        results.append(g.gather_along_axis(places, g.reduce_argmax(taps, 0, True), 0)[0])
    return results


def _sums(g: Context, x: Value, w: _Window) -> Value:
    return functools.reduce(g.add, _taps(g, x, w, 0))


@lowers("AveragePool")
def average_pool(
    g: Context, x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Any
) -> Value:
    w = _window(**attributes)
    if _suits_mil(x, w) and not (ceil_mode and count_include_pad):
        excluded = not count_include_pad
        return _pool(g, "avg_pool", x, w, ceil_mode, exclude_padding_from_average=excluded)
    whole = _explicit(g, x, w, ceil_mode)
    # Padding may count, but never what rounding up adds to it.
    counted = _explicit(g, x, w, 0) if count_include_pad else _window(w.kernel)
    ones = _padded(
        g, g.filled(g.vector(1, 1, g.shape(x)[2:]), 1, x.dtype), counted.paired_pads(), 1
    )
    rest = [total - part for total, part in zip(whole.pads, counted.pads, strict=True)]
    return _sums(g, x, whole) / _sums(g, ones, replace(whole, pads=rest))


@lowers("LpPool")
def lp_pool(g: Context, x: Value, *, ceil_mode: int = 0, p: int = 2, **attributes: Any) -> Value:
    w = _window(**attributes)
    if p == 2 and _suits_mil(x, w) and x.ndim < 5:
        return _pool(g, "l2_pool", x, w, ceil_mode)
    return _sums(g, abs(x) ** p, _explicit(g, x, w, ceil_mode)) ** (1 / p)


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
    return _globally(g, "reduce_sum", abs(x) ** p) ** (1 / p)
