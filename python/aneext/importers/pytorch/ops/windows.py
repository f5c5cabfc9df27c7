"""Convolution, pooling and resizing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...._errors import CompileError
from ....graph._value import Value
from ...common import windows
from ...common.resizing import Resizer
from ...common.slicing import take_range
from .._context import Context, Size, per_axis
from .._registry import lowers


def _batched(count: int, lower: Callable[..., Value]) -> Callable[..., Value]:
    """With `count` spatial axes. PyTorch takes an input without its batch axis too."""

    def any_rank(g: Context, x: Value, *operands: Any, **options: Any) -> Value:
        if x.dtype.kind != "f":
            raise CompileError("only floats are supported")
        y = lower(g, x if x.ndim == count + 2 else x[None], *operands, **options)
        return y if x.ndim == count + 2 else g.squeeze(y, [0])

    return any_rank


def _window(x: Value, stride: Any, padding: Any, dilation: Any = 1) -> dict[str, Any]:
    count = x.ndim - 2
    steps = {"strides": per_axis(stride, count), "dilations": per_axis(dilation, count)}
    return {**steps, "pads": per_axis(padding, count) * 2}


def _with_bias(g: Context, bias: Any, convolve: Callable[[Any], Value]) -> Value:
    if bias is None or g.is_weight(bias):
        return convolve(bias)
    y = convolve(None)
    return y + g.along(bias, 1, y.ndim)


def conv(
    g: Context,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    window = _window(x, stride, 0 if isinstance(padding, str) else padding, dilation)
    if padding == "same":
        totals = [(g.size(weight, 2 + a) - 1) * step for a, step in enumerate(window["dilations"])]
        window["pads"] = [total // 2 for total in totals] + [(total + 1) // 2 for total in totals]
    return _with_bias(g, bias, lambda b: windows.conv(g, x, weight, b, group=groups, **window))


def conv_transpose(
    g: Context,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Value:
    window = _window(x, stride, padding, dilation)
    window["output_padding"] = per_axis(output_padding, x.ndim - 2)
    return _with_bias(
        g, bias, lambda b: windows.conv_transpose(g, x, weight, b, group=groups, **window)
    )


@lowers("convolution")
def convolution(
    g: Context,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Value:
    if transposed:
        return conv_transpose(g, x, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(g, x, weight, bias, stride, padding, dilation, groups)


def max_pool(
    g: Context,
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Value:
    w = windows.window_of(
        per_axis(kernel, x.ndim - 2), **_window(x, stride or kernel, padding, dilation)
    )
    if windows.suits_mil(x, w):
        return windows.pool(g, "max_pool", x, w, ceil_mode)
    taps = windows.taps_of(g, x, windows.explicit_window(g, x, w, ceil_mode), -np.inf)
    return functools.reduce(g.maximum, taps)


def avg_pool(
    g: Context,
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    window = {"kernel_shape": per_axis(kernel, x.ndim - 2), **_window(x, stride or kernel, padding)}
    if divisor_override is not None:
        w = windows.explicit_window(g, x, windows.window_of(**window), ceil_mode)
        return windows.window_sums(g, x, w) / divisor_override
    counts_padding = count_include_pad and any(window["pads"])
    return windows.average_pool(
        g, x, ceil_mode=ceil_mode, count_include_pad=counts_padding, **window
    )


def _adaptive(kind: str, pool: Callable[..., Value]) -> Callable[..., Value]:
    def lower(g: Context, x: Value, sizes: Any) -> Value:
        counts, axes = per_axis(sizes, x.ndim - 2), list(range(2, x.ndim))
        if set(counts) == {1}:
            return g.op(kind, x, axes, True)
        pairs = [(length or 0, count) for length, count in zip(x.shape[2:], counts, strict=True)]
        if all(length and length % count == 0 for length, count in pairs):
            return pool(g, x, [length // count for length, count in pairs])
        for axis, count in zip(axes, counts, strict=True):
            size = g.dims(x)[axis]
            ends = [
                (size * i // count, (size * (i + 1) + count - 1) // count) for i in range(count)
            ]
            x = g.concat([g.op(kind, take_range(g, x, axis, *e), [axis], True) for e in ends], axis)
        return x

    return lower


adaptive_avg_pool = _adaptive("reduce_mean", avg_pool)
adaptive_max_pool = _adaptive("reduce_max", max_pool)


def _first_only(lower: Callable[..., Value]) -> Callable[..., list[Value]]:
    return lambda *operands: [lower(*operands)]


for _count in (1, 2, 3):
    lowers(f"conv{_count}d conv{_count}d.padding")(_batched(_count, conv))
    lowers(f"conv_transpose{_count}d" + ".input" * (_count > 1))(_batched(_count, conv_transpose))
    lowers(f"max_pool{_count}d")(_batched(_count, max_pool))
    lowers(f"avg_pool{_count}d")(_batched(_count, avg_pool))
    lowers(f"adaptive_avg_pool{_count}d")(_batched(_count, adaptive_avg_pool))
    lowers(f"adaptive_max_pool{_count}d")(_first_only(_batched(_count, adaptive_max_pool)))
for _count in (2, 3):
    lowers(f"max_pool{_count}d_with_indices")(_first_only(_batched(_count, max_pool)))
    lowers(f"_adaptive_avg_pool{_count}d")(_batched(_count, adaptive_avg_pool))


def _resized(
    g: Context,
    x: Value,
    mode: str,
    sizes: Any,
    scales: Any,
    align_corners: bool = False,
    antialias: bool = False,
) -> Value:
    if x.dtype.kind != "f" and not mode.startswith("nearest"):
        raise CompileError("only floats are supported")
    lengths, given = g.dims(x)[2:], scales or [None] * (x.ndim - 2)
    counts = list(sizes or map(functools.partial(_scaled, g), lengths, scales))
    for scale, count, length in zip(given, counts, lengths, strict=True):
        if scale and scale != int(scale):
            _refuse_shortcuts(g, mode, count, length)
    resizer = Resizer(
        g,
        mode.removesuffix("-exact"),
        "align_corners" if align_corners else "asymmetric" if mode == "nearest" else "half_pixel",
        "floor" if mode == "nearest" else "round_prefer_floor",
        cubic_coeff_a=-0.5 if antialias else -0.75,
        exclude_outside=antialias,
        antialias=antialias,
    )
    factors = [
        scale or (count / length if isinstance(count, int) and isinstance(length, int) else None)
        for scale, count, length in zip(given, counts, lengths, strict=True)
    ]
    if not antialias and (whole := resizer.upsampled(x, [1, 1, *factors])) is not None:
        return whole
    if antialias and (align_corners or any(isinstance(n, int) and n == 1 for n in counts)):
        raise CompileError("antialias with align_corners, or to a size of 1, is not supported")
    for axis, (scale, count, length) in enumerate(zip(given, counts, lengths, strict=True), 2):
        extent = g.floating(count)
        if not mode.startswith("nearest"):
            ratio = g.floating(scale) if scale else extent / g.floating(length)
            x = resizer.resize_axis(x, axis, g.as_value(count), ratio, None)
            continue
        # A place can be a whole number, so this rounds exactly as PyTorch does.
        step = g.floating(1 / scale) if scale else g.floating(length) / extent
        places = g.floating(g.count_to(count))
        x = resizer.take(x, axis, g.floor((places if mode == "nearest" else places + 0.5) * step))
    return x


def _refuse_shortcuts(g: Context, mode: str, count: Size, length: Size) -> None:
    """Some of PyTorch's kernels ignore the factor if a size stays or doubles, and some do not."""
    claim = "a fractional scale_factor that keeps or doubles a size is not supported; give size="
    differs = g.as_value(count) != length
    if mode.startswith("nearest"):
        differs &= g.as_value(count) != 2 * length
    if g.number(differs) == 0:
        raise CompileError(claim)
    g.require(differs, claim)


def _scaled(g: Context, length: Size, scale: float) -> Size:
    if isinstance(length, int):
        return int(length * scale)
    numerator, denominator = float(scale).as_integer_ratio()
    if denominator > 1024:
        raise CompileError("a free size times a fraction that float32 rounds is not supported")
    return length * numerator // denominator


def _register_resizing(name: str, mode: str, antialias: bool = False) -> None:
    def by_vectors(g: Context, x: Value, sizes: Any, *rest: Any) -> Value:
        *aligns, scales = rest
        return _resized(g, x, mode, sizes, scales, any(aligns), antialias)

    def by_axis(g: Context, x: Value, sizes: Any, *rest: Any) -> Value:
        count = 0 if mode.startswith("nearest") else 1
        scales = [*rest[count:], *[None] * x.ndim][: x.ndim - 2]
        return _resized(g, x, mode, sizes, scales, any(rest[:count]), antialias)

    lowers(f"{name}.vec")(by_vectors)
    lowers(name)(by_axis)


for _count, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _register_resizing(f"upsample_nearest{_count}d", "nearest")
    _register_resizing(f"_upsample_nearest_exact{_count}d", "nearest-exact")
    _register_resizing(f"upsample_{_linear}{_count}d", "linear")
_register_resizing("upsample_bicubic2d", "cubic")
_register_resizing("_upsample_bilinear2d_aa", "linear", antialias=True)
_register_resizing("_upsample_bicubic2d_aa", "cubic", antialias=True)
