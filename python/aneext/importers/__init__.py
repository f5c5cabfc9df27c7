"""Readers of other formats. Internal: `aneext.compile` and `aneext.check` call them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._core import Module
from .._errors import CompileError, naming
from .._extras import require
from .._kinds import Kind, kind_of

# Each reader has the name of the extra that it needs.
_BY_KIND = {"mlmodel": "mlpackage", "onnx": "onnx", "pt2": "torch"}
_BY_SUFFIX = {".mlpackage": "mlpackage", ".mlmodel": "mlpackage", ".onnx": "onnx", ".pt2": "torch"}


def _reader_of(path: Path, kind: Kind) -> str | None:
    """The content decides, and where it says nothing, the suffix."""
    if os.path.isfile(path / "Manifest.json") and not os.path.exists(path / "model.mil"):
        return "mlpackage"
    # Loading a .pt2 file can run a pickle, which nobody expects of a file with another name.
    if kind.name in _BY_KIND and kind.name != "pt2":
        return _BY_KIND[kind.name]
    return None if kind.name == "mil" else _BY_SUFFIX.get(path.suffix.lower())


def handles(path: str | os.PathLike[str]) -> bool:
    """Whether `path` names a model for `import_model`, and not MIL."""
    return _reader_of(Path(path), kind_of(Path(path))) is not None


def import_model(
    source: str | os.PathLike[str] | bytes,
    shapes: Mapping[str, Sequence[int | None] | int] | None = None,
) -> Module:
    """Read an `.mlpackage`, an ONNX file or its content, or a `.pt2` file.

    `shapes` are those that the caller will fix. Knowing them, ONNX's branches on shapes fold away.
    """
    shapes = shapes if isinstance(shapes, Mapping) else {}
    if isinstance(source, bytes):
        require("onnx", "reading an ONNX model")
        from . import onnx

        return onnx.read(source, shapes)
    path = Path(source)
    kind = kind_of(path)
    reader = _reader_of(path, kind)
    if reader is None:
        raise CompileError(f"{str(path)!r} is not an .mlpackage, an .onnx or a .pt2 file")
    if not os.path.exists(path):
        raise CompileError(f"{str(path)!r} does not exist")
    # Before anyone installs a package in vain. A .pt2 file of very many members seems a plain zip.
    possible = ["zip"] if reader == "torch" else []
    if kind.is_other_than(*possible) and _BY_KIND.get(kind.name) != reader:
        with naming(path, "import"):
            raise CompileError(str(kind))
    require(reader, f"reading {str(path)!r}")
    if reader == "torch":
        from . import pytorch

        return pytorch.read_file(path)
    if reader == "onnx":
        from . import onnx

        return onnx.read(path, shapes)
    from . import mlpackage

    return mlpackage.read(path)
