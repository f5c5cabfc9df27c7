"""Dynamic loss scaling, which keeps fp16 gradients from vanishing."""

from __future__ import annotations

from dataclasses import dataclass

from ._weights import Sizes

# The engine makes no NaN, and its products turn infinite at 32,768, which a later op can hide.
# So a gradient that comes near counts as an overflow.
_OVERFLOW = 2.0**14
_HEADROOM = 8
_PATIENCE = 50
_SMALLEST, _LARGEST = 2.0**-12, 2.0**14


@dataclass
class LossScale:
    value: float = 1024.0
    calm_steps: int = 0

    def accepts(self, peak: float) -> bool:
        """Whether gradients whose largest magnitude is `peak` can be trusted."""
        return peak < _OVERFLOW

    def growth(self, peak: float, at_once: bool) -> float:
        """The factor to try after a step with this peak. `at_once` spares the wait for it."""
        self.calm_steps = self.calm_steps + 1 if peak * _HEADROOM < _OVERFLOW else 0
        if not at_once and self.calm_steps < _PATIENCE:
            return 1.0
        self.calm_steps, factor = 0, 1.0
        limit = _LARGEST if at_once else min(self.value * 2, _LARGEST)
        while peak * factor * _HEADROOM < _OVERFLOW and self.value * factor < limit:
            factor *= 2
        return factor

    def shrink(self) -> bool:
        """False if it can shrink no more."""
        self.value, self.calm_steps = self.value / 4, 0
        return self.value >= _SMALLEST


def grew_by(factor: float, before: Sizes, after: Sizes) -> bool:
    """Whether one batch's gradients followed the scale.

    An overflow on the way to them can leave zeros, since inf - inf is 0 on the engine.
    """
    return after.norm >= 0.9 * factor * before.norm and all(after.norms >= before.norms / 2)
