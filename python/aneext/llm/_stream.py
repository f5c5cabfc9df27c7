"""An answer, made as it is read."""

from __future__ import annotations

import time
from collections.abc import Callable, Container, Iterator
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from .._errors import warn
from ..graph._arrays import Array
from ._pieces import StopStrings

Piece = TypeVar("Piece", str, int)


class Pace(NamedTuple):
    """How fast one part of an answer went. The time between pieces is not counted."""

    tokens: int = 0
    seconds: float = 0.0
    device: str = ""
    """"cpu", "ane", "simulated ane" or "emulated M4"; empty until it has run."""


class Step(NamedTuple):
    token: int
    read: int  # The tokens that were not in the cache.
    device: str


class Decoder(Protocol):
    def step(self, token: int) -> str: ...
    def flush(self) -> str: ...


class Limits(NamedTuple):
    max_tokens: int | None
    context: int
    end_tokens: Container[int]


class Stream(Generic[Piece]):
    """An iterator of pieces of text, or of token ids. It may be dropped at any point.

    Attributes:
        finish_reason: None until it ends. Then "stop" for an end token or a stop string, "length"
            for `max_tokens`, or "context" if the context is full.
        prefill: The reading of the prompt's tokens that were not in the cache.
        decoding: The tokens after the first.
    """

    __module__ = "aneext.llm"

    def __init__(self, pieces: Iterator[Piece], progress: Progress) -> None:
        self._pieces: Iterator[Piece] = pieces
        self._progress = progress

    def __iter__(self) -> Stream[Piece]:
        return self

    def __next__(self) -> Piece:
        return next(self._pieces)

    @property
    def finish_reason(self) -> str | None:
        return self._progress.finish_reason

    @property
    def prefill(self) -> Pace:
        return self._progress.prefill

    @property
    def decoding(self) -> Pace:
        return self._progress.decoding


class Progress:
    finish_reason: str | None = None
    prefill = decoding = Pace()


def tokens_after(
    prompt: Array, step: Callable[[Array], Step], limits: Limits, progress: Progress
) -> Iterator[int]:
    count = len(prompt)
    asked = limits.context + 1 if limits.max_tokens is None else count + limits.max_tokens
    tokens = prompt
    while count < min(asked, limits.context):
        started = time.perf_counter()
        token, read, device = step(tokens[:count])
        seconds = time.perf_counter() - started
        if count == len(prompt):
            progress.prefill = Pace(read, seconds, device)
        else:
            so_far = progress.decoding
            progress.decoding = Pace(so_far.tokens + 1, so_far.seconds + seconds, device)
        if token in limits.end_tokens:
            progress.finish_reason = "stop"
            return
        if count == len(tokens):
            tokens = np.resize(tokens, 2 * count)
        tokens[count] = token
        count += 1
        yield token
    progress.finish_reason = "length" if count == asked else "context"


def warn_if_full(pieces: Iterator[Piece], context: int, progress: Progress) -> Iterator[Piece]:
    yield from pieces
    if progress.finish_reason == "context":
        warn(f"the answer is cut short, since the context of {context} tokens is full")


def text_of(
    tokens: Iterator[int], decoder: Decoder, stop: StopStrings, progress: Progress
) -> Iterator[str]:
    for token in tokens:
        if piece := stop.feed(decoder.step(token)):
            yield piece
        if stop.found:
            break
    else:
        piece = stop.feed(decoder.flush())
        if piece := piece if stop.found else piece + stop.flush():
            yield piece
    if stop.found:
        progress.finish_reason = "stop"
