"""Copies one program after another into a builder."""

from __future__ import annotations

from collections.abc import Container, Mapping

from .._core import IrValue
from .._errors import CompileError
from ._builder import Builder, Input
from ._value import Value, ir_of


def free_name(name: str, taken: Container[str]) -> str:
    candidate, count = name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate


def link(g: Builder, model: Builder, feeds: Mapping[str, Value]) -> dict[str, Value]:
    """Add `model` to `g`, and give its outputs. An input that `feeds` lacks becomes one of `g`."""
    used_names = {name for port in g.inputs.values() for name in port.dim_names if name}
    known = {}
    for name, port in model.inputs.items():
        if name in feeds and port.is_fed:
            known[port.ir] = _adapt(g, feeds[name], name, port.ir)
        else:
            # Two programs need not mean the same size by one name.
            is_strict = port.strict_dims and used_names.isdisjoint(port.dim_names)
            known[port.ir] = expose(g, name, port._replace(strict_dims=is_strict))
    return g.inline(model, known)


def expose(g: Builder, name: str, port: Input) -> Value:
    """An input of `g` like `port`. One with the same name and type is shared."""
    shared = g.inputs.get(name)
    if shared and shared.is_fed and port.is_fed and shared.ir.type == port.ir.type:
        return g.declare(name, shared if shared.dim_names else port._replace(ir=shared.ir))
    name, like = free_name(name, g.inputs), port.ir
    variable = IrValue.variable(like.dtype, like.shape, name, like.is_state)
    return g.declare(name, port._replace(ir=variable))


def _adapt(g: Builder, value: Value, name: str, param: IrValue) -> Value:
    given = ir_of(value)
    fits = len(given.shape) == len(param.shape) and all(
        a == b or min(a, b) < 0 for a, b in zip(given.shape, param.shape, strict=True)
    )
    both_float = given.dtype.startswith("float") and param.dtype.startswith("float")
    if not fits or not (both_float or given.dtype == param.dtype):
        raise CompileError(f"input {name!r} takes {param.type}, but is given {given.type}")
    for axis, size in enumerate(param.shape):
        if size >= 0 and given.shape[axis] < 0:
            # A split into one piece changes nothing, but refuses any other length.
            value = g.split(value, split_sizes=[size], axis=axis, name=f"input {name}")
    return value if given.dtype == param.dtype else value.astype(param.dtype)
