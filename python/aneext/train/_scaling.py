"""Dynamic loss scaling, which keeps fp16 gradients from vanishing."""

from __future__ import annotations

from dataclasses import dataclass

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
        """Whether gradients whose largest magnitude is `peak` can be trusted. It may then grow."""
        if not peak < _OVERFLOW:
            return False
        self.calm_steps = self.calm_steps + 1 if peak * _HEADROOM < _OVERFLOW else 0
        if self.calm_steps >= _PATIENCE:
            self.value, self.calm_steps = min(self.value * 2, _LARGEST), 0
        return True

    def leap(self, peak: float) -> bool:
        """Grow at once as far as patience would take it. False if it is there already."""
        before = self.value
        while peak * _HEADROOM < _OVERFLOW and self.value < _LARGEST:
            self.value, peak = self.value * 2, peak * 2
        return self.value > before

    def shrink(self) -> bool:
        """False if it can shrink no more."""
        self.value, self.calm_steps = self.value / 4, 0
        return self.value >= _SMALLEST
