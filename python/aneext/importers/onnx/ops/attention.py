"""Attention and rotary embeddings."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...._errors import CompileError
from ....graph._value import Value
from ...common.slicing import take_range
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
    keys = g.dim(k, 2)

    reach = 0 if is_causal else right_window_size
    masks = [mask, visible(g, g.dim(q, 2), keys, offset, left_window_size, reach)]
    if lengths is not None:
        masks.append(g.count_to(keys) < g.along(lengths, 0, 4))
    biases = [_bias(g, each, keys, q.dtype) for each in masks if each is not None]
    bias = functools.reduce(g.add, biases) if biases else None
    may_hide_all = mask is not None or lengths is not None or left_window_size >= 0

    # The composite op has neither a cap nor its scores as a result. It broadcasts no batch, and
    # groups only fixed heads.
    heads, shown = g.dim(q, 1), []
    is_whole = not softcap and g.output_count < 4 and (scale is not None or q.shape[3] is not None)
    is_whole &= len({q.shape[0], k.shape[0], v.shape[0]} - {None}) < 2
    is_grouped = is_whole and None not in (q.shape[1], k.shape[1]) and k.shape[1] == v.shape[1]
    all_k, all_v = (x if is_grouped else _repeat_heads(g, x, heads) for x in (k, v))
    if is_whole:
        y = g.attention(q, all_k, all_v, bias, scale, may_hide_all)
    else:
        factor = g.to(g.dim(q, 3).astype("float32") ** -0.5, q.dtype) if scale is None else scale
        scores = g.matmul(q * factor, all_k, transpose_y=True)
        capped = g.tanh(scores / softcap) * softcap if softcap else scores
        weights = g.masked_softmax(capped, bias, -1, may_hide_all)
        stages = [scores, capped, capped if bias is None else capped + bias, weights]
        shown = [stages[qk_matmul_output_mode]]
        y = g.to(g.matmul(g.to(weights, v.dtype), all_v), q.dtype)
    return [merge_heads(g, y) if query.ndim == 3 else y, k, v, *shown]


def rotated(g: Context, x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """`x`, which has heads, turned by an angle for each pair. Elements past the pairs stay."""
    cos, sin, size = cos[:, None], sin[:, None], 2 * g.size(cos, -1)
    if x.shape[-1] is None:
        pairs = g.sized(x[..., :size], -1, g.constant(size))
        return g.concat([g.rotary_embedding(pairs, cos, sin, bool(interleaved)), x[..., size:]], -1)
    if size > g.size(x, -1):
        raise CompileError(f"{size // 2} angles do not suit heads of size {x.shape[-1]}")
    return g.rotary_embedding(x, cos, sin, bool(interleaved))


def _rotated_at_any_size(g: Context, x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """The composite op needs a fixed number of pairs."""
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else g.several("split", x, 2, axis=-1)
    cos, sin = cos[:, None], sin[:, None]
    return g.concat([a * cos - b * sin, a * sin + b * cos], -1, bool(interleaved))


def rows_at(g: Context, places: Value, *tables: Value) -> list[Value]:
    return [g.gather(table, places, 0, validate_indices=True) for table in tables]


@lowers("RotaryEmbedding")
def rotary_embedding(
    g: Context,
    x: Value,
    cos: Value,
    sin: Value,
    places: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(g, x, num_heads)
    if places is not None:
        cos, sin = rows_at(g, places, cos, sin)
    size = g.constant(rotary_embedding_dim) if rotary_embedding_dim else g.dim(heads, -1)
    cos, sin = (g.sized(take_range(g, t, -1, 0, size // 2), -1, size // 2) for t in (cos, sin))
    turn = _rotated_at_any_size if g.number(size) is None else rotated
    y = turn(g, heads, cos, sin, interleaved)
    return y if x.ndim == 4 else merge_heads(g, y)
