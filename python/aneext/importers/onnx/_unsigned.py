"""uint32 and uint64 run as int32. This makes a result raise where it would wrap below zero."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import TensorProto

from ..._core import IrValue
from ...graph._value import Value, ir_of
from ._context import Context

_CODES = (TensorProto.UINT32, TensorProto.UINT64)
_GIVE_INDICES = {"ArgMax", "ArgMin", "NonZero", "Shape", "Size"}
# Which input has the type of the result, where it is not the first.
_TYPE_SOURCE = {"CastLike": 1, "OneHot": 2, "Where": 1}


class Unsigned:
    def __init__(self, g: Context) -> None:
        self._g = g
        self._values: set[IrValue] = set()

    def mark(self, value: Value) -> Value:
        self._values.add(ir_of(value))
        return value

    def typed(self, value: Value, code: int) -> Value:
        """`value`, which has just taken this element type."""
        if code in _CODES:
            return self._checked(value)
        return value + 0 if self._is_marked(value) else value

    def declared(self, value: Value, code: int) -> Value:
        """`value`, which a subgraph takes as this element type."""
        return self.mark(value) if code in _CODES else value

    def follow(
        self,
        op: str,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
        passed: Sequence[tuple[Value, Value]],
        results: list[Value],
    ) -> list[Value]:
        """A node's results. `passed` pairs what its attributes give with those that take it."""
        for source, result in passed:
            if self._is_marked(source):
                self.mark(result)
        if op in ("Split", "SplitToSequence") and self._is_marked(inputs[0]):
            return [self.mark(piece) for piece in results]
        first, *rest = results
        if first.dtype != "int32" or op in _GIVE_INDICES or not inputs:
            return results
        if op == "Cast":
            return [self.typed(first, attributes["to"])]
        if not self._is_marked(inputs[_TYPE_SOURCE.get(op, 0)]):
            return [self.typed(first, TensorProto.INT64)] if op == "CastLike" else results
        if op == "ReduceMax":  # Of nothing, it is the least value of the type.
            first = self._g.maximum(first, 0)
        return [
            self._checked(first) if op in ("CastLike", "Shrink", "Sub") else self.mark(first),
            *rest,
        ]

    def _is_marked(self, value: Value | None) -> bool:
        return value is not None and ir_of(value) in self._values

    def _checked(self, value: Value) -> Value:
        """The sum overflows just where `value` is negative."""
        least = self._g.constant(-(2**31), "int32")
        return self.mark(value + least - least)
