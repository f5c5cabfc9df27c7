"""Convolution and pooling. Attributes have ONNX's names."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._errors import CompileError
from ...graph._folding import FoldingBuilder
from ...graph._value import Value
from .checks import choose
from .slicing import NO_LIMIT, pad_axes, take_range

_MOST_TAPS = 1024


_PAD_TYPES = {
    "NOTSET": "custom",
    "VALID": "valid",
    "SAME_UPPER": "same",
    "SAME_LOWER": "same_lower",
}


@dataclass
class Window:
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

    def resolve(self, g: FoldingBuilder, x: Value) -> None:
        """Turn automatic padding into amounts."""
        for axis, stride in enumerate(self.strides if self.pad_type.startswith("same") else ()):
            unused = (g.size(x, axis + 2) - 1) % stride if stride > 1 else 0
            self.share(axis, max(self.reach(axis) - 1 - unused, 0))
        self.pad_type = "custom"

    def rounded_up(self) -> Window:
        """With the padding that `ceil_mode` adds. No window starts past the input."""
        count, pads = len(self.kernel), list(self.pads)
        for axis, after in enumerate(self.pads[count:] if self.pad_type == "custom" else ()):
            most = min(after + self.strides[axis], self.reach(axis)) - 1
            pads[count + axis] = max(after, most)
        return replace(self, pads=pads)

    def padding(self) -> dict[str, Any]:
        is_valid = self.pad_type == "custom" and not any(self.pads)
        return {"pad_type": "valid" if is_valid else self.pad_type, "pad": self.paired_pads()}


def window_of(
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Window:
    count, pad_type = len(kernel_shape), choose("auto_pad", auto_pad or "NOTSET", _PAD_TYPES)
    amounts = list(pads if pads and pad_type == "custom" else [0] * 2 * count)
    window = Window(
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


def spatial_sizes(g: FoldingBuilder, x: Value) -> list[int]:
    return [g.size(x, axis) for axis in range(2, x.ndim)]


def conv(
    g: FoldingBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    **attributes: Any,
) -> Value:
    _check_kernel(weight, kernel_shape)
    w = window_of([1] * (x.ndim - 2), **attributes)
    return g.conv(x, weight, bias, w.strides, dilations=w.dilations, groups=group, **w.padding())


def conv_transpose(
    g: FoldingBuilder,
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
    w = window_of(spatial_sizes(g, weight), **attributes)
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
    # An axis that grows at one end is cropped only afterwards, or nothing might be left of it.
    pads = np.array(w.paired_pads()).reshape(count, 2)
    later = np.where((pads < 0).any(1, keepdims=True), pads, 0)
    options = {"strides": w.strides, "dilations": w.dilations, "groups": group}
    convolve = functools.partial(
        g.conv_transpose, x, weight, pad=(pads - later).ravel(), pad_type="custom", **options
    )
    if not later.any():
        return convolve(bias=bias)
    before, after = (g.vector([0, 0], -side) for side in later.T)
    y = pad_axes(g, convolve(), before, after, "constant")
    return y if bias is None else y + g.along(bias, 1, y.ndim)


def centred(g: FoldingBuilder, x: Value, w: Window) -> Value:
    """A pool's automatic padding is negative where its stride passes its reach. This crops so."""
    for axis, stride in enumerate(w.strides if w.pad_type.startswith("same") else ()):
        if stride > w.reach(axis) + 1:
            excess = (g.dim(x, axis + 2) - 1) % stride + 1 - w.reach(axis)
            skipped = g.maximum(excess if w.pad_type == "same" else excess - 1, 0) // 2
            x = take_range(g, x, axis + 2, skipped, NO_LIMIT)
    return x


def explicit_window(g: FoldingBuilder, x: Value, w: Window, ceil_mode: int) -> Window:
    explicit = w.rounded_up() if ceil_mode else replace(w, pads=list(w.pads))
    explicit.resolve(g, x)
    return explicit


def _padded(g: FoldingBuilder, x: Value, amounts: Any, filler: float) -> Value:
    return g.pad(x, amounts, "constant", g.constant(filler, x.dtype)) if any(amounts) else x


def taps_of(g: FoldingBuilder, x: Value, w: Window, filler: float) -> list[Value]:
    """What each element of the kernel sees, for the windows that MIL's pools do not have."""
    if math.prod(w.kernel) > _MOST_TAPS:
        raise CompileError(f"this form is not supported for a kernel of over {_MOST_TAPS} elements")
    padded = _padded(g, x, w.paired_pads(), filler)
    cuts = [
        [slice(at, at + 1 - w.reach(a) or None, stride) for at in range(0, w.reach(a), dilation)]
        for a, (stride, dilation) in enumerate(zip(w.strides, w.dilations, strict=True))
    ]
    return [padded[(..., *cut)] for cut in itertools.product(*cuts)]


def suits_mil(x: Value, w: Window) -> bool:
    return set(w.dilations) == {1} and x.ndim <= 5


def pool(
    g: FoldingBuilder, kind: str, x: Value, w: Window, ceil_mode: int, **options: Any
) -> Value:
    rounds_up = bool(ceil_mode) and w.pad_type == "custom"
    return g.op(kind, x, w.kernel, w.strides, ceil_mode=rounds_up, **w.padding(), **options)


def window_sums(g: FoldingBuilder, x: Value, w: Window) -> Value:
    return functools.reduce(g.add, taps_of(g, x, w, 0))


def average_pool(
    g: FoldingBuilder,
    x: Value,
    *,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **attributes: Any,
) -> Value:
    w = window_of(**attributes)
    x = centred(g, x, w)
    if suits_mil(x, w) and not (ceil_mode and count_include_pad):
        excluded = not count_include_pad
        return pool(g, "avg_pool", x, w, ceil_mode, exclude_padding_from_average=excluded)
    whole = explicit_window(g, x, w, ceil_mode)
    # Padding may count, but never what rounding up adds to it.
    counted = explicit_window(g, x, w, 0) if count_include_pad else window_of(w.kernel)
    ones = _padded(
        g, g.filled(g.vector(1, 1, g.shape(x)[2:]), 1, x.dtype), counted.paired_pads(), 1
    )
    rest = [total - part for total, part in zip(whole.pads, counted.pads, strict=True)]
    return window_sums(g, x, whole) / window_sums(g, ones, replace(whole, pads=rest))
