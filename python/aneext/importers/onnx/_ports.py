"""The types and shapes that a graph declares for its inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from ..._errors import CompileError
from ._file import whole_byte_type


def type_code(port: ValueInfoProto) -> int:
    return port.type.tensor_type.elem_type


def port_type(port: ValueInfoProto) -> str:
    if not port.type.HasField("tensor_type"):
        raise CompileError(f"a port of {port.type.WhichOneof('value')} is not supported")
    return whole_byte_type(type_code(port), "at a port")


def check_output(port: ValueInfoProto) -> None:
    """An output may leave its type out."""
    if port.type.WhichOneof("value") not in (None, "tensor_type") or type_code(port):
        port_type(port)


def dimension_sizes(shapes: Mapping[str, Any], inputs: Set[str]) -> dict[str, int]:
    """The entries of `shapes` that may fix a dimension by its name."""
    sizes = {name: np.ravel(size) for name, size in shapes.items() if name not in inputs}
    whole = {name: x for name, x in sizes.items() if x.size == 1 and x.dtype.kind in "iu"}
    return {name: x.item() for name, x in whole.items() if x.item() >= 0}


def declared_shape(port: ValueInfoProto) -> list[int | str | None]:
    """Each dimension's size, or its name, or None."""
    shape: list[int | str | None] = []
    for dim in port.type.tensor_type.shape.dim:
        # protobuf gives bytes for a name that is not UTF-8.
        name = dim.dim_param if isinstance(dim.dim_param, str) else ""
        size = dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
        shape.append(name or size)
    return shape


def input_shape(port: ValueInfoProto, wanted: Any) -> list[int | str | None]:
    """`wanted`, or the declared shape. One that does not fit is left for `compile` to refuse."""
    declared = port.type.tensor_type
    named = declared_shape(port)
    shape = [size if isinstance(size, int) else None for size in named]
    if isinstance(wanted, (tuple, list)) and all(type(n) is int and n >= 0 for n in wanted):
        fits = len(wanted) == len(shape) and all(map(lambda a, b: a in (None, b), shape, wanted))
        if fits or not declared.HasField("shape"):
            return list(wanted)
    if not declared.HasField("shape"):
        raise CompileError("its rank is not declared; give shapes=")
    return named
