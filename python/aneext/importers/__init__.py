"""Readers of other formats. Internal: `aneext.compile` and `aneext.check` call them."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._core import Module
from .._errors import CompileError

# By suffix: the reader's module, and the package that it needs.
_FORMATS = {
    ".mlpackage": ("mlpackage", "google.protobuf"),
    ".mlmodel": ("mlpackage", "google.protobuf"),
    ".onnx": ("onnx", "onnx"),
    ".pt2": ("torch", "torch"),
}


def _format_of(path: Path) -> tuple[str, str] | None:
    if os.path.isfile(path / "Manifest.json") and not os.path.exists(path / "model.mil"):
        return _FORMATS[".mlpackage"]
    return _FORMATS.get(path.suffix.lower())


def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ImportError:
        return False


def handles(path: str | os.PathLike[str]) -> bool:
    """Whether `path` names a model for `import_model`, and not MIL."""
    return _format_of(Path(path)) is not None


def import_model(
    path: str | os.PathLike[str], shapes: Mapping[str, Sequence[int | None] | int] | None = None
) -> Module:
    """Read an `.mlpackage`, an `.onnx` or a `.pt2` file. The first two stay mapped from the disk.

    `shapes` are those that the caller will fix. Knowing them, ONNX's branches on shapes fold away.
    """
    path = Path(path)
    found = _format_of(path)
    if found is None:
        raise CompileError(f"{str(path)!r} is not an .mlpackage, an .onnx or a .pt2 file")
    if not os.path.exists(path):
        raise CompileError(f"{str(path)!r} does not exist")
    reader, package = found
    if not _is_installed(package):
        raise CompileError(f"reading {str(path)!r} needs a package: pip install 'aneext[{reader}]'")
    if reader == "torch":
        from . import pytorch

        return pytorch.read_file(path)
    if reader == "onnx":
        from . import onnx

        return onnx.read(path, shapes if isinstance(shapes, Mapping) else {})
    from . import mlpackage

    return mlpackage.read(path)
