"""int64 runs as int32. A constant that does not fit is clamped, and may serve only as a limit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from ..._errors import CompileError
from ...graph import Value
from ...graph._arrays import Array
from ._builder import Builder

_INT32 = np.iinfo(np.int32)
# Exporters write "no limit" as the largest int64. These inputs mean the same by the largest int32.
_HARMLESS = {"CastLike": (1,), "Loop": (0,), "NonMaxSuppression": (2,), "Slice": (1, 2, 4)}
# These pass the elements of their first input on, as `Concat` does those of each.
_MOVES = {"Cast", "CastLike", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}


class Clamped:
    def __init__(self, g: Builder) -> None:
        self._g = g
        # By id: each value, and the name of the constant that it comes from.
        self._values: dict[int, tuple[Value, str]] = {}

    def constant(self, array: Array, name: str) -> Value:
        """An int32 constant, from integers of any type."""
        low, high = (int(array.min()), int(array.max())) if array.size else (0, 0)
        if low >= _INT32.min and high <= _INT32.max:
            return self._g.constant(array, "int32", name=name)
        fitted = array.clip(_INT32.min if low < 0 else 0, _INT32.max)
        value = self._g.constant(fitted, "int32", name=name)
        self._values[value._ir.id] = value, name
        return value

    def refuse(self, values: Iterable[Value | None]) -> None:
        for value in values:
            if value is not None and value._ir.id in self._values:
                name = self._values[value._ir.id][1]
                raise CompileError(f"the constant {name!r} does not fit in int32")

    def follow(
        self,
        op: str,
        inputs: Sequence[Value | None],
        passed: Sequence[tuple[Value, Value]],
        results: Sequence[Value],
    ) -> None:
        """Check a node. `passed` pairs what its attributes give with the results that take it."""
        if not self._values:
            return
        has_other = any(x is not None and x._ir.id not in self._values for x in inputs)
        for place, x in enumerate(inputs):
            if x is None or x._ir.id not in self._values or place in _HARMLESS.get(op, ()):
                continue
            if op == "Concat" or (op in _MOVES and place == 0):
                self._pass(x, results[0])
            elif not (has_other and _is_idle(op, place, x)):
                self.refuse([x])
        for source, result in passed:
            if op in ("Loop", "Scan"):  # The next step would compute with it.
                self.refuse([source])
            elif source._ir.id in self._values:
                self._pass(source, result)

    def _pass(self, source: Value, result: Value) -> None:
        if result.dtype != "int32":
            self.refuse([source])
        array = result._array()
        if array is None or ((array == _INT32.min) | (array == _INT32.max)).any():
            self._values[result._ir.id] = result, self._values[source._ir.id][1]


def _is_idle(op: str, place: int, bound: Value) -> bool:
    """Whether an operand is a limit on the side where it can never bind."""
    array = bound._array()
    is_upper = op == "Min" or (op, place) == ("Clip", 2)
    is_lower = op == "Max" or (op, place) == ("Clip", 1)
    if array is None or not (is_upper or is_lower):
        return False
    return bool((array > _INT32.min if is_upper else array < _INT32.max).all())
