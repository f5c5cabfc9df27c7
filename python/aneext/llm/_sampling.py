"""Draws the next token from logits."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from .._errors import InputError
from ..graph._arrays import Array

_BLOCK = 256


class Sampler:
    """As `transformers`: the temperature, then the `top_k` likeliest, then the nucleus of those."""

    def __init__(self, temperature: float, top_p: float, top_k: int, seed: int | None) -> None:
        if not _is_number(temperature) or not 0 <= temperature < math.inf:
            raise InputError(f"temperature must be a number from 0 up, not {temperature!r}")
        if not _is_number(top_p) or not 0 < top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, not {top_p!r}")
        self._top_k = whole_number("top_k", top_k)
        self._top_p = float(top_p)
        # Past these, fp32 would give NaN, and no draw would differ.
        self._rate = np.float32(min(max(1 / temperature, 1e-30), 1e30) if temperature else 0)
        seed = None if seed is None else whole_number("seed", seed)
        self._random = np.random.default_rng(seed).random if temperature else None
        self._weights = np.zeros((0, _BLOCK), np.float32)

    def draw(self, logits: Array, best: int) -> int:
        """`best` is the index of the highest, which is finite."""
        if self._random is None or self._top_k == 1:
            return best
        if self._weights.size < len(logits):
            self._weights = np.zeros((-(-len(logits) // _BLOCK), _BLOCK), np.float32)
        if 0 < self._top_k < len(logits):
            tokens = _highest(logits, self._top_k)
            weights = np.exp((logits[tokens] - logits[best]) * self._rate)
        else:
            weights = self._weights.reshape(-1)[: len(logits)]
            np.subtract(logits, logits[best], out=weights)
            weights *= self._rate
            np.exp(weights, out=weights)
            if self._top_p == 1:
                # A running sum is slow, so it is over the blocks, and then within one.
                block = _index_at(self._weights.sum(1), self._random())
                return block * _BLOCK + _index_at(self._weights[block], self._random())
            tokens = None
        if self._top_p < 1:
            kept = _nucleus(weights, self._top_p)
            tokens, weights = kept if tokens is None else tokens[kept], weights[kept]
        assert tokens is not None
        return int(tokens[_index_at(weights, self._random())])


def whole_number(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}")
    return int(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _index_at(weights: Array, share: float) -> int:
    """Where the running sum passes this share of the total. That is never at a weight of 0."""
    sums = weights.cumsum(dtype=np.float64)
    return int(sums.searchsorted(share * sums[-1], "right"))


def _highest(logits: Array, count: int) -> Array:
    """Their indices, with any that tie with the last."""
    return np.flatnonzero(logits >= np.partition(logits, -count)[-count])


def _nucleus(weights: Array, share: float) -> Array:
    """The indices of the fewest weights that make up this share of the total."""
    total = float(weights.sum())
    # All those below this together are less than what is left out, so they need no sorting.
    likely = np.flatnonzero(weights >= min((1 - share) * total / len(weights), 1))
    order = likely[np.argsort(-weights[likely])]
    return order[: weights[order].cumsum(dtype=np.float64).searchsorted(share * total) + 1]
