"""Progress of slow work, on a terminal only."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")


@contextlib.contextmanager
def tracked(items: Sequence[_Item], description: str) -> Iterator[Iterable[_Item]]:
    """The items, with a bar."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield items
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        yield bar.track(items, description=description)
