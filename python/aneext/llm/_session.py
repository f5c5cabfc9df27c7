"""Runs tokens through the decoder, on the right device, and only those that the cache lacks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np

from .._errors import Error
from ..graph._arrays import Array
from ._architecture import Architecture
from ._cache import Cache
from ._decoder import Rotation
from ._runner import Runner


class Prediction(NamedTuple):
    logits: Array  # A view, which the next run overwrites. They need not be finite.
    read: int  # The tokens that were not in the cache.
    runner: Runner  # The one that read them.


class Session:
    """For one thread at a time. An exception at any point leaves it usable."""

    def __init__(
        self, architecture: Architecture, cache: Cache, prefill: Runner, decoding: Runner
    ) -> None:
        self._architecture = architecture
        self._rotation = Rotation(architecture)
        self.cache, self.prefill, self.decoding = cache, prefill, decoding

    def prepare(self) -> None:
        """Compiles what a first answer needs."""
        self._make_room(1)
        self.decoding.body.at(1, self.cache.tensors)
        self.decoding.head.at(1, {})
        if self.prefill.engine:
            self.prefill.body.at(
                self.prefill.length_for(2, self.cache.capacity), self.cache.tensors
            )

    def predict(self, tokens: Array) -> Prediction:
        """The token after these, which nobody may change afterwards."""
        cache = self.cache
        is_alike = self._rotation.is_long(len(tokens)) == cache.is_long
        first = min(cache.shared_with(tokens), len(tokens) - 1) if is_alike else 0
        runner = self.decoding if first == len(tokens) - 1 else self.prefill
        for hidden in self._read(tokens, first, runner):
            last = hidden[-1:]
        logits = self.decoding.run_head(last)[0]
        return Prediction(logits, len(tokens) - first, runner)

    def logits(self, tokens: Array) -> Array:
        logits = np.empty((len(tokens), self._architecture.vocabulary), np.float32)
        done = 0
        for hidden in self._read(tokens, 0, self.prefill):
            rows = self.prefill.run_head(hidden)
            if not np.isfinite(rows).all():
                self.fail()
            logits[done : done + len(rows)] = rows
            done += len(rows)
        return logits

    def _read(self, tokens: Array, first: int, runner: Runner) -> Iterator[Array]:
        """Gives the body's output for each position from `first`, a run at a time."""
        cache, count = self.cache, len(tokens)
        cache.hold(tokens[:first])
        cache.is_long = self._rotation.is_long(count)
        self._make_room(count)
        length = runner.length_for(count - first, cache.capacity)
        while first < count:
            # The CPU's last run overlaps the one before, and the engine's does if it cannot pad.
            start = max(min(first, (cache.capacity if runner.engine else count) - length), 0)
            end = min(start + length, count)
            cache.hold(tokens[:start])
            rotation = self._rotation.rows(start, start + length, cache.is_long)
            hidden = runner.run_body(tokens[start:end], start, rotation, cache.tensors)
            cache.hold(tokens[:end])
            yield hidden[first - start :]
            first = end

    def _make_room(self, length: int) -> None:
        if (capacity := self.cache.capacity_for(length)) != self.cache.capacity:
            self.prefill.body.unbind()
            self.decoding.body.unbind()
            self.cache.resize(capacity)

    def fail(self) -> NoReturn:
        self.cache.discard()
        raise Error(
            "the logits are not finite: a key or a value is past the range of fp16, "
            "or the weights are damaged"
        )
