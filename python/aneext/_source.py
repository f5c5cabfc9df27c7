"""From whatever the user calls a model to one that the core has read."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _core
from ._errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .graph import Graph

SourceLike: TypeAlias = "str | bytes | os.PathLike[str] | Graph"
Weights: TypeAlias = "Mapping[str, bytes | bytearray | memoryview | NDArray[Any]]"


def read_source(
    source: SourceLike | _core.Module,
    weights: Weights | None = None,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
) -> _core.Source:
    """Read MIL text, a path to a model of any kind, or a `Graph`."""
    if isinstance(source, bytes | bytearray | memoryview):
        return _core.Source.from_text(bytes(source), weights)
    if isinstance(source, str):
        text = source.encode(errors="surrogatepass")
        if _core.Source.is_text(text):
            return _core.Source.from_text(text, weights)
    if isinstance(source, str | os.PathLike):
        from . import importers

        path = os.fsdecode(source)
        if not importers.handles(path):
            return _core.Source.from_path(os.fsencode(path), weights)
        _refuse_weights(weights)
        return _core.Source(importers.import_model(path, shapes))
    _refuse_weights(weights)
    if isinstance(source, _core.Module):
        return _core.Source(source)
    if hasattr(source, "_to_module"):
        return _core.Source(source._to_module())
    raise InputError(f"the source must be MIL text, a path or a Graph, not {type(source).__name__}")


def _refuse_weights(weights: Weights | None) -> None:
    if weights:
        raise InputError("weights go only with MIL; this source holds its own")
