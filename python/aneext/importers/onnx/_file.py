"""An ONNX file and its tensors, which stay mapped from the disk."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Callable, Iterator, Set
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from ..._core import IrBytes
from ..._errors import CompileError
from ..._kinds import why_not
from ...graph._arrays import PACKED_BITS, Array, from_bfloat16, unpack, view

# How each type is stored, and the type that stands for it in MIL.
_TYPES: dict[str, tuple[str, str]] = {
    "BOOL": ("bool", "bool"),
    "UINT2": ("uint2", "uint2"),
    "INT4": ("int4", "int4"),
    "UINT4": ("uint4", "uint4"),
    "INT8": ("int8", "int8"),
    "UINT8": ("uint8", "uint8"),
    "INT16": ("int16", "int16"),
    "UINT16": ("uint16", "uint16"),
    "INT32": ("int32", "int32"),
    "UINT32": ("uint32", "int32"),
    "INT64": ("int64", "int32"),
    "UINT64": ("uint64", "int32"),
    "FLOAT16": ("float16", "float16"),
    "BFLOAT16": ("uint16", "float32"),
    "FLOAT": ("float32", "float32"),
    "DOUBLE": ("float64", "float32"),
}
_CORRUPT = "the file is truncated or is no ONNX model; download it again"
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # Field numbers, each in the message before.
_SMALL = 1024
_SPAN = "aneext.span"  # The key of an entry of `external_data` that stands for `raw_data`.
_MAX_SPARSE_ELEMENTS = 2**28  # A few bytes describe them, and all are written out.


def _type_row(code: int) -> tuple[str, str]:
    known = code in TensorProto.DataType.values()
    name = TensorProto.DataType.Name(code) if known else str(code)
    if name not in _TYPES:
        raise CompileError(f"the element type {name} is not supported")
    return _TYPES[name]


def element_type(code: int) -> str:
    return _type_row(code)[1]


def whole_byte_type(code: int, where: str) -> str:
    """For a place that cannot hold packed elements."""
    dtype = element_type(code)
    if dtype in PACKED_BITS:
        raise CompileError(f"the element type {dtype.upper()} is not supported {where}")
    return dtype


def _read_varint(data: memoryview, at: int, end: int) -> tuple[int, int]:
    value = 0
    for place in range(at, min(at + 10, end)):
        value |= (data[place] & 0x7F) << 7 * (place - at)
        if data[place] < 0x80:
            return value, place + 1
    raise CompileError(_CORRUPT)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _fields(data: memoryview, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field of a message: its key, its start, the start of its payload, and its end."""
    while at < end:
        key, payload = _read_varint(data, at, end)
        if key & 7 == 0:
            stop = _read_varint(data, payload, end)[1]
        elif key & 7 == 2:
            size, payload = _read_varint(data, payload, end)
            stop = payload + size
        else:
            stop = payload + {1: 8, 5: 4}.get(key & 7, end)
        if stop > end:
            raise CompileError(_CORRUPT)
        yield key, at, payload, stop
        at = stop


def _rewrite(
    data: memoryview, start: int, end: int, number: int, change: Callable[[int, int], bytes]
) -> bytes:
    """A message in which each large field of that number is what `change` makes of its payload."""
    pieces: list[bytes | memoryview] = []
    for key, at, payload, stop in _fields(data, start, end):
        is_large = key == number << 3 | 2 and stop - payload > _SMALL
        pieces.append(change(payload, stop) if is_large else data[at:stop])
    return b"".join(pieces)


def _without_weights(data: memoryview) -> bytes:
    """The model with the place of each large initializer's bytes in the file, and not the bytes.

    protobuf would copy them all.
    """

    def nested(number: int, message: bytes) -> bytes:
        return _varint(number << 3 | 2) + _varint(len(message)) + message

    def reference(start: int, end: int) -> bytes:
        # `data_location` cannot say so: a later field of the tensor would override it.
        fields = TensorProto()
        fields.external_data.add(key=_SPAN, value=f"{start} {end}")
        return fields.SerializeToString()

    def tensor(start: int, end: int) -> bytes:
        return nested(_INITIALIZER, _rewrite(data, start, end, _RAW_DATA, reference))

    def graph(start: int, end: int) -> bytes:
        return nested(_GRAPH, _rewrite(data, start, end, _INITIALIZER, tensor))

    return _rewrite(data, 0, len(data), _GRAPH, graph)


def path_of(source: Path | bytes) -> Path:
    """What messages call a model."""
    return source if isinstance(source, Path) else Path("<bytes>")


class ModelFile:
    def __init__(self, source: Path | bytes, folder: Path | None = None) -> None:
        """`folder` holds the external data of a model that is given as bytes."""
        self.path = path_of(source)
        is_file = isinstance(source, Path)
        self._folder = self.path.parent if is_file else folder
        self._bytes = IrBytes.map(os.fsencode(source)) if is_file else IrBytes(source)
        self._content = view(self._bytes)
        self._files: dict[str, IrBytes] = {}
        try:
            self.model = onnx.ModelProto.FromString(_without_weights(self._content.data))
        except (CompileError, DecodeError):
            self.model = onnx.ModelProto()
        if not self.model.graph.output or not self.model.opset_import:
            raise CompileError(why_not("onnx", source, _CORRUPT))

    def require_unchanged(self) -> None:
        """Raise if what was read may be of another model, since a file was written meanwhile."""
        for content in (self._bytes, *self._files.values()):
            content.require_unchanged()

    def without_initializers(self, names: Set[str]) -> ModelFile:
        """The same file, in which the inputs of these names have no default."""
        other = copy.copy(self)
        other.model = copy.deepcopy(self.model)
        tensors = other.model.graph.initializer
        for index in reversed(range(len(tensors))):
            if tensors[index].name in names:
                del tensors[index]
        return other

    def tensor(self, tensor: TensorProto | onnx.SparseTensorProto) -> tuple[Array, str]:
        """The elements as they are stored, and the type that they are to have."""
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._densify(tensor)
        stored, dtype = _type_row(tensor.data_type)
        shape = tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise CompileError(f"tensor {tensor.name!r} has a negative dimension")
        place = {entry.key: entry.value for entry in tensor.external_data}
        is_external = tensor.data_location == TensorProto.EXTERNAL
        if is_external:
            data = self._external(tensor, place)
        elif _SPAN in place:
            data = self._content[slice(*map(int, place[_SPAN].split()))]
        elif tensor.HasField("raw_data"):
            data = np.frombuffer(tensor.raw_data, np.uint8)
        else:
            data = _typed_bytes(tensor, stored)
        count = math.prod(shape)
        needed = (count * (PACKED_BITS.get(stored) or 8 * np.dtype(stored).itemsize) + 7) // 8
        if data.size < needed or (data.size > needed and not is_external):
            raise CompileError(
                f"tensor {tensor.name!r} has {data.size} bytes and needs {needed}: "
                "its file is truncated or corrupt"
            )
        data = data[:needed]
        array = unpack(data, stored, count) if stored in PACKED_BITS else data.view(stored)
        if tensor.data_type == TensorProto.BFLOAT16:
            array = from_bfloat16(array)
        return (data != 0 if stored == "bool" else array).reshape(shape), dtype

    def _external(self, tensor: TensorProto, place: dict[str, str]) -> Array:
        offset, length = place.get("offset", "0"), place.get("length")
        if not place.get("location") or not offset.isdecimal() or not (length or "0").isdecimal():
            raise CompileError(f"tensor {tensor.name!r} has a malformed external location")
        location = place["location"]
        if self._folder is None:
            raise CompileError(f"its data is in the file {location!r}, so give the model's path")
        if location not in self._files:
            folder = os.fsencode(self._folder)
            self._files[location] = IrBytes.map_inside(folder, os.fsencode(location))
        data = view(self._files[location])
        end = int(offset) + int(length) if length else data.size
        if end > data.size:
            raise CompileError(
                f"{location!r} is truncated: it has {data.size} bytes, "
                f"and tensor {tensor.name!r} ends at {end}"
            )
        return data[int(offset) : end]

    def _densify(self, sparse: onnx.SparseTensorProto) -> tuple[Array, str]:
        (values, dtype), (indices, _) = self.tensor(sparse.values), self.tensor(sparse.indices)
        if math.prod(sparse.dims) > _MAX_SPARSE_ELEMENTS:
            raise CompileError(f"it passes the limit of {_MAX_SPARSE_ELEMENTS} sparse elements")
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense, dtype


def _typed_bytes(tensor: TensorProto, stored: str) -> Array:
    """The bytes of a tensor that lists its elements. Narrow types are listed by their bits."""
    field = onnx.helper.tensor_dtype_to_field(tensor.data_type)
    listed = np.array(getattr(tensor, field), field.removesuffix("_data").replace("float", "f"))
    size = 1 if stored in PACKED_BITS else np.dtype(stored).itemsize
    return (listed if size == listed.itemsize else listed.astype(f"u{size}")).view(np.uint8)
