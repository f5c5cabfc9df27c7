"""The keys and values of one text, in tensors that every device is bound to."""

from __future__ import annotations

import numpy as np

from .._core import Tensor
from ..graph._arrays import Array
from ._architecture import Architecture
from ._decoder import cache_shapes

FIRST_CAPACITY = 512
_GROWTH = 4
_ROW = 32  # The engine pads the rows of a mask and of the scores to this in any case.


class Cache:
    """Its capacity is one of a few sizes, since the engine works through all of it at each step."""

    def __init__(self, architecture: Architecture, context: int, device: str) -> None:
        self._architecture, self._device = architecture, device
        self._most = context + -context % _ROW
        self._tokens = np.zeros(0, np.int32)
        self.tensors: dict[str, Tensor] = {}
        self.capacity = 0
        self.is_long = False  # Which of LongRoPE's frequencies the keys have.

    def capacity_for(self, length: int) -> int:
        capacity = FIRST_CAPACITY
        while capacity < length:
            capacity *= _GROWTH
        return min(capacity, self._most)

    def shared_with(self, tokens: Array) -> int:
        """How many of the first tokens it has."""
        count = min(len(tokens), len(self._tokens))
        mine, theirs = self._tokens[:count], tokens[:count]
        return count if mine.tobytes() == theirs.tobytes() else int(np.argmax(mine != theirs))

    def hold(self, tokens: Array) -> None:
        """Its first rows are those of these tokens, which nobody may change."""
        self._tokens = tokens

    def resize(self, capacity: int) -> None:
        """A tensor at a time, so that no more than one is there twice."""
        kept, self._tokens, self.capacity = self._tokens, self._tokens[:0], 0  # In case of Ctrl-C.
        for name, shape in cache_shapes(self._architecture, capacity).items():
            tensor = Tensor(shape, np.float16, self._device)
            if len(kept):
                np.asarray(tensor)[:, : len(kept)] = self.tensors[name][:, : len(kept)]
            self.tensors[name] = tensor
        self.capacity, self._tokens = capacity, kept

    def discard(self) -> None:
        """A hidden row that is not finite would still spoil the engine's sums."""
        self._tokens, self.capacity = self._tokens[:0], 0
