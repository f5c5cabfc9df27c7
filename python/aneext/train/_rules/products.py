"""Matrix products and attention."""

from __future__ import annotations

import math

from ...graph._value import Value, builder_of
from .node import Gradients, Node, rule
from .shaping import dims, shaped, sum_to, swapped, total, where


def _product(a: Value, b: Value, *, flip_a: bool = False, flip_b: bool = False) -> Value:
    return builder_of(a).matmul(a, b, transpose_x=flip_a, transpose_y=flip_b)


def _as_rows(x: Value) -> Value:
    return shaped(x, [math.prod(dims(x)[:-1]), dims(x)[-1]])


@rule("linear")
def _linear(n: Node, dy: Value) -> Gradients:
    rows = _as_rows(dy)
    return {
        "x": shaped(_product(rows, n["weight"]), dims(n["x"])),
        "weight": _product(rows, _as_rows(n["x"]), flip_a=True),
        "bias": sum_to(rows, dims(dy)[-1:]),
    }


@rule("matmul")
def _matmul(n: Node, dy: Value) -> Gradients:
    x, y = n["x"], n["y"]
    flip_x = x.ndim > 1 and n.setting("transpose_x")
    flip_y = y.ndim > 1 and n.setting("transpose_y")
    x = x.reshape(1, -1) if x.ndim == 1 else x
    y = y.reshape(-1, 1) if y.ndim == 1 else y
    if y.ndim == 2 and not flip_x:
        x = _as_rows(x)  # One product then sums over the batch.
    dy = shaped(dy, dims(_product(x, y, flip_a=flip_x, flip_b=flip_y)))
    if flip_x:
        to_x = _product(y, dy, flip_a=flip_y, flip_b=True)
    else:
        to_x = _product(dy, y, flip_b=not flip_y)
    if flip_y:
        to_y = _product(dy, x, flip_a=True, flip_b=flip_x)
    else:
        to_y = _product(x, dy, flip_a=not flip_x)
    return {
        "x": shaped(sum_to(to_x, dims(x)), dims(n["x"])),
        "y": shaped(sum_to(to_y, dims(y)), dims(n["y"])),
    }


@rule("einsum")
def _einsum(n: Node, dy: Value) -> Gradients:
    x, y = n.arguments["values"]
    to_x = n.g.einsum([dy, swapped(y, -3, -1)], n.setting("equation"))
    to_y = n.g.einsum([swapped(x, -3, -1), dy], n.setting("equation"))
    return {"values": [sum_to(to_x, dims(x)), sum_to(to_y, dims(y))]}


@rule("softmax")
def _softmax(n: Node, dy: Value) -> Gradients:
    return {"x": n.y * (dy - total(dy * n.y, n.axes("axis", dy)))}


@rule("scaled_dot_product_attention")
def _attention(n: Node, dy: Value) -> Gradients:
    scale = dims(n["query"])[-1] ** -0.5
    query = n["query"] * scale
    scores = _product(query, n["key"], flip_b=True)
    if "attn_mask" in n:
        mask = n["attn_mask"]
        scores = scores + (where(mask, dy.dtype.type(0), -math.inf) if mask.dtype == bool else mask)
    weights = n.g.softmax(scores, axis=-1)
    to_scores = weights * (_product(dy, n["value"], flip_b=True) - total(dy * n.y, [-1]))
    gradients = {
        "query": _product(to_scores, n["key"]) * scale,
        "key": _product(to_scores, query, flip_a=True),
        "value": _product(weights, dy, flip_a=True),
    }
    if "attn_mask" in n:
        gradients["attn_mask"] = sum_to(to_scores, dims(n["attn_mask"]))
    return gradients
