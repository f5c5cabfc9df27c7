"""How the arguments of a call to an op become its operands."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._core import Role
from .._errors import CompileError
from ._arrays import MIL_NAMES, Array, as_array, dtype_name, to_constant
from ._origin import caller, printable
from ._value import Value, ir_of


class Parameter(NamedTuple):
    name: str
    required: bool
    variadic: bool


# These describe geometry, which fp16 would round.
_FLOAT32 = ("scale_factor", "spatial_scale")
_COMPOSITE = frozenset(_core.op_table(composite=True))


@functools.cache
def op_table() -> dict[str, list[Parameter]]:
    rows = _core.op_table() | _core.op_table(composite=True)
    return {kind: [Parameter(*p) for p in row] for kind, row in rows.items()}


@functools.cache
def _numbers(kind: str) -> frozenset[str]:
    """The parameters whose whole numbers take the op's element type, as axes or sizes do not."""
    roles = Role.DATA, Role.COEFFICIENT, Role.MASK
    return frozenset(p.name for p in op_table()[kind] if _core.role_of(kind, p.name) in roles)


def parameters_of(kind: str) -> list[Parameter]:
    """Raises `AttributeError` for an unknown op, since ops are looked up as methods."""
    if kind not in op_table():
        close = difflib.get_close_matches(kind, op_table(), 1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise AttributeError(f"MIL has no op {kind!r}{hint}")
    return op_table()[kind]


def bind(kind: str, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The given arguments by name, in the table's order, each as a list."""
    parameters = parameters_of(kind)
    names = [parameter.name for parameter in parameters]
    if len(positional) > len(names):
        raise CompileError(f"takes at most {len(names)} arguments: {', '.join(names)}")
    given = dict(zip(names, positional, strict=False))
    for name in named:
        if name not in names:
            raise CompileError(f"has no argument {name!r}; it takes {', '.join(names)}")
        if name in given:
            raise CompileError(f"got argument {name!r} twice")
    given.update(named)
    return {
        name: list(value) if variadic and isinstance(value, (list, tuple)) else [value]
        for name, _, variadic in parameters
        if (value := given.get(name)) is not None
    }


def _element_types(operands: Iterable[Any]) -> list[str]:
    """The types that constants may follow, the strongest claim first."""
    values, arrays = [], []
    for operand in operands:
        if isinstance(operand, Value):
            values.append(ir_of(operand).dtype)
        elif isinstance(operand, (np.ndarray, np.generic)) and operand.dtype.itemsize < 8:
            arrays.append(operand.dtype.name)
        elif isinstance(operand, float):
            arrays.append("float")
    return values + sorted(arrays, key=lambda name: name == "float")


def to_constant_operand(
    kind: str, name: str, operand: Any, arguments: dict[str, list[Any]]
) -> _core.IrValue:
    """A constant of the element type that suits the op's other operands."""
    if name.endswith("dtype"):
        spelled = dtype_name(operand, packed=True)
        return _core.IrValue.text(MIL_NAMES.get(spelled, spelled))
    if isinstance(operand, str):
        return _core.IrValue.text(printable(operand))
    array = as_array(operand)
    dtype = dtype_name(array.dtype)
    is_exact = kind in _COMPOSITE and _core.role_of(kind, name) == Role.COEFFICIENT
    if is_exact or (name.startswith(_FLOAT32) and array.dtype.kind == "f"):
        return to_constant(array, "float32")

    untyped = array.dtype.itemsize == 8
    if kind.startswith("constexpr_") and not untyped:
        pass
    elif array.dtype.kind == "f":
        types = _element_types(item for items in arguments.values() for item in items)
        dtype = next((t for t in types if t in ("float16", "float32")), "float32")
    elif array.dtype.kind in "iu" and untyped and name in _numbers(kind):
        types = _element_types(
            item for key in arguments if key in _numbers(kind) for item in arguments[key]
        )
        dtype = next((t for t in types if t != "bool"), "int32")
        if dtype == "float":
            return to_constant_operand(kind, name, array.astype(float), arguments)
    if name == "epsilon" and dtype == "float16" and (array > 0).all():
        array = np.maximum(array, 2.0**-24)  # A guard against zero must not round to zero.
    if dtype == "float16" and not kind.startswith("constexpr_") and _underflows(array):
        # By this name, the result of the fold keeps its fp32 form, with which the CPU computes.
        exact = to_constant(array, "float32", "aneext_unrounded")
        cast = [("x", [exact]), ("dtype", [_core.IrValue.text("fp16")])]
        return _core.IrOp("cast", cast, [], *caller()).fold()[0]
    return to_constant(np.asarray(array), dtype)


def _underflows(array: Array) -> bool:
    """Whether all of it is so small that fp16 could be off by more than a percent or two."""
    if array.dtype.kind != "f" or array.dtype.itemsize == 2 or not array.size:
        return False
    return bool(0 < max(array.max(), -array.min()) < 2.0**-19)
