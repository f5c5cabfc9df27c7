"""Ops that make tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ...._errors import CompileError
from ....graph._value import Value
from ...common.arithmetic import float_range
from ...common.shapes import broadcast_to
from .._context import Context, Size
from .._registry import lowers


def _full(g: Context, sizes: Sequence[Size], filler: Any) -> Value:
    if isinstance(filler, Value):
        element = g.to(g.scalar(filler), g.dtype)
        return broadcast_to(g, element, g.vector(*sizes)) if sizes else element
    # PyTorch cuts a fraction off, and wraps a negative number that an unsigned type is given.
    number = filler if g.dtype == "float32" else torch.tensor(filler).to(g.result.dtype).item()
    return g.filled(g.vector(*sizes), number, g.dtype)


def _register_filled(name: str, filler: int) -> None:
    lowers(f"new_{name}")(lambda g, like, sizes: _full(g, sizes, filler))
    lowers(f"{name}_like")(lambda g, like: _full(g, g.dims(like), filler))


for _name, _filler in {"zeros": 0, "ones": 1, "empty": 0}.items():
    _register_filled(_name, _filler)
lowers("zeros empty.memory_format")(lambda g, sizes: _full(g, sizes, 0))
lowers("empty_strided empty_permuted")(lambda g, sizes, order: _full(g, sizes, 0))
lowers("ones")(lambda g, sizes: _full(g, sizes, 1))
lowers("full")(_full)
lowers("new_full")(lambda g, like, sizes, filler: _full(g, sizes, filler))
lowers("full_like fill.Scalar fill.Tensor")(lambda g, like, filler: _full(g, g.dims(like), filler))
lowers("zero")(lambda g, like: _full(g, g.dims(like), 0))
lowers("scalar_tensor")(lambda g, filler: _full(g, (), filler))


@lowers("arange.start arange.start_step")
def arange(g: Context, start: Any, end: Any, step: Any = 1) -> Value:
    bounds = [start, end, step]
    if all(g.as_value(bound).dtype.kind != "f" for bound in bounds):
        return g.range_1d(**dict(zip(("start", "end", "step"), bounds, strict=True)))
    if any(isinstance(bound, Value) for bound in bounds):
        # PyTorch counts in float64.
        if any(not isinstance(bound, Value) and np.float32(bound) != bound for bound in bounds):
            raise CompileError(
                "a free bound beside a fraction that float32 rounds is not supported"
            )
        return float_range(g, *map(g.floating, bounds))
    return g.constant(
        torch.arange(start, end, step, dtype=g.result.dtype).double().numpy(), g.dtype
    )


lowers("arange")(lambda g, end: arange(g, 0, end))


@lowers("iota", "prims")
def iota(g: Context, length: Size, start: Size, step: Size, requires_grad: bool = False) -> Value:
    return g.count_to(length) * step + start


def _triangle(keeps: Callable[[Value, Any], Value]) -> Callable[..., Value]:
    def lower(g: Context, x: Value, diagonal: Size = 0) -> Value:
        numbers = g.count_to(g.dim(x, -1)) - g.count_to(g.dim(x, -2))[:, None]
        return g.select(keeps(numbers, diagonal), x, g.constant(0, x.dtype))

    return lower


lowers("triu")(_triangle(operator.ge))
lowers("tril")(_triangle(operator.le))


def _register_random(name: str, kind: str) -> None:
    def draw(g: Context, sizes: Sequence[Size]) -> Value:
        return g.shaped(g.op(kind, g.vector(*sizes or [1]), 0.0, 1.0), sizes)

    lowers(name)(draw)
    lowers(f"{name}_like")(lambda g, like: draw(g, g.dims(like)))


_register_random("rand", "random_uniform")
_register_random("randn", "random_normal")
