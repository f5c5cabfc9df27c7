"""The Attention op."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ....graph import Value
from .._context import Context
from .._registry import lowers


def split_heads(g: Context, x: Value, heads: int | Value) -> Value:
    if x.ndim == 4:
        return x
    return g.reshaped(x, g.shape(x)[:2], heads, g.dim(x, 2) // heads).transpose(0, 2, 1, 3)


def merge_heads(g: Context, x: Value) -> Value:
    return g.reshaped(x.transpose(0, 2, 1, 3), g.dim(x, 0), g.dim(x, 2), g.dim(x, 1) * g.dim(x, 3))


def _repeat_heads(g: Context, x: Value, heads: Value) -> Value:
    if g.same_size(g.dim(x, 1), heads):
        return x
    copies = g.tile(x[:, :, None], g.vector(1, 1, heads // g.dim(x, 1), 1, 1))
    return g.reshaped(copies, g.dim(x, 0), heads, g.shape(x)[2:])


def visible(
    g: Context, queries: Value, keys: Value, offset: Any, before: int, after: int
) -> Value | None:
    """Which keys each query may see, in a window around it. A negative reach has no limit."""
    distance = g.count_to(keys) - (g.count_to(queries)[:, None] + offset)
    limits = [distance >= -before] * (before >= 0) + [distance <= after] * (after >= 0)
    return functools.reduce(g.logical_and, limits) if limits else None


def _bias(g: Context, mask: Value, keys: Value, dtype: Any) -> Value:
    """A mask as what is added to the scores. Keys past its end are hidden."""
    if mask.dtype == "bool":
        mask = g.select(mask, g.constant(0, dtype), g.constant(-np.inf, dtype))
    if g.same_size(g.dim(mask, -1), keys):
        return g.to(mask, dtype)
    return g.pad(g.to(mask, dtype), g.vector(0, keys - g.dim(mask, -1)), "constant", -np.inf)


@lowers("Attention")
def attention(
    g: Context,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value]:
    q = split_heads(g, query, q_num_heads)
    k, v = (split_heads(g, x, kv_num_heads) for x in (key, value))
    offset: Any = 0
    if past_key is not None:
        offset, k, v = g.dim(past_key, 2), g.concat([past_key, k], 2), g.concat([past_value, v], 2)
    elif lengths is not None:
        offset = g.along(lengths, 0, 4) - g.dim(q, 2)
    heads, keys = g.dim(q, 1), g.dim(k, 2)

    factor = g.to(g.dim(q, 3).astype("float32") ** -0.5, q.dtype) if scale is None else scale
    stages = [g.matmul(q * factor, _repeat_heads(g, k, heads), transpose_y=True)]
    stages.append(g.tanh(stages[0] / softcap) * softcap if softcap else stages[0])
    reach = 0 if is_causal else right_window_size
    masks = [mask, visible(g, g.dim(q, 2), keys, offset, left_window_size, reach)]
    if lengths is not None:
        masks.append(g.count_to(keys) < g.along(lengths, 0, 4))
    biases = [_bias(g, each, keys, q.dtype) for each in masks if each is not None]
    bias = functools.reduce(g.add, biases) if biases else None
    stages.append(stages[1] if bias is None else stages[1] + bias)
    weights = g.softmax(stages[2], -1)
    if bias is not None and (mask is not None or lengths is not None or left_window_size >= 0):
        weights = g.select(g.reduce_max(bias, [-1], True) == -np.inf, 0, weights)
    stages.append(weights)

    y = g.matmul(g.to(weights, v.dtype), _repeat_heads(g, v, heads))
    if query.ndim == 3:
        y = merge_heads(g, y)
    return [g.to(y, q.dtype), k, v, stages[qk_matmul_output_mode]]
