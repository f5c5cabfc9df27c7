"""Matrix products."""

from __future__ import annotations

from typing import Any

from ....graph._value import Value
from ...common.products import einsum, matmul
from .._context import Context
from .._registry import lowers


@lowers("Gemm")
def gemm(
    g: Context,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if transA and a.ndim > 1:
        a = a.transpose(*range(a.ndim - 2), -1, -2)
    if transB:
        product = g.linear(a, b) if g.is_weight(b) else g.matmul(a, b, transpose_y=True)
    else:
        product = matmul(g, a, b)
    if alpha != 1:
        product *= alpha
    return product if c is None or beta == 0 else product + (c if beta == 1 else c * beta)


@lowers("com.microsoft.FusedMatMul")
def fused_matmul(
    g: Context, a: Value, b: Value, *, transBatchA: int = 0, transBatchB: int = 0, **attributes: Any
) -> Value:
    a, b = (
        x.transpose(*range(1, x.ndim - 1), 0, -1) if moves else x
        for x, moves in ((a, transBatchA), (b, transBatchB))
    )
    if attributes.pop("transB", 0) and b.ndim > 1:
        b = b.transpose(*range(b.ndim - 2), b.ndim - 1, b.ndim - 2)
    return gemm(g, a, b, **attributes)


lowers("MatMul")(matmul)
lowers("Einsum", widen=True)(einsum)
