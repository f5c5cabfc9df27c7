"""The fused transformer ops that ONNX Runtime's optimiser and model builder write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._errors import CompileError
from ....graph import Value
from ...common.products import matmul
from ...common.shapes import broadcast_to
from .._context import Context
from .._registry import lowers, refuse_given
from .attention import attention, merge_heads, rotated, rows_at, split_heads, visible


@lowers("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    g: Context,
    x: Value,
    places: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    refuse_given(is_packed_batching=is_packed_batching or None, scale=None if scale == 1 else scale)
    if rotary_embedding_dim:
        cos, sin = (table[:, : rotary_embedding_dim // 2] for table in (cos, sin))
    heads = split_heads(g, x, num_heads or g.dim(x, -1) // (2 * g.size(cos, 1)))
    if places.ndim < 2:  # The place of the first token.
        places = (g.scalar(places) + g.count_to(g.dim(heads, 2)))[None]
    cos, sin = rows_at(g, places, cos, sin)
    y = rotated(g, heads, cos, sin, interleaved)
    return y if x.ndim == 4 else merge_heads(g, y)


def _cached(g: Context, past: Value | None, new: Value, places: Value, total: Value) -> Value:
    """The cache, grown to `total` if it is shorter, with `new` at `places`."""
    if past is None:
        return new
    room = g.maximum(total - g.dim(past, 2), 0)
    indices = broadcast_to(g, places[:, None, :, None], g.shape(new))
    grown = g.pad(past, g.vector(0, room, 0, 0))
    return g.scatter_along_axis(grown, indices, new, 2, "update", validate_indices=True)


@lowers("com.microsoft.GroupQueryAttention")
def group_query_attention(
    g: Context,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total: Value,
    cos: Any = None,
    sin: Any = None,
    position_ids: Value | None = None,
    bias: Value | None = None,
    head_sink: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
) -> list[Value]:
    refuse_given(head_sink=head_sink, smooth_softmax=smooth_softmax == 1 or None)
    if key is None or value is None:
        sizes = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = g.several("split", split_heads(g, query, sum(sizes)), split_sizes=sizes, axis=1)
    else:
        q = split_heads(g, query, num_heads)
        k, v = (split_heads(g, x, kv_num_heads) for x in (key, value))
    # A first prompt may be padded on the right. Later tokens end at each sequence's last place.
    count, total = g.dim(q, 2), g.scalar(total)
    starts = g.select(count == total, 0, last_places.reshape(-1, 1) + 1 - count)
    places = starts + g.count_to(count)
    if do_rotary:
        cos, sin = rows_at(g, places if position_ids is None else position_ids, cos, sin)
        q, k = (rotated(g, x, cos, sin, rotary_interleaved) for x in (q, k))
    k, v = _cached(g, past_key, k, places, total), _cached(g, past_value, v, places, total)

    before = local_window_size - 1 if local_window_size > 0 else -1
    mask: Any = visible(g, count, g.dim(k, 2), starts[:, None, None], before, 0)
    if bias is not None:
        bias = g.pad(bias, g.vector(0, g.dim(k, 2) - g.dim(bias, 3)))
        mask = g.select(mask, bias, -np.inf)
    y = attention(g, q, k, v, mask, scale=scale or None, softcap=softcap)[0]
    return [merge_heads(g, y), k, v]


def _padding_bias(g: Context, mask: Value, batch: Value, keys: Value, hidden: Value) -> Value:
    """From the length of each sequence, or from ones at the keys that count."""
    if mask.ndim > 3:
        raise CompileError("a padding mask of rank 4 is not supported")
    if mask.ndim == 1:
        mask = g.sized(mask, 0, batch)  # A longer one holds starts too.
    counts = g.count_to(keys) < mask[:, None] if mask.ndim == 1 else g.sized(mask, -1, keys) > 0
    return g.select(g.expand_dims(counts, [1, 2] if counts.ndim == 2 else [1]), 0, hidden)


@lowers("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    g: Context,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    padding: Value | None = None,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> list[Value]:
    if key is None or value is None:
        raise CompileError("packed queries, keys and values are not supported")
    if bias is not None:
        size = g.size(query, 2)
        query += bias[:size]
        if key.ndim == 3:  # Those that come with heads are cached, and have had their bias.
            key, value = key + bias[size : 2 * size], value + bias[2 * size :]
    if padding is not None:
        keys = g.dim(key, -2) + (0 if past_key is None else g.dim(past_key, 2))
        lowest = float(np.finfo(query.dtype).min)
        hidden = g.constant(max(mask_filter_value, lowest), query.dtype)
        added = _padding_bias(g, padding, g.dim(query, 0), keys, hidden)
        mask = added if mask is None else mask + added
    heads: dict[str, Any] = {"q_num_heads": num_heads, "kv_num_heads": num_heads}
    operands = query, key, value, mask, past_key, past_value
    return attention(g, *operands, None, is_causal=unidirectional, scale=scale or None, **heads)[:3]


@lowers("com.microsoft.Attention")
def projected_attention(
    g: Context,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    padding: Value | None = None,
    past: Value | None = None,
    mask: Value | None = None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    **attributes: Any,
) -> list[Value]:
    projected = matmul(g, x, weight) if bias is None else matmul(g, x, weight) + bias
    sizes = qkv_hidden_sizes or [g.size(weight, 1) // 3] * 3
    q, k, v = g.several("split", projected, split_sizes=sizes, axis=2)
    cache = () if past is None else (past[0], past[1])
    y, k, v = multi_head_attention(g, q, k, v, None, padding, mask, *cache, **attributes)
    return [y, g.stack([k, v], 0)] if g.output_count > 1 else [y]


@lowers("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    g: Context,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    places: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    def rows(table: Value | None, indices: Value) -> Value:
        return g.gather(table, indices, 0, validate_indices=True)

    total = rows(words, ids)
    total += rows(positions, g.count_to(g.dim(ids, 1)) if places is None else places)
    if segment_ids is not None:
        total += rows(segments, segment_ids)
    counted = g.filled(g.shape(ids), 0, "int32") if mask is None else (mask == 1).astype("int32")
    return [g.layer_norm(total, [-1], gamma, beta, epsilon), g.reduce_sum(counted, [1]), total]
