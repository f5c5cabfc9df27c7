"""A GGUF model, in one file or several, read a few rows at a time."""

from __future__ import annotations

import os
import reprlib
import stat
from pathlib import Path
from typing import Any

import numpy as np

from ...graph._arrays import Array
from .header import Header, Tensor, read_header, refuse
from .split import parts


class GgufFile:
    """Holds no open file and no mapping, so one that shrinks gives an error and not SIGBUS."""

    def __init__(self, path: Path) -> None:
        """Of a split file, `path` may be any part."""
        paths = parts(path)
        self.path = paths[0]
        self.metadata: dict[str, Any] = {}
        self.tensors: dict[str, Tensor] = {}
        self._versions: dict[Path, tuple[int, ...]] = {}
        for index, part in enumerate(paths):
            if part != path and not os.path.exists(part) and os.path.exists(path):
                refuse(path, f"part {index + 1} of {len(paths)}, {part.name!r}, is missing")
            header = self._open(part)
            _check_place(part, header.metadata, index, len(paths))
            if index == 0:
                self.metadata = header.metadata
            for name in header.tensors:
                if name in self.tensors:
                    refuse(part, f"the tensor {name!r} is also in {self.tensors[name].path.name!r}")
            self.tensors |= header.tensors
        expected = self.metadata.get("split.tensors.count", len(self.tensors))
        if len(paths) > 1 and expected != len(self.tensors):
            shown = reprlib.repr(expected)
            refuse(path, f"its parts hold {len(self.tensors)} tensors, and should hold {shown}")

    def read_rows(self, name: str, first: int, end: int) -> Array:
        """The bytes of `tensor[first:end]`, as a uint8 matrix. A vector's rows are its blocks."""
        tensor = self.tensors[name]
        if not 0 <= first <= end <= tensor.rows:
            raise IndexError(f"{name!r} has no rows {first} to {end}")
        row_bytes = tensor.nbytes // max(tensor.rows, 1)
        rows = np.empty((end - first, row_bytes), np.uint8)
        try:
            with tensor.path.open("rb") as stream:
                stream.seek(tensor.offset + first * row_bytes)
                count = stream.readinto(rows.reshape(-1).data)
                version = _version(os.fstat(stream.fileno()))
        except OSError as error:
            refuse(tensor.path, error.strerror or str(error))
        if count != rows.size or version != self._versions[tensor.path]:
            refuse(tensor.path, "it changed while it was being read")
        return rows

    def _open(self, path: Path) -> Header:
        try:
            if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would wait.
                refuse(path, "it is not a regular file")
            with path.open("rb") as stream:
                status = os.fstat(stream.fileno())
                self._versions[path] = _version(status)
                return read_header(path, stream, status.st_size)
        except OSError as error:
            refuse(path, error.strerror or str(error))


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _check_place(path: Path, metadata: dict[str, Any], index: int, count: int) -> None:
    # A file that was merged from parts has a count of 0.
    stated_index, stated_count = metadata.get("split.no", 0), metadata.get("split.count") or 1
    if type(stated_index) is not int or type(stated_count) is not int:
        refuse(path, "it is damaged: 'split.no' and 'split.count' must be whole numbers")
    if (stated_index, stated_count) != (index, count):
        refuse(
            path,
            f"it is part {stated_index + 1} of {stated_count}, so its name must end in "
            f"'-{stated_index + 1:05}-of-{stated_count:05}.gguf'",
        )
