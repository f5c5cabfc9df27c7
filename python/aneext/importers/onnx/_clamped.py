"""int64 runs as int32. A constant that does not fit is clamped, and may serve only as a limit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from ..._errors import CompileError
from ...graph._value import Value, array_of, ir_of
from ._context import Context

_INT32 = np.iinfo(np.int32)
# Exporters write "no limit" as the largest int64. These inputs mean the same by the largest int32.
_HARMLESS = {"CastLike": (1,), "Loop": (0,), "NonMaxSuppression": (2,), "Slice": (1, 2, 4)}
# These pass the elements of their first input on, as `Concat` does those of each.
_MOVES = {"Cast", "CastLike", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}


class Clamped:
    def __init__(self, g: Context) -> None:
        self._names = g.clamped

    def refuse(self, values: Iterable[Value | None]) -> None:
        for value in values:
            if value is not None and ir_of(value) in self._names:
                name = self._names[ir_of(value)]
                raise CompileError(f"the constant {name!r} does not fit in int32")

    def follow(
        self,
        op: str,
        inputs: Sequence[Value | None],
        passed: Sequence[tuple[Value, Value]],
        results: Sequence[Value],
    ) -> None:
        """Check a node. `passed` pairs what its attributes give with the results that take it."""
        if not self._names:
            return
        has_other = any(x is not None and ir_of(x) not in self._names for x in inputs)
        for place, x in enumerate(inputs):
            if x is None or ir_of(x) not in self._names or place in _HARMLESS.get(op, ()):
                continue
            if op == "Concat" or (op in _MOVES and place == 0):
                self._pass(x, results[0])
            elif not (has_other and _is_idle(op, place, x)):
                self.refuse([x])
        for source, result in passed:
            if op in ("Loop", "Scan"):  # The next step would compute with it.
                self.refuse([source])
            elif ir_of(source) in self._names:
                self._pass(source, result)

    def _pass(self, source: Value, result: Value) -> None:
        if result.dtype != "int32":
            self.refuse([source])
        array = array_of(result)
        if array is None or ((array == _INT32.min) | (array == _INT32.max)).any():
            self._names[ir_of(result)] = self._names[ir_of(source)]


def _is_idle(op: str, place: int, bound: Value) -> bool:
    """Whether an operand is a limit on the side where it can never bind."""
    array = array_of(bound)
    is_upper = op == "Min" or (op, place) == ("Clip", 2)
    is_lower = op == "Max" or (op, place) == ("Clip", 1)
    if array is None or not (is_upper or is_lower):
        return False
    return bool((array > _INT32.min if is_upper else array < _INT32.max).all())
