"""Optimisers, as formulas over graph values. Their updates are PyTorch's."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real

from .._errors import InputError
from ..graph._value import Value, builder_of

Schedule = Callable[[int], float]
Named = dict[str, Value]


def require_number(name: str, value: object, *, below: float = math.inf) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < below:
        raise InputError(f"{name} must be a number from 0 up to {below}, not {value!r}")
    return float(value)


def require_count(name: str, value: object, *, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


@dataclass(frozen=True)
class Optimizer(ABC):
    lr: float | Schedule = 1e-3
    """The learning rate, or a function that gives it from the number of updates so far."""
    _: KW_ONLY
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        require_number("weight_decay", self.weight_decay)
        self._rate(0)

    def _rate(self, updates: int) -> float:
        return require_number(
            "the learning rate", self.lr(updates) if callable(self.lr) else self.lr
        )

    @abstractmethod
    def _moments(self) -> tuple[str, ...]:
        """The names of the tensors that it keeps for each weight. They start at zero."""

    @abstractmethod
    def _scalars(self, updates: int) -> dict[str, float]:
        """The numbers that change from one update to the next."""

    @abstractmethod
    def _update(self, weight: Value, gradient: Value, moments: Named, scalars: Named) -> Value:
        """Give the new weight, and replace the `moments`."""


@dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    """Stochastic gradient descent."""

    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if require_number("momentum", self.momentum, below=1) == 0 and self.nesterov:
            raise InputError("nesterov needs a momentum above 0")

    def _moments(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def _scalars(self, updates: int) -> dict[str, float]:
        return {"rate": self._rate(updates)}

    def _update(self, weight: Value, gradient: Value, moments: Named, scalars: Named) -> Value:
        if self.weight_decay:
            gradient = gradient + weight * self.weight_decay
        if self.momentum:
            velocity = moments["velocity"] = moments["velocity"] * self.momentum + gradient
            gradient = gradient + velocity * self.momentum if self.nesterov else velocity
        return weight - gradient * scalars["rate"]


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """Adam. Its weight decay is added to the gradient."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise InputError(f"betas must be two numbers, not {self.betas!r}")
        for beta in self.betas:
            require_number("each of betas", beta, below=1)
        # Less would round to 0 in fp32, and a gradient of 0 would then make its weight NaN.
        if require_number("eps", self.eps) < 1e-30:
            raise InputError(f"eps must be at least 1e-30, not {self.eps!r}")

    def _moments(self) -> tuple[str, ...]:
        return ("mean", "square")

    def _scalars(self, updates: int) -> dict[str, float]:
        # Both bias corrections go into scalars, which saves a pass over each weight.
        first, second = (1 - beta ** (updates + 1) for beta in self.betas)
        return {"rate": self._rate(updates) * second**0.5 / first, "eps": self.eps * second**0.5}

    def _update(self, weight: Value, gradient: Value, moments: Named, scalars: Named) -> Value:
        weight, gradient = self._decayed(weight, gradient, scalars)
        first, second = self.betas
        mean = moments["mean"] = moments["mean"] * first + gradient * (1 - first)
        square = moments["square"] = moments["square"] * second + gradient * gradient * (1 - second)
        return weight - mean / (builder_of(square).sqrt(square) + scalars["eps"]) * scalars["rate"]

    def _decayed(self, weight: Value, gradient: Value, scalars: Named) -> tuple[Value, Value]:
        return weight, gradient + weight * self.weight_decay if self.weight_decay else gradient


@dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """Adam, with weight decay that shrinks the weights directly."""

    weight_decay: float = 0.01

    def _scalars(self, updates: int) -> dict[str, float]:
        return {**super()._scalars(updates), "kept": 1 - self._rate(updates) * self.weight_decay}

    def _decayed(self, weight: Value, gradient: Value, scalars: Named) -> tuple[Value, Value]:
        return weight * scalars["kept"], gradient


def cosine_schedule(peak: float, updates: int, *, warmup: int = 0, end: float = 0.0) -> Schedule:
    """A learning rate that rises to `peak` during `warmup`, and is `end` after `updates`."""
    peak, end = require_number("peak", peak), require_number("end", end)
    if require_count("warmup", warmup, least=0) >= require_count("updates", updates):
        raise InputError(f"warmup must be from 0 up to updates, {updates}, not {warmup}")

    def rate(done: int) -> float:
        if done < warmup:
            return peak * (done + 1) / warmup
        progress = min((done - warmup) / (updates - warmup), 1)
        return end + (peak - end) * (1 + math.cos(math.pi * progress)) / 2

    return rate
