"""Reads ONNX models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..._core import Module
from ..._errors import naming
from ._converter import Converter
from ._file import ModelFile, path_of


def open_file(source: Path | bytes, folder: Path | None = None) -> ModelFile:
    with naming(path_of(source), "import"):
        return ModelFile(source, folder)


def convert(file: ModelFile, shapes: Mapping[str, Sequence[int | None] | int]) -> Module:
    with naming(file.path, "import"):
        file.require_unchanged()
        try:
            return Converter(file).convert(shapes)
        finally:
            file.require_unchanged()


def read(source: Path | bytes, shapes: Mapping[str, Sequence[int | None] | int]) -> Module:
    return convert(open_file(source), shapes)
