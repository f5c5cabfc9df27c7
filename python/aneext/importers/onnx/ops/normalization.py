"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....graph import Value
from ...common.checks import choose, normal_axis
from .._context import Context
from .._registry import lowers


def _trailing_axes(x: Value, axis: int) -> list[int]:
    return list(range(normal_axis(axis, x.ndim) - x.ndim, 0))


@lowers("LayerNormalization")
def layer_norm(
    g: Context,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axes = _trailing_axes(x, axis)
    dims = x.shape[axes[0] :]
    fits = all(v is None or _matches(v.shape, dims) for v in (scale, bias))
    if fits:
        y = g.layer_norm(x, axes, scale, bias, epsilon)
    else:
        y = g.layer_norm(x, axes, epsilon=epsilon) * scale
        y = y if bias is None else y + bias
    if g.output_count == 1:
        return [y]
    wide = g.to(x, "float32")
    mean = g.reduce_mean(wide, axes, True)
    return [y, mean, g.rsqrt(g.reduce_mean((wide - mean) ** 2, axes, True), epsilon)]


def _matches(shape: Sequence[int | None], dims: Sequence[int | None]) -> bool:
    """A free dimension is taken to match, unless the other is 1, which would broadcast."""
    return len(shape) == len(dims) and all(
        own == dim or (dim is None and own != 1) for own, dim in zip(shape, dims, strict=True)
    )


@lowers("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    g: Context,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    axes = _trailing_axes(x, axis)
    if scale.dtype == x.dtype and _matches(scale.shape, x.shape[axes[0] :]):
        return g.rms_norm(x, axes, scale, epsilon)
    return g.to(g.rms_norm(g.to(x, "float32"), axes, epsilon=epsilon), scale.dtype) * scale


@lowers("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    g: Context,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = (x if bias is None else x + bias) + skip
    return [g.layer_norm(total, [-1], gamma, beta, epsilon), None, None, total]


@lowers("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    g: Context, x: Value, skip: Value, gamma: Value, bias: Any = None, *, epsilon: float = 1e-12
) -> list[Value | None]:
    total = (x if bias is None else x + bias) + skip
    return [rms_norm(g, total, gamma, epsilon=epsilon), None, None, total]


def _by_channel(g: Context, kind: str, x: Value, *operands: Any) -> Value:
    """MIL's norms take at most three spatial axes, and treat them as one."""
    if x.ndim <= 5:
        return g.op(kind, x, *operands)
    dims = g.shape(x)
    return g.reshaped(g.op(kind, g.reshaped(x, dims[:2], g.product(dims[2:])), *operands), dims)


@lowers("BatchNormalization")
def batch_norm(
    g: Context,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 0,
) -> list[Value]:
    running = []
    if training_mode or (g.opset < 14 and g.output_count > 1 and not is_test):
        axes = [0, *range(2, x.ndim)]
        centre = g.reduce_mean(x, axes, True)
        seen = [centre.reshape(-1), g.reduce_mean((x - centre) ** 2, axes)]
        pairs = zip((mean, variance), seen, strict=True)
        running = [old * momentum + new * (1 - momentum) for old, new in pairs]
        mean, variance = seen
    operands = [g.to(v, x.dtype) for v in (mean, variance, scale, bias)]
    return [_by_channel(g, "batch_norm", x, *operands, epsilon), *running]


@lowers("InstanceNormalization")
def instance_norm(
    g: Context, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    return _by_channel(g, "instance_norm", x, scale, bias, epsilon)


@lowers("GroupNormalization")
def group_norm(
    g: Context,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    groups = g.reshaped(x, g.dim(x, 0), num_groups, -1)
    if g.opset < 21 and scale.shape == (num_groups,):
        return g.reshaped(g.instance_norm(groups, scale, bias, epsilon), g.shape(x))
    normalized = g.reshaped(g.instance_norm(groups, epsilon=epsilon), g.shape(x))
    return normalized * g.along(scale, 1, x.ndim) + g.along(bias, 1, x.ndim)


@lowers("LpNormalization")
def lp_norm(g: Context, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    kind = choose("p", str(p), {"1": "reduce_l1_norm", "2": "reduce_l2_norm"})
    norm = g.op(kind, x, [axis], True)
    return x / g.select(norm == 0, 1, norm)


@lowers("LRN")
def local_response_norm(
    g: Context, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if size % 2:
        return g.local_response_norm(x, size, alpha, beta, bias)
    # An even window reaches further forward in ONNX, and further back in MIL.
    return g.reverse(g.local_response_norm(g.reverse(x, [1]), size, alpha, beta, bias), [1])
