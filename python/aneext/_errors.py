"""The exceptions that aneext raises, and its warnings."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from types import FrameType

from ._text import escape


class Error(Exception):
    """The base of everything that aneext raises."""

    __module__ = "aneext"

    def __str__(self) -> str:
        return escape(super().__str__(), keep="\n")


class ParseError(Error):
    """Malformed or ill-typed MIL. `line` and `column` count from 1."""

    __module__ = "aneext"

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class CompileError(Error):
    """A model that cannot be read, or cannot be built for the device that was asked for."""

    __module__ = "aneext"


class InputError(Error, ValueError):
    """A wrong name, shape, type, value or option from the caller."""

    __module__ = "aneext"


class DeviceError(Error):
    """The engine is absent or failed.

    Where Apple's framework gave an error, `domain`, `code` and `text` are its own.
    """

    __module__ = "aneext"

    def __init__(self, message: str, domain: str = "", code: int = 0, text: str = "") -> None:
        super().__init__(message)
        self.domain = domain
        self.code = code
        self.text = text


class QueueFull(Error):
    """No slot of a queue came free in time. Nothing was submitted."""

    __module__ = "aneext"


class PrecisionWarning(RuntimeWarning):
    """fp16 could not give the right answer, so the CPU did, or took over some ops."""

    __module__ = "aneext"


@contextlib.contextmanager
def naming(path: os.PathLike[str], verb: str = "read") -> Iterator[None]:
    """Says which file a `CompileError` is about."""
    try:
        yield
    except CompileError as error:
        raise CompileError(f"cannot {verb} {str(path)!r}: {error}") from None


def warn(message: str, of_precision: bool = False) -> None:
    """Issue a `RuntimeWarning` at the nearest line outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    category = PrecisionWarning if of_precision else RuntimeWarning
    warnings.warn(escape(message, keep="\n"), category, stacklevel=level)
