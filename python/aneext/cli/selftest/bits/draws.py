"""Random numbers that are the same on every machine and in every version of NumPy.

NumPy promises that of none of its distributions, so these come from integer arithmetic alone.
"""

from __future__ import annotations

import math
import zlib
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Halves: TypeAlias = NDArray[np.float16]


class Draws:
    """SplitMix64, seeded with the CRC-32 of a name."""

    def __init__(self, name: str) -> None:
        self._seed = np.uint64(zlib.crc32(name.encode()))
        self._count = 0

    def words(self, count: int) -> NDArray[np.uint64]:
        steps = np.arange(self._count + 1, self._count + count + 1, dtype=np.uint64)
        self._count += count
        z = self._seed + steps * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return np.asarray(z ^ (z >> np.uint64(31)))

    def integers(self, low: int, high: int, *shape: int) -> NDArray[np.int64]:
        """From `low` to `high`, both included."""
        offsets = self.words(math.prod(shape)) % np.uint64(high - low + 1)
        return offsets.astype(np.int64).reshape(shape) + low

    def places(self, rows: int, length: int, count: int) -> NDArray[np.intp]:
        """For each row, `count` different indices below `length`."""
        order = np.argsort(self.words(rows * length).reshape(rows, length), kind="stable")
        return order[:, :count]

    def halves(self, low: int, high: int, *shape: int, bits: int = 10) -> Halves:
        """Either sign, an exponent from `low` to `high`, and `bits` random bits after the point.

        The exponent -15 gives subnormals.
        """
        sign = self.integers(0, 1, *shape) << 15
        exponent = (self.integers(low, high, *shape) + 15) << 10
        fraction = self.integers(0, 2**bits - 1, *shape) << (10 - bits)
        return (sign | exponent | fraction).astype(np.uint16).view(np.float16)
