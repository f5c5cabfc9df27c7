"""Types and constants, from protobuf to MIL text."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._errors import CompileError
from ...graph._arrays import PACKED_BITS, unpack
from ._schema import Message

_DTYPES = {
    **{1: "bool", 2: "string", 10: "fp16", 11: "fp32", 12: "fp64", 13: "bf16"},
    **{21: "int8", 22: "int16", 23: "int32", 24: "int64", 25: "int4"},
    **{31: "uint8", 32: "uint16", 33: "uint32", 34: "uint64"},
    **{35: "uint4", 36: "uint2", 37: "uint1", 38: "uint6", 39: "uint3"},
    **{40: "fp8e4m3fn", 41: "fp8e5m2"},
}


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def dims_of(tensor_type: Message) -> list[int | None]:
    if tensor_type.rank != len(tensor_type.dims):
        raise CompileError("a tensor of unknown rank is not supported")
    return [dim.fixed.size if dim.HasField("fixed") else None for dim in tensor_type.dims]


def _dtype_of(tensor_type: Message) -> str:
    if tensor_type.dtype not in _DTYPES:
        raise CompileError(f"element type {tensor_type.dtype} is unknown")
    return _DTYPES[tensor_type.dtype]


def type_text(type: Message) -> str:
    if type.HasField("state"):
        return f"state<{type_text(type.state.wrapped)}>"
    if type.HasField("list"):
        length = type.list.length
        size = length.fixed.size if length.HasField("fixed") else "?"
        return f"list<{type_text(type.list.element)}, {size}>"
    if not type.HasField("tensor"):
        raise CompileError("only tensors, lists and states are supported as types")
    dtype = _dtype_of(type.tensor)
    dims = ", ".join("?" if dim is None else str(dim) for dim in dims_of(type.tensor))
    return f"tensor<{dtype}, [{dims}]>" if dims else dtype


def _decode(data: bytes, dtype: str, count: int) -> list[Any]:
    if dtype in ("bf16", "string") or dtype.startswith("fp8"):
        raise CompileError(f"an inline constant of {dtype} bytes is not supported")
    stored = np.dtype("uint8" if dtype in PACKED_BITS else dtype.replace("fp", "float"))
    needed = (count * PACKED_BITS.get(dtype, 8 * stored.itemsize) + 7) // 8
    if len(data) != needed:
        raise CompileError(f"a constant has {len(data)} bytes, but its type needs {needed}")
    array = np.frombuffer(data, stored)
    elements: list[Any] = (unpack(array, dtype, count) if dtype in PACKED_BITS else array).tolist()
    return elements


def _elements(value: Message) -> Sequence[Any]:
    fields = value.immediate.tensor.ListFields()
    elements = fields[0][1].values if fields else []
    if not isinstance(elements, bytes):
        return elements
    count = math.prod(dim or 0 for dim in dims_of(value.type.tensor))
    return _decode(elements, _dtype_of(value.type.tensor), count)


def list_elements(value: Message) -> list[Any]:
    return [element for item in value.immediate.list.values for element in _elements(item)]


def _literal(value: Message) -> str:
    if value.type.HasField("list"):
        return f"[{', '.join(map(_literal, value.immediate.list.values))}]"
    dims, elements = dims_of(value.type.tensor), _elements(value)
    if elements and isinstance(elements[0], (str, bool)):
        text = ", ".join(map(quote, elements))
    else:
        text = ", ".join(map(repr, elements))
    return f"[{text}]" if dims else text


def value_text(value: Message) -> str:
    if not value.HasField("blob"):
        return f"{type_text(value.type)}({_literal(value)})"
    place = f"path = string({quote(value.blob.file)}), offset = uint64({value.blob.offset})"
    return f"{type_text(value.type)}(BLOBFILE({place}))"
