"""Arithmetic on sizes, and on numbers taken out of tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...._errors import CompileError
from ....graph._value import Value
from .._context import Context, Size
from .._registry import lowers


@lowers("sym_size.int")
def size(g: Context, x: Value, dim: int) -> Size:
    return g.dims(x)[dim]


@lowers("sym_numel")
def count(g: Context, x: Value) -> Value:
    return g.product(g.shape(x))


@lowers("item _local_scalar_dense")
def item(g: Context, x: Value) -> Value:
    return g.scalar(x if x.dtype.kind in "fb" else g.to(x, "int32"))


def _alike(g: Context, *numbers: Any) -> list[Value]:
    values = [g.as_value(number) for number in numbers]
    return [g.floating(x) for x in values] if any(x.dtype.kind == "f" for x in values) else values


def _by_operator(name: str) -> Callable[..., Any]:
    return lambda g, *numbers: getattr(operator, name)(*_alike(g, *numbers))


_OPERATORS = """add sub mul truediv floordiv mod pow neg pos eq ne lt le gt ge and_ or_"""
for _name in _OPERATORS.split():
    lowers(_name, "_operator")(_by_operator(_name))
lowers("sym_max", "torch")(lambda g, a, b: g.maximum(*_alike(g, a, b)))
lowers("sym_min", "torch")(lambda g, a, b: g.minimum(*_alike(g, a, b)))
lowers("sym_sum", "torch")(lambda g, terms: functools.reduce(g.add, _alike(g, *terms)))
lowers("sym_ite", "torch")(lambda g, test, a, b: g.select(test, *_alike(g, a, b)))
lowers("sym_not", "torch")(lambda g, test: ~g.typed(test, "bool"))
lowers("sym_float", "torch")(lambda g, number: g.floating(number))
lowers("_sym_sqrt", "torch")(lambda g, number: g.sqrt(g.floating(number)))


def _is_exact(expression: Any, is_rounded_next: bool = False) -> bool:
    """Python computes in float64. In float32, only a quotient that is rounded at once agrees."""
    if expression.is_Float:
        return float(np.float32(expression)) == float(expression)
    name = type(expression).__name__
    if "TrueDiv" in name or "sqrt" in name or "FloatPow" in name:
        return is_rounded_next and all(map(_is_exact, expression.args))
    return all(_is_exact(part, name.endswith("ToInt")) for part in expression.args)


def _rounding(kind: str) -> Callable[..., Value]:
    def lower(g: Context, number: Any) -> Value:
        if isinstance(g.inferred, torch.SymInt) and not _is_exact(g.inferred.node.expr):
            raise CompileError("a free size times a fraction that float32 rounds is not supported")
        return g.op(kind, g.floating(number)).astype("int32")

    return lower


lowers("floor", "math")(_rounding("floor"))
lowers("ceil", "math")(_rounding("ceil"))
lowers("trunc", "math")(_rounding("identity"))
lowers("sym_int", "torch")(_rounding("identity"))
lowers("round", "builtins")(_rounding("round"))
