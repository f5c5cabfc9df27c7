"""How the arguments of a call to an op become its operands."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._errors import CompileError
from ._arrays import MIL_NAMES, Array, dtype_name, to_constant
from ._origin import printable
from ._value import Value


class Parameter(NamedTuple):
    name: str
    required: bool
    variadic: bool


# These hold data, so whole numbers given for them take the op's element type. Elsewhere whole
# numbers are axes, sizes or indices.
_DATA = frozenset(
    """a alpha attn_mask b beta bias constant_val data epsilon gamma high k low mean
    off_value on_value padding_value scale stddev update updates value values variance weight x
    y""".split()  # noqa: SIM905
)
# These describe geometry, which fp16 would round.
_FLOAT32 = ("scale_factor", "spatial_scale")


@functools.cache
def op_table() -> dict[str, list[Parameter]]:
    rows = _core.op_table() | _core.op_table(composite=True)
    return {kind: [Parameter(*p) for p in row] for kind, row in rows.items()}


def bind(kind: str, positional: Sequence[Any], named: dict[str, Any]) -> dict[str, list[Any]]:
    """The given arguments by name, in the table's order, each as a list."""
    parameters = op_table()[kind]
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


def as_array(operand: Any) -> Array:
    try:
        array = np.asarray(operand)
    except (TypeError, ValueError) as error:
        raise CompileError(f"cannot make a constant of {type(operand).__name__}: {error}") from None
    if array.size == 0 and not isinstance(operand, np.ndarray):
        return array.astype(np.int32)
    return array


def _holds_data(kind: str, name: str) -> bool:
    if name == "k":
        return kind == "local_response_norm"
    return name in _DATA or (kind == "range_1d" and name in ("start", "end", "step"))


def _element_types(operands: Iterable[Any]) -> list[str]:
    """The types that constants may follow, the strongest claim first."""
    values, arrays = [], []
    for operand in operands:
        if isinstance(operand, Value):
            values.append(operand._ir.dtype)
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
    if name.startswith(_FLOAT32) and array.dtype.kind == "f":
        return to_constant(array, "float32")

    floats = _element_types(item for items in arguments.values() for item in items)
    float_type = next((t for t in floats if t in ("float16", "float32")), "float32")
    peers = _element_types(
        item for key, items in arguments.items() if _holds_data(kind, key) for item in items
    )
    peer = next((t for t in peers if t != "bool"), "int32")
    untyped = array.dtype.itemsize == 8
    if kind.startswith("constexpr_") and not untyped:
        pass
    elif array.dtype.kind == "f":
        dtype = float_type
    elif array.dtype.kind in "iu" and untyped and _holds_data(kind, name):
        dtype = float_type if peer == "float" else peer
    if name == "epsilon" and dtype == "float16" and (array > 0).all():
        array = np.maximum(array, 2.0**-24)  # A guard against zero must not round to zero.
    return to_constant(np.asarray(array), dtype)
