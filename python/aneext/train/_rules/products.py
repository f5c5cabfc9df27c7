"""Matrix products and attention."""

from __future__ import annotations

import math

from ...graph._value import Value, builder_of
from .node import Gradients, Node, rule
from .shaping import dims, shaped, sum_to, swapped, total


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


@rule("softmax", "masked_softmax")
def _softmax(n: Node, dy: Value) -> Gradients:
    to_x = n.y * (dy - total(dy * n.y, n.axes("axis", dy)))
    return {"x": to_x, "mask": sum_to(to_x, dims(n["mask"]))} if "mask" in n else {"x": to_x}


@rule("log_softmax")
def _log_softmax(n: Node, dy: Value) -> Gradients:
    return {"x": dy - n.g.softmax(n["x"], n["axis"]) * total(dy, n.axes("axis", dy))}


def _by_group(x: Value, groups: int) -> Value:
    """The heads of each group as one, with the rows of them all."""
    batch, heads, rows, columns = dims(x)
    return x.reshape(batch, groups, heads // groups * rows, columns)


@rule("attention", "scaled_dot_product_attention")
def _attention(n: Node, dy: Value) -> Gradients:
    key, value = n.data("key"), n.data("value")
    scale = n.setting("scale") if "scale" in n else dims(key)[-1] ** -0.5
    is_grouped = dims(key)[:-2] != dims(dy)[:-2]
    query, grouped_dy = (
        _by_group(x, dims(key)[1]) if is_grouped else x for x in (n["query"] * scale, dy)
    )

    def by_head(x: Value) -> Value:
        return shaped(x, [*dims(dy)[:-1], dims(x)[-1]])

    scores = _product(query, key, flip_b=True)
    name = "mask" if n.op.kind == "attention" else "attn_mask"
    mask = n.arguments[name][0] if name in n else None
    zeroes = "zero_masked_rows" in n and n.setting("zero_masked_rows")
    weights = n.g.masked_softmax(by_head(scores), mask, -1, zeroes)
    to_scores = weights * (
        by_head(_product(grouped_dy, value, flip_b=True)) - total(dy * n.y, [-1])
    )
    gradients = {} if mask is None else {name: sum_to(to_scores, dims(mask))}
    to_scores, weights = shaped(to_scores, dims(scores)), shaped(weights, dims(scores))
    return gradients | {
        "query": by_head(_product(to_scores, key)) * scale,
        "key": _product(to_scores, query, flip_a=True),
        "value": _product(weights, grouped_dy, flip_a=True),
    }
