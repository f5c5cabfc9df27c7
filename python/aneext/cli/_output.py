"""How commands talk: results on stdout, and errors and progress on stderr."""

from __future__ import annotations

import argparse
import contextlib
import enum
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

from .._text import escape

if TYPE_CHECKING:
    from rich.console import Console

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
# Text, or text and its style.
Cell: TypeAlias = str | tuple[str, str]

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Exit(enum.IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    NO_ENGINE = 3
    INTERRUPTED = 130


def console(*, stderr: bool = False) -> Console:
    """A console on which users' text is only text."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 10_000  # A file or a pipe gets whole lines.
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


def print_line(text: str = "", style: str = "") -> None:
    console().print(_spaced_line(text), style=style, soft_wrap=True)


def print_lines(lines: Iterable[str]) -> None:
    console().print("\n".join(map(_printable, lines)), soft_wrap=True)


def print_note(text: str) -> None:
    """A remark on stderr."""
    console(stderr=True).print(_spaced_line(text), style="dim", soft_wrap=True)


def print_piece(text: str) -> None:
    """A part of some prose, at once. Joiners and unusual spaces belong to it, so they stay."""
    print(_encodable(_CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)), end="", flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        cells = ((cell, "") if isinstance(cell, str) else cell for cell in row)
        table.add_row(*(Text(_printable(text), style=style) for text, style in cells))
    screen = console()
    with screen.capture() as captured:
        screen.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2))


def print_error(kind: str, message: object) -> None:
    """One line on stderr."""
    print(f"aneext: {kind}: {_printable(' '.join(str(message).split()))}", file=sys.stderr)


def without_excerpt(message: str) -> str:
    """Drops the quoted line of MIL and the caret under it, which one line would misplace."""
    return re.sub(r"\n.*\n *\^$", "", message, flags=re.MULTILINE)


@contextlib.contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner, on a terminal only. Yields a function that changes its message."""
    from rich.text import Text

    if not sys.stderr.isatty():
        yield lambda _: None
        return
    with console(stderr=True).status(Text(_printable(message))) as status:
        yield lambda text: status.update(Text(_printable(text)))


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def non_negative(text: str) -> float:
    """An argparse type."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < 1e9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 999999999")
    return number


def _spaced_line(text: str) -> str:
    """One line, with the blank ones around it. A newline inside it is some name's."""
    line = text.strip("\n")
    return text.replace(line, _printable(line), 1)


def _printable(text: str) -> str:
    """With escapes for control characters, and for whatever stdout cannot encode."""
    return _encodable(escape(text))


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
