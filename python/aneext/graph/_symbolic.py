"""Follows shapes element by element where some dimensions are free.

The core evaluates only constants, so it is given stand-ins for the elements that are not known.
"""

from __future__ import annotations

import math

import numpy as np

from .._core import IrOp, IrValue, Role, Trait, role_of
from .._errors import CompileError
from ._arrays import Array, from_constant, to_constant

SHAPE_LIMIT = 64  # Elements.
# Past the range of int32, an element is not known. Above this, it names one free dimension.
UNKNOWN = 1 << 40


def fold(op: IrOp) -> list[IrValue]:
    """The results of an op of constants. A bad value is left to raise if the op is ever needed."""
    try:
        return op.fold()
    except CompileError:
        return []


class SymbolicShapes:
    def __init__(self) -> None:
        self._partial: dict[IrValue, Array] = {}
        self._symbols: dict[tuple[IrValue, int], int] = {}

    def elements(self, value: IrValue) -> Array | None:
        """As much as is known of the elements of a value that could be a shape, in int64."""
        if value in self._partial:
            return self._partial[value]
        if not _may_be_shape(value):
            return None
        array = from_constant(value)
        return np.full(value.shape, UNKNOWN) if array is None else array.astype(np.int64)

    def follow(self, op: IrOp) -> list[IrValue]:
        """Learn from an op that reads a variable. Gives its result if that is a constant anyway."""
        results = op.results
        if len(results) != 1 or not _may_be_shape(results[0]):
            return []
        elements = self._measure(op.operands[0]) if op.kind == "shape" else self._evaluate(op)
        if elements is None:
            return []
        if (elements < UNKNOWN).all():
            return [to_constant(elements, results[0].dtype, results[0].name)]
        self._partial[results[0]] = elements
        return []

    def _measure(self, x: IrValue) -> Array:
        def symbol(axis: int) -> int:
            return self._symbols.setdefault((x, axis), UNKNOWN + 1 + len(self._symbols))

        return np.array([symbol(i) if dim < 0 else dim for i, dim in enumerate(x.shape)], np.int64)

    def _evaluate(self, op: IrOp) -> Array | None:
        is_elementwise = op.has(Trait.ELEMENTWISE)
        is_gather = op.has(Trait.INDEXED) and op.has(Trait.WITHIN_DATA)
        if not (is_elementwise or is_gather or op.has(Trait.MOVES_DATA)):
            return None
        # Data that is only moved or chosen passes through the op as its places in `table`.
        carries = op.kind == "select" or not is_elementwise
        table, doubtful = [0], np.zeros((), bool)
        arguments = op.arguments
        for name, values in arguments:
            is_carried = carries and role_of(op.kind, name) == Role.DATA
            for index, value in enumerate(values):
                if not is_carried and value.is_constant:
                    continue
                elements = self.elements(value)
                if elements is None or not (is_carried or is_elementwise):
                    return None
                if is_carried:
                    places = np.arange(len(table), len(table) + elements.size, dtype=np.int32)
                    values[index] = to_constant(places.reshape(elements.shape), "int32")
                    table += elements.ravel().tolist()
                elif (elements >= UNKNOWN).all():
                    return None
                else:
                    doubtful = doubtful | (elements >= UNKNOWN)
                    stand_in = np.where(elements < UNKNOWN, elements, 1)
                    values[index] = to_constant(stand_in, value.dtype)
        results = fold(IrOp(op.kind, arguments, [], *op.origin))
        found = from_constant(results[0]) if results else None
        if found is None:
            return None
        elements = np.take(table, found) if carries else found.astype(np.int64)
        return np.where(doubtful, UNKNOWN, elements)


def _may_be_shape(value: IrValue) -> bool:
    if value.dtype not in ("int32", "bool") or not value.is_tensor:
        return False
    return min(shape := value.shape, default=0) >= 0 and math.prod(shape) <= SHAPE_LIMIT
