"""Reads ONNX models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..._core import Module
from ..._errors import CompileError
from ._converter import Converter
from ._file import ModelFile


def read(path: Path, shapes: Mapping[str, Sequence[int | None] | int]) -> Module:
    try:
        return Converter(ModelFile(path)).convert(shapes)
    except CompileError as error:
        raise CompileError(f"cannot import {str(path)!r}: {error}") from None
