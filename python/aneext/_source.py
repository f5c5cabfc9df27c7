"""From whatever the user calls a model to one that the core has read."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _core
from ._errors import CompileError, InputError, warn
from ._kinds import kind_of

if TYPE_CHECKING:
    import torch
    from numpy.typing import ArrayLike, NDArray

    from .graph import Graph

SourceLike: TypeAlias = (
    "str | bytes | os.PathLike[str] | Graph | _core.Program"
    " | torch.nn.Module | torch.export.ExportedProgram"
)
Weights: TypeAlias = "Mapping[str, bytes | bytearray | memoryview | NDArray[Any]]"
Shapes: TypeAlias = "Mapping[str, Sequence[int | None] | int]"
Samples: TypeAlias = "Sequence[ArrayLike | tuple[Any, ...] | Mapping[str, Any]]"


def read_with_samples(
    source: SourceLike | _core.Module,
    samples: Samples | None,
    weights: Weights | None = None,
    shapes: Shapes | None = None,
) -> tuple[_core.Source, Samples | None]:
    """As `read_source`. A PyTorch module is exported on the samples, which become arrays."""
    if not _is_pytorch(source):
        return read_source(source, weights, shapes), samples
    from .importers import pytorch

    _refuse_weights(weights)
    module, arrays = pytorch.read(source, samples)
    return _core.Source(module), arrays


def _is_pytorch(source: object) -> bool:
    # Whoever has such a model has imported torch.
    loaded = sys.modules.get("torch")
    return loaded is not None and isinstance(
        source, loaded.nn.Module | loaded.export.ExportedProgram
    )


def read_source(
    source: SourceLike | _core.Module,
    weights: Weights | None = None,
    shapes: Shapes | None = None,
) -> _core.Source:
    """Read MIL text, ONNX's bytes, a path to any model, a `Graph` or an `ExportedProgram`."""
    if _is_pytorch(source):
        return read_with_samples(source, None, weights)[0]
    if (text := _text_of(source)) is not None:
        if kind_of(text).name != "onnx":
            return _core.Source.from_text(text, weights)
        from . import importers

        _refuse_weights(weights)
        return _core.Source(importers.import_model(text, shapes))
    if isinstance(source, str | os.PathLike):
        from . import importers

        path = os.fsdecode(source)
        if not importers.handles(path):
            return _core.Source.from_path(os.fsencode(path), weights)
        _refuse_weights(weights)
        return _core.Source(importers.import_model(path, shapes))
    _refuse_weights(weights)
    if isinstance(source, _core.Program):
        return _core.Source(source._module())  # noqa: SLF001
    if isinstance(source, _core.Module):
        return _core.Source(source)
    from .graph._graph import Graph, to_builder

    if isinstance(source, Graph):
        return _core.Source(to_builder(source).to_module())
    kinds = "MIL text, a path, a Graph or a PyTorch model"
    raise InputError(f"the source must be {kinds}, not {type(source).__name__}")


def warn_of_lost_options(module: _core.Module, function: str = "") -> None:
    """For a model that is about to become a `Graph`."""
    buckets, has_ranges, has_cpu_ops = module.settings(function)
    options = {f"buckets={buckets}": buckets, "samples": has_ranges, "cpu_ops": has_cpu_ops}
    if lost := [name for name, is_set in options.items() if is_set]:
        warn(f"a Graph keeps no options of compile; give these again: {', '.join(lost)}")


def read_structure(
    source: SourceLike, shapes: Shapes | None = None
) -> tuple[_core.Module, list[str]]:
    """A model, and any warnings. MIL whose weights cannot be read is taken without them."""
    try:
        return read_source(source, None, shapes).module, []
    except CompileError as error:
        if (mil := mil_of(source)) is None:
            raise
        return _core.parse_without_weights(*mil), [f"read without its weights: {error}"]


def _text_of(source: object) -> bytes | None:
    """The bytes of a source that is a file's content, and not its path."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str):
        return None
    try:
        text = source.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # No path has such a character.
        return source.encode(errors="surrogatepass")
    return text if _core.Source.is_text(text) else None


def mil_of(source: SourceLike) -> tuple[bytes, bytes] | None:
    """The text of a source that is MIL, and its name for messages."""
    if (text := _text_of(source)) is not None:
        return (text, b"<text>") if _is_mil(text) else None
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source)
    if path.is_dir():
        path /= "model.mil"
    return (path.read_bytes(), os.fsencode(path)) if _is_mil(path) else None


def _is_mil(source: Path | bytes) -> bool:
    name = kind_of(source).name
    is_meant = isinstance(source, bytes) or source.suffix.lower() == ".mil"
    return name == "mil" or (name == "text" and is_meant)


def _refuse_weights(weights: Weights | None) -> None:
    if weights:
        raise InputError("weights go only with MIL; this source holds its own")
