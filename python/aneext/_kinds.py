"""What a file is, by its content. The table of kinds is the core's: src/mil/file_kind.cpp."""

from __future__ import annotations

import os
from typing import NamedTuple

from . import _core

# These say nothing of a file's format, so it may be a damaged one of any.
_VAGUE = ("text", "binary", "unreadable")


class Kind(NamedTuple):
    name: str
    what: str = ""
    advice: str = ""

    def is_other_than(self, *expected: str) -> bool:
        return self.name not in (*expected, *_VAGUE)

    def __str__(self) -> str:
        return f"it is {self.what}; {self.advice}"


def kind_of(source: os.PathLike[str] | bytes) -> Kind:
    """Of a file, or of its content. A folder or a missing file is "unreadable"."""
    if isinstance(source, bytes):
        return Kind(*_core.kind_of_content(source))
    return Kind(*_core.kind_of_file(os.fsencode(source)) or ("unreadable",))


def why_not(expected: str, source: os.PathLike[str] | bytes, otherwise: str) -> str:
    """For a reader that has failed: what `source` is, if that is known to be another kind."""
    kind = kind_of(source)
    return str(kind) if kind.is_other_than(expected) else otherwise
