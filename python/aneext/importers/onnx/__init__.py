"""Reads ONNX models."""

from __future__ import annotations

from pathlib import Path

from ..._core import Module
from ..._errors import CompileError
from ._converter import Converter
from ._file import ModelFile


def read(path: Path) -> Module:
    try:
        return Converter(ModelFile(path)).convert()
    except CompileError as error:
        raise CompileError(f"cannot import {str(path)!r}: {error}") from None
