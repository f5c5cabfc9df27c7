"""A graph that folds small constants as it grows, and follows shapes element by element.

ONNX computes what MIL spells out, such as axes and target shapes. Where dimensions are symbolic the
arithmetic stays, for the compiler to fold once they are fixed.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._core import IrOp, IrValue
from ..._errors import CompileError
from ...graph import Graph, Value
from ...graph._arrays import Array, from_constant, to_constant
from ._folds import ELEMENTWISE, FOLDS, MOVES

FOLD_LIMIT = 1 << 16  # Elements. The compiler folds what is larger, faster.
_SHAPE_LIMIT = 64
# Past the range of int32, an element is not known. Above this, it names one free dimension.
_UNKNOWN = 1 << 40


class Builder(Graph):
    def __init__(self) -> None:
        super().__init__()
        self.opset = 0
        self.has_float64 = False  # At a port, or in a cast so far.
        self.output_count = 1  # Of the node that is being lowered.
        # The operands of each `MatMulInteger`, by the id of its sums: input, weight, zero point.
        self.integer_products: dict[int, tuple[Value, Value, Value | None]] = {}
        self.copies = 1  # Of the node that is being lowered, made by the unrolled loops around it.
        self.as_floats: dict[int, Value] = {}  # What quantised integers were cast from, by id.
        # What takes the pieces of a sequence, by the id of the value that stands for it.
        self.sequences: dict[int, Callable[[Value], Value]] = {}
        self._producers: dict[int, IrOp] = {}
        self._weights: set[int] = set()
        self._partial: dict[int, Array] = {}
        self._symbols: dict[tuple[int, int], int] = {}
        self._transposed: dict[int, Value] = {}
        self._alive: list[Any] = []  # An id in these tables must not pass to another value.

    def __getattr__(self, kind: str) -> Callable[..., Value]:
        return functools.partial(self._op, kind)

    def several(self, kind: str, *positional: Any, **named: Any) -> list[Value]:
        return self._call(kind, positional, named)

    def producer(self, value: Value, kind: str = "") -> dict[str, Value] | None:
        """The arguments of the op that made `value`, if it is of that kind."""
        op = self._producers.get(value._ir.id)
        if op is None or (kind and op.kind != kind):
            return None
        return {name: self._wrap(values[0]) for name, values in op.arguments if values}

    def kind_of(self, value: Value) -> str:
        op = self._producers.get(value._ir.id)
        return op.kind if op else ""

    def is_weight(self, value: Value) -> bool:
        """Whether `value` is a constant, or follows from constants alone."""
        return value._ir.data is not None or value._ir.id in self._weights

    def is_measured(self, shape: Value) -> bool:
        """Whether each element is a constant or the dimension of some tensor."""
        elements = self._elements(shape._ir)
        return elements is not None and not (elements == _UNKNOWN).any()

    def ints(self, value: Value | Sequence[int]) -> list[int] | None:
        """The elements of a constant, or of the attribute that older opsets have in its place."""
        if not isinstance(value, Value):
            return list(value)
        array = value._array()
        return None if array is None else [int(item) for item in array.reshape(-1)]

    def number(self, value: Value | None) -> float | None:
        """The value of a constant of one element."""
        array = None if value is None else value._array()
        return float(array.reshape(())) if array is not None and array.size == 1 else None

    def required(self, value: Value, what: str) -> Array:
        array = value._array()
        if array is None:
            raise CompileError(f"{what} must be a constant")
        return array

    def size(self, value: Value, axis: int) -> int:
        size = value.shape[axis]
        if size is None:
            raise CompileError(f"axis {axis} of {value!r} must have a fixed size; give shapes=")
        return size

    def length(self, per_axis: Value) -> int:
        """Of a vector with an element or two for each axis of a tensor."""
        length = self.size(per_axis, 0)
        if length > _SHAPE_LIMIT:
            raise CompileError(f"{per_axis!r} is too long to describe the axes of a tensor")
        return length

    def dim(self, x: Value, axis: int) -> Value:
        size = x.shape[axis]
        return self.shape(x)[axis] if size is None else self.constant(size)

    def product(self, dims: Value) -> Value:
        return self.reduce_prod(dims, [0], False) if dims.shape[0] else self.constant(1)

    def scalar(self, value: Value) -> Value:
        if set(value.shape) - {1}:
            value = value.reshape(1)  # This raises, where `squeeze` would pass over an axis.
        return self.squeeze(value, list(range(value.ndim))) if value.ndim else value

    def to(self, x: Value, dtype: Any) -> Value:
        return x if x.dtype == dtype else x.astype(dtype)

    def vector(self, *parts: Any) -> Value:
        """Integers, and scalars and vectors of them, end to end."""
        values = [p if isinstance(p, Value) else self.constant(p, "int32") for p in parts]
        pieces = [v if v.ndim else self.expand_dims(v, [0]) for v in values if v.shape != (0,)]
        return self.concat(pieces, 0) if pieces else self.constant([], "int32")

    def reshaped(self, x: Value, *parts: Any) -> Value:
        shape = self.vector(*parts)
        if shape.shape == (0,):
            return self.scalar(x)
        dims = self.ints(shape)
        if dims is not None and 0 in dims and 0 in x.shape:
            return self.constant(np.zeros(dims, x.dtype))  # In MIL a 0 copies a dimension.
        if dims is not None and tuple(dims) == x.shape:
            return x
        return self.refined(self.reshape(x, shape), self.known_dims(shape))

    def sized(self, x: Value, axis: int, size: Value) -> Value:
        """`x`, which raises unless it has that size along `axis`."""
        own, wanted = x.shape[axis], self.number(size)
        if own is not None and wanted is not None and own != wanted:
            raise CompileError(f"axis {axis} of {x!r} must have size {int(wanted)}")
        if self.same_size(self.dim(x, axis), size):
            return x
        dims, axis = self.shape(x), axis % x.ndim
        return self.reshaped(x, dims[:axis], size, dims[axis + 1 :])

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """`vector` with the rank that makes it broadcast along `axis`."""
        others = [other for other in range(rank) if other != axis % rank]
        return self.expand_dims(vector, others) if others else vector

    def with_rank(self, x: Value, rank: int) -> Value:
        return self.expand_dims(x, list(range(rank - x.ndim))) if x.ndim < rank else x

    def filled(self, shape: Value, value: Any, dtype: Any) -> Value:
        element = self.constant(value, dtype)
        if shape.shape == (0,):
            return element
        if element.dtype.kind in "iu" and element.dtype != "int32":
            return self.filled(shape, value, "int32").astype(dtype)
        return self.refined(self.fill(shape, element), self.known_dims(shape))

    def count_to(self, end: Any) -> Value:
        return self.range_1d(start=self.constant(0), end=end, step=1)

    def transposed(self, weight: Value) -> Value:
        """A constant matrix turned, once however many ops share it."""
        if weight._ir.id not in self._transposed:
            turned = self.required(weight, "the weight").T
            self._alive.append(weight)
            self._transposed[weight._ir.id] = self.constant(
                turned, weight._ir.dtype, name=weight._ir.name
            )
        return self._transposed[weight._ir.id]

    def known_dims(self, shape: Value) -> list[int | None]:
        elements = self._elements(shape._ir)
        if elements is None:
            return [None] * self.length(shape)
        return [int(dim) if dim < _UNKNOWN else None for dim in elements]

    def same_size(self, a: Value, b: Value) -> bool:
        """Whether two integer scalars are sure to be equal."""
        left, right = self._elements(a._ir), self._elements(b._ir)
        return left is not None and bool(left == right) and bool(left != _UNKNOWN)

    def refined(self, value: Value, dims: Sequence[int | None]) -> Value:
        """`value`, which the last op made, with more of its shape fixed than inference found."""
        known = [-1 if dim is None or dim < 0 else dim for dim in dims]
        if all(old is not None or new < 0 for old, new in zip(value.shape, known, strict=True)):
            return value
        op = self._producers[value._ir.id]
        self._alive.append(value)
        op.refine(0, known)
        self._producers[op.results[0].id] = op
        return self._wrap(op.results[0])

    def _add(self, op: IrOp) -> list[Value]:
        elements = self._fold(op) if op.kind in FOLDS or op.kind == "shape" else None
        if elements is not None and not _has_unknowns(elements):
            result = op.results[0]
            with np.errstate(all="ignore"):
                if op.kind == "cast" or elements.dtype.kind == "f":
                    elements = elements.astype(result.dtype)
            return [Value(self, self._body, to_constant(elements, result.dtype, result.name))]
        results = super()._add(op)
        self._producers.update((result._ir.id, op) for result in results)
        operands = (self._wrap(value) for _, values in op.arguments for value in values)
        if (
            not op.blocks
            and not op.kind.startswith("random")
            and all(map(self.is_weight, operands))
        ):
            self._weights.update(result._ir.id for result in results)
        if elements is not None:
            self._partial[results[0]._ir.id] = elements
        return results

    def _elements(self, value: IrValue) -> Array | None:
        """As much as is known of the elements. Integers are widened, so that overflow shows."""
        array = from_constant(value)
        if array is not None:
            is_small_integer = array.dtype.kind in "iu" and array.size <= FOLD_LIMIT
            return array.astype(np.int64) if is_small_integer else array
        if value.id in self._partial:
            return self._partial[value.id]
        return np.full(value.shape, _UNKNOWN) if _may_be_shape(value) else None

    def _shape_elements(self, x: IrValue) -> Array:
        def symbol(axis: int) -> int:
            return self._symbols.setdefault((x.id, axis), _UNKNOWN + 1 + len(self._symbols))

        self._alive.append(x)
        return np.array([symbol(i) if dim < 0 else dim for i, dim in enumerate(x.shape)], np.int64)

    def _fold(self, op: IrOp) -> Array | None:
        result = op.results[0]
        if op.kind == "shape":
            return self._shape_elements(op.arguments[0][1][0])
        if min(result.shape, default=0) < 0 or math.prod(result.shape) > FOLD_LIMIT:
            return None
        if op.kind.startswith("reduce") and 0 in op.arguments[0][1][0].shape:
            return None  # NumPy has no maximum of nothing.
        arguments: dict[str, Any] = {}
        unknown = []
        for name, values in op.arguments:
            items = [v.data if v.dtype == "string" else self._elements(v) for v in values]
            if any(item is None for item in items):
                return None
            arguments[name] = items if name == "values" else items[0]
            if any(isinstance(item, np.ndarray) and _has_unknowns(item) for item in items):
                unknown.append(name)
        elements = _evaluate(op.kind, arguments, unknown, result)
        return None if elements is None else np.asarray(elements).reshape(result.shape)


def _may_be_shape(value: IrValue) -> bool:
    is_small = min(value.shape, default=0) >= 0 and math.prod(value.shape) <= _SHAPE_LIMIT
    return value.is_tensor and value.dtype in ("int32", "bool") and is_small


def _has_unknowns(array: Array) -> bool:
    return array.dtype == np.int64 and bool((array >= _UNKNOWN).any())


def _evaluate(kind: str, arguments: dict[str, Any], unknown: list[str], result: IrValue) -> Any:
    if unknown and not _may_be_shape(result):
        return None
    if kind == "cast" and result.dtype == "int32" and arguments["x"].dtype.kind == "f":
        # The compiler raises or saturates, where NumPy would give any number.
        return arguments["x"] if (abs(arguments["x"].astype(float)) < 2**31).all() else None
    if kind in ("floor_div", "mod") and not arguments["y"].all():
        return None
    with np.errstate(all="ignore"):
        if unknown and kind in MOVES:
            return FOLDS[kind](**arguments) if {"x", "values"}.issuperset(unknown) else None
        if unknown and kind not in ELEMENTWISE:
            return None
        elements = FOLDS[kind](**arguments)
    if elements is None:
        return None
    if not unknown:
        if _has_unknowns(np.asarray(elements)):
            raise CompileError("its result does not fit in int32")
        return elements
    doubtful = (arguments[name] >= _UNKNOWN for name in unknown if name not in ("a", "b"))
    mask = functools.reduce(np.logical_or, itertools.chain([False], doubtful))
    return np.where(mask, _UNKNOWN, elements).astype(np.int64)
