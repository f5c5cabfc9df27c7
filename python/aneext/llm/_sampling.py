"""Draws the next token from logits."""

from __future__ import annotations

import math
import numbers
import random
from typing import Any

import numpy as np

from .._core import choose_token
from .._errors import InputError
from ..graph._arrays import Array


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
        self._rate = min(max(1 / float(temperature), 1e-30), 1e30) if temperature else 0.0
        self._random = random.Random(None if seed is None else whole_number("seed", seed))

    def draw(self, logits: Array) -> int:
        """-1 if the highest is not finite, or any is NaN."""
        if not self._rate or (self._top_k == 0 and self._top_p == 1):
            return choose_token(logits, self._rate, self._random.getrandbits(64))
        if (best := choose_token(logits, 0.0, 0)) < 0 or self._top_k == 1:
            return best
        tokens = _highest(logits, self._top_k) if 0 < self._top_k < len(logits) else None
        with np.errstate(over="ignore"):
            scores = (logits if tokens is None else logits[tokens]) - logits[best]
            scores *= self._rate
        if self._top_p < 1:
            kept = _nucleus(np.exp(scores), self._top_p)
            tokens, scores = kept if tokens is None else tokens[kept], scores[kept]
        index = choose_token(scores, 1.0, self._random.getrandbits(64))
        return index if tokens is None else int(tokens[index])


def whole_number(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}")
    return int(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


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
