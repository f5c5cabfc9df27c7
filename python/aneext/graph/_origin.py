"""Where in the user's code or model an op comes from."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import NamedTuple

from .._errors import CompileError

_NOT_THE_USERS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)


class Origin(NamedTuple):
    file: str
    line: int  # 0 where the source has no lines
    label: str = ""


def printable(text: str) -> str:
    """`text` without the lone surrogates that stand for a file name's undecodable bytes."""
    return text.encode(errors="backslashreplace").decode()


def caller() -> Origin:
    """The nearest line outside this package."""
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return Origin(printable(frame.f_code.co_filename), frame.f_lineno)


def error_here(message: str) -> CompileError:
    file, line, _ = caller()
    return CompileError(f"{message} ({file}:{line})")
