"""Reductions and scans along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ....graph._value import Value
from .._context import Context, axis_of
from .._registry import lowers


def _axes(x: Value, dim: int | Sequence[int] | None) -> list[int]:
    if x.ndim == 0:
        return []
    return [axis_of(x, a) for a in ([dim] if isinstance(dim, int) else dim or range(x.ndim))]


def _reduced(g: Context, kind: str, x: Value, dim: Any, keepdim: bool) -> Value:
    return g.op(f"reduce_{kind}", x, _axes(x, dim), bool(keepdim)) if x.ndim else x


def _reduction(kind: str) -> Callable[..., Value]:
    def lower(g: Context, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
        return _reduced(g, kind, g.number_like(g.to(x, g.dtype)), dim, keepdim)

    return lower


lowers("sum sum.dim_IntList")(_reduction("sum"))
lowers("mean mean.dim")(_reduction("mean"))
lowers("prod prod.dim_int")(_reduction("prod"))
lowers("amax max")(_reduction("max"))
lowers("amin min")(_reduction("min"))
lowers("logsumexp")(_reduction("log_sum_exp"))


def _test(is_all: bool) -> Callable[..., Value]:
    def lower(g: Context, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
        flags = g.to(x, "bool")
        if dim in ([], ()):
            return flags
        count = _reduced(g, "sum", (~flags if is_all else flags).astype("float32"), dim, keepdim)
        return count == 0 if is_all else count > 0

    return lower


lowers("all all.dim all.dims")(_test(True))
lowers("any any.dim any.dims")(_test(False))


def _register_extreme(kind: str) -> None:
    def place(g: Context, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        x = x if x.dtype.kind == "f" else g.to(x, "int32")
        if dim is None or x.ndim == 0:
            return g.shaped(g.op(f"reduce_arg{kind}", x.reshape(-1), 0), g.result.shape)
        return g.op(f"reduce_arg{kind}", x, dim, keepdim)

    def both(g: Context, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
        return [_reduction(kind)(g, x, dim, keepdim), place(g, x, dim, keepdim)]

    lowers(f"arg{kind}")(place)
    lowers(f"{kind}.dim")(both)


_register_extreme("max")
_register_extreme("min")


@lowers("var_mean.correction")
def var_mean(
    g: Context, x: Value, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> list[Value]:
    centred = x - _reduced(g, "mean", x, dim, True)
    variance = _reduced(g, "mean", centred * centred, dim, keepdim)
    if correction != 0:
        count = g.floating(math.prod(g.dims(x)[axis] for axis in _axes(x, dim)))
        variance *= count / g.maximum(count - (1 if correction is None else correction), 0)
    return [variance, _reduced(g, "mean", x, dim, keepdim)]


@lowers("var.correction")
def var(
    g: Context, x: Value, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Value:
    return var_mean(g, x, dim, correction, keepdim)[0]


@lowers("var.dim")
def var_along(
    g: Context, x: Value, dim: Any, unbiased: bool = True, keepdim: bool = False
) -> Value:
    return var(g, x, dim, int(unbiased), keepdim)


lowers("std.correction")(lambda g, *operands, **options: g.sqrt(var(g, *operands, **options)))


@lowers("linalg_vector_norm")
def vector_norm(
    g: Context, x: Value, order: float = 2, dim: Any = None, keepdim: bool = False
) -> Value:
    if order == 0:
        return _reduced(g, "sum", g.floating(x != 0), dim, keepdim)
    kind = {1: "l1_norm", 2: "l2_norm", math.inf: "max", -math.inf: "min"}.get(order)
    if kind is None:
        return _reduced(g, "sum", abs(x) ** order, dim, keepdim) ** (1 / order)
    return _reduced(g, kind, x if x.ndim and kind.endswith("norm") else abs(x), dim, keepdim)


@lowers("cumsum")
def cumsum(g: Context, x: Value, dim: int) -> Value:
    x = g.number_like(g.to(x, g.dtype))
    return g.cumsum(x, dim) if x.ndim else x


def _along_axis(kind: str, **options: Any) -> Callable[..., Value]:
    def lower(g: Context, x: Value, dim: int, dtype: Any = None) -> Value:
        y = g.op(kind, g.floating(x if x.ndim else x[None]), axis=dim, **options)
        return y if x.ndim else y[0]

    return lower


lowers("softmax.int _softmax")(_along_axis("softmax"))
lowers("log_softmax.int _log_softmax")(_along_axis("log_softmax"))
lowers("_safe_softmax")(_along_axis("masked_softmax", zero_masked_rows=True))
