"""The header of one GGUF file: its metadata, and where its tensors lie.

`gguf.GGUFReader` makes NumPy objects for each token, which takes seconds and hundreds of MB.
"""

from __future__ import annotations

import itertools
import math
import reprlib
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NoReturn

from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType

from ..._errors import CompileError
from ..._kinds import why_not

# Several times what any model has. In a file of gigabytes, its size is no bound on a bad count.
MAX_HEADER_BYTES = 1 << 27
MAX_VALUES = 1 << 22
MAX_ENTRIES = 1 << 16  # Of keys, and of tensors.
MAX_NESTING = 4
MAX_AXES = 4

_VERSIONS = (2, 3)
_NUMBER_FORMATS: dict[int, str] = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}
_NAMES = reprlib.Repr()
_NAMES.maxstring = 120


class Tensor(NamedTuple):
    name: str
    type: GGMLQuantizationType
    shape: tuple[int, ...]  # In NumPy's order.
    path: Path
    offset: int  # From the start of the file.

    @property
    def rows(self) -> int:
        """Those of a vector are its blocks, since no less can be read."""
        return self.shape[0] // (GGML_QUANT_SIZES[self.type][0] if len(self.shape) == 1 else 1)

    @property
    def nbytes(self) -> int:
        block, block_bytes = GGML_QUANT_SIZES[self.type]
        return math.prod(self.shape) // block * block_bytes


class Header(NamedTuple):
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]


def read_header(path: Path, stream: BinaryIO, size: int) -> Header:
    """Raises unless all of each tensor is within the `size` bytes of the file."""
    return _Parser(path, stream, size).header()


def refuse(path: Path, cause: str) -> NoReturn:
    raise CompileError(f"cannot read {str(path)!r}: {cause}") from None


class _Parser:
    def __init__(self, path: Path, stream: BinaryIO, size: int) -> None:
        self._path = path
        self._stream = stream
        self._size = size
        self._position = 0
        self._values = 0
        self._place = "its header"  # What is being read, for messages.

    def header(self) -> Header:
        self._check_format()
        tensor_count, key_count = self._numbers("Q", 2)
        if max(tensor_count, key_count) > MAX_ENTRIES:
            self._damaged(f"it claims {tensor_count} tensors and {key_count} keys")
        metadata: dict[str, Any] = {}
        for _ in range(key_count):
            self._place = "its metadata"
            key = self._string()
            self._place = f"the key {_NAMES.repr(key)}"
            if key in metadata:
                self._damaged(f"{self._place} comes twice")
            metadata[key] = self._array(self._number("I"), 1, 0)[0]
        tensors: dict[str, Tensor] = {}
        for _ in range(tensor_count):
            tensor = self._tensor()
            if tensor.name in tensors:
                self._damaged(f"{self._place} comes twice")
            tensors[tensor.name] = tensor
        alignment = metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        return Header(metadata, self._placed(tensors, alignment))

    def _check_format(self) -> None:
        start = self._stream.read(4)
        self._stream.seek(0)
        if not b"GGUF".startswith(start):
            cause = why_not("gguf", self._path, f"it starts with {start!r}")
            refuse(self._path, f"it is not a GGUF file, since {cause}")
        field = self._bytes(8)[4:]
        if int.from_bytes(field, "big") in _VERSIONS:
            refuse(self._path, "it is a big-endian GGUF file, and only little-endian ones are read")
        if (version := int.from_bytes(field, "little")) not in _VERSIONS:
            refuse(self._path, f"it has GGUF version {version}, and only 2 and 3 are read")

    def _tensor(self) -> Tensor:
        """Its offset is still from the start of the data."""
        self._place = "its list of tensors"
        name = self._string()
        self._place = f"the tensor {_NAMES.repr(name)}"
        axes = self._number("I")
        if not 1 <= axes <= MAX_AXES:
            self._damaged(f"{self._place} has {axes} axes")
        shape = self._numbers("Q", axes)[::-1]
        number = self._number("I")
        if number not in GGML_QUANT_SIZES:
            refuse(
                self._path,
                f"{self._place} has the type {number}, which this version of the `gguf` package "
                "does not know",
            )
        kind = GGMLQuantizationType(number)
        block = GGML_QUANT_SIZES[kind][0]
        if shape[-1] % block:
            self._damaged(
                f"{self._place} has rows of {shape[-1]} values, "
                f"and {kind.name} has blocks of {block}"
            )
        return Tensor(name, kind, shape, self._path, self._number("Q"))

    def _placed(self, tensors: dict[str, Tensor], alignment: Any) -> dict[str, Tensor]:
        if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
            self._damaged(f"its alignment, {_NAMES.repr(alignment)}, is not a power of two")
        start = self._position + -self._position % alignment
        ordered = sorted(tensors.values(), key=lambda tensor: (tensor.offset, tensor.nbytes))
        for tensor in ordered:
            if tensor.offset % alignment:
                name = _NAMES.repr(tensor.name)
                self._damaged(f"the tensor {name} is not aligned to {alignment} bytes")
        for a, b in itertools.pairwise(ordered):
            if a.offset + a.nbytes > b.offset:
                self._damaged(
                    f"the tensors {_NAMES.repr(a.name)} and {_NAMES.repr(b.name)} overlap"
                )
        if ordered and (end := start + ordered[-1].offset + ordered[-1].nbytes) > self._size:
            refuse(
                self._path,
                f"it is truncated: it has {self._size:,} bytes, and its tensors need {end:,}",
            )
        return {name: t._replace(offset=start + t.offset) for name, t in tensors.items()}

    def _array(self, kind: int, count: int, nesting: int) -> list[Any]:
        self._values += count if nesting else 0  # The keys have their own limit.
        if self._values > MAX_VALUES:
            self._damaged(f"{self._place} takes it past {MAX_VALUES:,} values of metadata")
        if kind in _NUMBER_FORMATS:
            return list(self._numbers(_NUMBER_FORMATS[kind], count))
        if kind == GGUFValueType.STRING:
            return [self._string() for _ in range(count)]
        if kind != GGUFValueType.ARRAY:
            self._damaged(f"{self._place} has the unknown value type {kind}")
        if nesting == MAX_NESTING:
            self._damaged(f"{self._place} has arrays nested more than {MAX_NESTING} deep")
        return [
            self._array(self._number("I"), self._number("Q"), nesting + 1) for _ in range(count)
        ]

    def _string(self) -> str:
        length = int.from_bytes(self._bytes(8), "little")
        return self._bytes(length).decode("utf-8", "surrogateescape")

    def _number(self, code: str) -> int:
        return int(self._numbers(code, 1)[0])

    def _numbers(self, code: str, count: int) -> tuple[Any, ...]:
        layout = struct.Struct(f"<{count}{code}")
        return layout.unpack(self._bytes(layout.size))

    def _bytes(self, count: int) -> bytes:
        self._position += count
        if MAX_HEADER_BYTES < self._position <= self._size:
            self._damaged(f"{self._place} takes its header past {MAX_HEADER_BYTES:,} bytes")
        if self._position > self._size or len(data := self._stream.read(count)) < count:
            refuse(self._path, f"it is truncated: its {self._size:,} bytes end in {self._place}")
        return data

    def _damaged(self, cause: str) -> NoReturn:
        refuse(self._path, f"it is damaged: {cause}")
