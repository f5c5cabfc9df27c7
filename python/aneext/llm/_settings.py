"""A model's settings, read so that none is mistyped, and none is passed over."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from .._errors import CompileError
from ..graph._arrays import Array
from ._architecture import MAX_SIZE


class Settings:
    """Each reader takes a setting out, and gives `default` for one that is absent or null."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        self._left = dict(values)
        self._prefix = prefix  # Of the names in messages.

    def __contains__(self, name: str) -> bool:
        """Whether it is there and not yet taken, even as null."""
        return name in self._left

    def is_set(self, name: str) -> bool:
        return self._left.get(name) is not None

    def fill(self, defaults: Mapping[str, Any]) -> None:
        """For the settings that are absent. One that is null stays so."""
        self._left = {**defaults, **self._left}

    def take(self, name: str, default: Any = None) -> Any:
        value = self._left.pop(name, None)
        return default if value is None else value

    def size(
        self, name: str, default: int | None = None, most: int = MAX_SIZE, least: int = 1
    ) -> int:
        value = self._require(name, default)
        if type(value) is not int or not least <= value <= most:
            self.reject(name, value, f"a whole number from {least} to {most}")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        value = self._require(name, default)
        if not _is_positive(value):
            self.reject(name, value, "a positive number")
        return float(value)

    def numbers(self, name: str, count: int) -> Array:
        values = self._require(name, None)
        if not (
            isinstance(values, list) and len(values) == count and all(map(_is_positive, values))
        ):
            self.reject(name, values, f"a list of {count} positive numbers")
        return np.array(values, np.float32)

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.take(name, default)
        if value not in (False, True):
            self.reject(name, value, "true or false")
        return bool(value)

    def choice(self, name: str, choices: Mapping[str, Any], default: str | None = None) -> Any:
        value = self._require(name, default)
        if not isinstance(value, str) or value not in choices:
            self.refuse(name, value, f"; aneext.llm has {', '.join(choices)}")
        return choices[value]

    def section(self, name: str) -> Settings:
        values = self.take(name, {})
        if not isinstance(values, dict):
            self.reject(name, values, "an object")
        return Settings(values, f"{self._prefix}{name}.")

    def finish(self, harmless: str = "") -> None:
        """Refuses what is left and switched on, unless the pattern `harmless` matches its name."""
        for name, value in self._left.items():
            is_off = (
                value is None or value is False or (isinstance(value, list | dict) and not value)
            )
            if not is_off and not re.fullmatch(harmless, name):
                self.refuse(name, value)

    def refuse(self, name: str, value: Any, advice: str = "") -> NoReturn:
        shown = f"{self._prefix + name!r} = {reprlib.repr(value)}"
        raise CompileError(f"the setting {shown} is not implemented{advice}")

    def reject(self, name: str, value: Any, expected: str) -> NoReturn:
        raise CompileError(
            f"the setting {self._prefix + name!r} must be {expected}, not {reprlib.repr(value)}"
        )

    def _require(self, name: str, default: Any) -> Any:
        value = self.take(name, default)
        if value is None:
            raise CompileError(f"the setting {self._prefix + name!r} is missing")
        return value


def rotary_frequencies(base: float, features: int) -> Array:
    """In fp32, in which the models were trained."""
    return 1 / np.float32(base) ** (np.arange(0, features, 2, np.float32) / np.float32(features))


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 1e-30 < value < 1e30
