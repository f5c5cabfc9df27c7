"""uint32 and uint64 run as int32. This makes a result raise where it would wrap below zero."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import TensorProto

from ...graph import Value
from ._builder import Builder

_CODES = (TensorProto.UINT32, TensorProto.UINT64)
_GIVE_INDICES = {"ArgMax", "ArgMin", "NonZero", "Shape", "Size"}
# Which input has the type of the result, where it is not the first.
_TYPE_SOURCE = {"CastLike": 1, "OneHot": 2, "Where": 1}


class Unsigned:
    def __init__(self, g: Builder) -> None:
        self._g = g
        self._values: dict[int, Value] = {}

    def mark(self, value: Value) -> Value:
        self._values[value._ir.id] = value
        return value

    def typed(self, value: Value, code: int) -> Value:
        """`value`, which has just taken this element type."""
        if code in _CODES:
            return self._checked(value)
        return value + 0 if value._ir.id in self._values else value

    def follow(
        self, op: str, inputs: Sequence[Value | None], attributes: Mapping[str, Any], result: Value
    ) -> Value:
        """The first result of a node."""
        if result.dtype != "int32" or op in _GIVE_INDICES or not inputs:
            return result
        if op == "Cast":
            return self.typed(result, attributes["to"])
        source = inputs[_TYPE_SOURCE.get(op, 0)]
        if source is None or source._ir.id not in self._values:
            return self.typed(result, TensorProto.INT64) if op == "CastLike" else result
        return self._checked(result) if op in ("CastLike", "Sub") else self.mark(result)

    def _checked(self, value: Value) -> Value:
        """The sum overflows just where `value` is negative."""
        least = self._g.constant(-(2**31), "int32")
        return self.mark(value + least - least)
