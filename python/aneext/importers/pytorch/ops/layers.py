"""Products, attention and norms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ...._errors import CompileError
from ....graph._value import Value, array_of
from ...common import products
from .._context import Context, Size, axis_of
from .._registry import lowers

_TRAINING = "the model is in training mode; call its eval() first"


@lowers("linear")
def linear(g: Context, x: Value, weight: Value, bias: Value | None = None) -> Value:
    if weight.ndim != 2 or x.dtype.kind != "f" or x.ndim == 0 or not g.is_weight(weight):
        y = matmul(g, x, weight.T if weight.ndim == 2 else weight)
    elif bias is not None and bias.shape == weight.shape[:1] and g.is_weight(bias):
        return g.linear(x, g.stored(weight), bias)
    else:
        y = g.linear(x, g.stored(weight))
    return y if bias is None else y + g.number_like(bias)


@lowers("matmul mm bmm mv dot")
def matmul(g: Context, x: Value, y: Value) -> Value:
    if y.dtype.kind != "f":
        return products.matmul(g, g.number_like(x), g.number_like(y))
    return products.matmul(g, x, y if g.is_weight(x) else g.stored(y))


@lowers("addmm baddbmm")
def add_product(g: Context, z: Value, x: Value, y: Value, beta: Any = 1, alpha: Any = 1) -> Value:
    product = matmul(g, x, y)
    product = product if alpha == 1 else product * g.number_like(alpha)
    if beta == 0:
        return product
    return product + (g.number_like(z) if beta == 1 else g.number_like(z) * g.number_like(beta))


@lowers("einsum")
def einsum(g: Context, equation: str, operands: Sequence[Value], path: Any = None) -> Value:
    return products.einsum(g, *map(g.number_like, operands), equation=equation)


@lowers("scaled_dot_product_attention")
def attention(
    g: Context,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p:
        raise CompileError(_TRAINING)
    mask = attn_mask
    if is_causal:
        mask = g.count_to(g.dim(key, -2)) <= g.count_to(g.dim(query, -2))[:, None]
        if attn_mask is not None:
            is_bool = attn_mask.dtype == "bool"
            mask = mask & attn_mask if is_bool else g.select(mask, attn_mask, -np.inf)
    # The composite op broadcasts no batch, and groups only the heads of four axes.
    batches = {x.shape[: -3 if enable_gqa else -2] for x in (query, key, value)}
    is_whole = len(batches) == 1 and key.shape[:-2] == value.shape[:-2] and query.ndim > 2
    is_whole &= not enable_gqa or (query.ndim == 4 and None not in (query.shape[1], key.shape[1]))
    if is_whole and not isinstance(scale, Value) and (scale or query.shape[-1]):
        return g.attention(query, key, value, mask, scale, attn_mask is not None)
    if enable_gqa:
        heads = g.count_to(g.dim(query, -3))
        key, value = (
            g.gather(x, heads // (g.dim(query, -3) // g.dim(x, -3)), -3) for x in (key, value)
        )
    factor = g.floating(g.dim(query, -1)) ** -0.5 if scale is None else g.floating(scale)
    scores = g.matmul(query * factor, key, transpose_y=True)
    return g.matmul(g.masked_softmax(scores, mask, -1, attn_mask is not None), value)


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    g: Context,
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: Any = None,
) -> list[Value]:
    is_grouped = query.shape[1] != key.shape[1]
    return [attention(g, query, key, value, attn_mask, dropout_p, is_causal, scale, is_grouped)]


def _affine(g: Context, x: Value, weight: Any, bias: Any, axis: int | None = None) -> Value:
    weight, bias = (
        v if v is None or axis is None else g.along(v, axis, x.ndim) for v in (weight, bias)
    )
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _are_constant(*operands: Value | None) -> bool:
    return all(x is None or array_of(x) is not None for x in operands)


@lowers("layer_norm")
def layer_norm(
    g: Context,
    x: Value,
    sizes: Sequence[Size],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    axes = list(range(-len(sizes), 0))
    if _are_constant(weight, bias):
        return g.layer_norm(x, axes, weight, bias, float(eps))
    return _affine(g, g.layer_norm(x, axes, epsilon=float(eps)), weight, bias)


@lowers("rms_norm")
def rms_norm(
    g: Context, x: Value, sizes: Sequence[Size], weight: Value | None = None, eps: Any = None
) -> Value:
    # PyTorch computes half precision in float32, and takes that type's epsilon.
    usual = torch.finfo(torch.promote_types(g.result.dtype, torch.float32)).eps
    return g.rms_norm(x, list(range(-len(sizes), 0)), weight, usual if eps is None else float(eps))


@lowers("group_norm")
def group_norm(
    g: Context,
    x: Value,
    groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Value:
    if 0 in x.shape:
        return x
    normalized = g.instance_norm(g.reshaped(x, g.dim(x, 0), groups, -1), epsilon=float(eps))
    return _affine(g, g.reshaped(normalized, *g.dims(x)), weight, bias, 1)


@lowers("_native_batch_norm_legit_no_training")
def frozen_batch_norm(
    g: Context,
    x: Value,
    weight: Any,
    bias: Any,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> list[Value]:
    if 2 < x.ndim < 6 and _are_constant(weight, bias, mean, variance):
        return [g.batch_norm(x, mean, variance, weight, bias, float(eps))]
    centred = x - g.along(mean, 1, x.ndim)
    return [
        _affine(g, centred * g.along(g.rsqrt(variance, float(eps)), 1, x.ndim), weight, bias, 1)
    ]


def _by_channel(is_batch: bool) -> Callable[..., Value]:
    def lower(
        g: Context,
        x: Value,
        weight: Any,
        bias: Any,
        mean: Any,
        variance: Any,
        measures: bool,
        momentum: float,
        eps: float,
        cudnn_enabled: bool,
    ) -> Value:
        if not measures:
            return frozen_batch_norm(g, x, weight, bias, mean, variance, momentum, eps)[0]
        if mean is not None:
            raise CompileError(_TRAINING)
        if not is_batch and 2 < x.ndim < 5 and _are_constant(weight, bias):
            return g.instance_norm(x, weight, bias, float(eps))
        axes = [*[0] * is_batch, *range(2, x.ndim)]
        return _affine(g, g.layer_norm(x, axes, epsilon=float(eps)), weight, bias, 1)

    return lower


lowers("batch_norm")(_by_channel(True))
lowers("instance_norm")(_by_channel(False))


@lowers("_native_batch_norm_legit_functional")
def training_batch_norm(g: Context, *operands: Any) -> Value:
    raise CompileError(_TRAINING)


@lowers("native_layer_norm")
def native_layer_norm(
    g: Context, x: Value, sizes: Any, weight: Any, bias: Any, eps: float
) -> list[Value]:
    axes = list(range(-len(sizes), 0))
    mean = g.reduce_mean(x, axes, True)
    spread = g.rsqrt(g.reduce_mean((x - mean) ** 2, axes, True), float(eps))
    return [layer_norm(g, x, sizes, weight, bias, eps), mean, spread]


@lowers("native_group_norm")
def native_group_norm(
    g: Context,
    x: Value,
    weight: Any,
    bias: Any,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    eps: float,
) -> list[Value]:
    return [group_norm(g, x, groups, weight, bias, eps)]


@lowers("_weight_norm")
def weight_norm(g: Context, direction: Value, size: Value, dim: int = 0) -> Value:
    kept = None if dim == -1 else axis_of(direction, dim)  # Here -1 means the norm of the whole.
    axes = [axis for axis in range(direction.ndim) if axis != kept]
    return direction * (
        size / (g.reduce_l2_norm(direction, axes, True) if axes else abs(direction))
    )
