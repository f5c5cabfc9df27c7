"""Stop strings, in text that arrives in pieces."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable

from .._errors import InputError


class StopStrings:
    """Cuts the text before the first stop string to be complete, however the text is divided."""

    def __init__(self, stop: str | Iterable[str]) -> None:
        several = isinstance(stop, Iterable) and not isinstance(stop, str | bytes)
        stops: list[object] = list(stop) if several else [stop] * (stop is not None)
        self._stops: list[str] = []
        for string in stops:
            if not isinstance(string, str) or not string:
                raise InputError(f"a stop must be a non-empty string, not {reprlib.repr(string)}")
            self._stops.append(string)
        self._held = ""
        self.found = False

    def __contains__(self, text: object) -> bool:
        return text in self._stops

    def feed(self, piece: str) -> str:
        """What may be shown now. A possible start of a stop string is held back."""
        if self.found:
            return ""
        if not self._stops:
            return piece
        text = self._held + piece
        spans = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if spans:
            self.found, self._held = True, ""
            return text[: min(spans)[1]]
        end = min(_possible_start(text, stop) for stop in self._stops)
        self._held = text[end:]
        return text[:end]

    def flush(self) -> str:
        """What was held back, once the text has ended."""
        held, self._held = self._held, ""
        return held


def _possible_start(text: str, stop: str) -> int:
    """Where the longest end of `text` that starts `stop` begins."""
    at = text.find(stop[0], max(len(text) - len(stop), 0))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)
