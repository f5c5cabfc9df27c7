"""Reads ONNX models."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..._core import Module
from ..._errors import CompileError
from ._converter import Converter
from ._file import ModelFile, path_of


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        raise CompileError(f"cannot import {str(path)!r}: {error}") from None


def open_file(source: Path | bytes, folder: Path | None = None) -> ModelFile:
    with _explained(path_of(source)):
        return ModelFile(source, folder)


def convert(file: ModelFile, shapes: Mapping[str, Sequence[int | None] | int]) -> Module:
    with _explained(file.path):
        return Converter(file).convert(shapes)


def read(path: Path, shapes: Mapping[str, Sequence[int | None] | int]) -> Module:
    return convert(open_file(path), shapes)
