"""The builder as importers need it: it folds small constants as it grows, and follows shapes.

Other formats compute what MIL spells out, such as axes and target shapes. Where dimensions are free
the arithmetic stays, for the compiler to fold once they are fixed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import IrOp, IrValue, Trait
from .._errors import CompileError
from ._arrays import Array
from ._builder import Builder
from ._symbolic import SHAPE_LIMIT, UNKNOWN, SymbolicShapes, fold
from ._training import current_folds
from ._value import Value, array_of, ir_of

FOLD_LIMIT = 1 << 16  # Elements. The compiler folds what is larger, when it is needed.
_INT32, _FLOAT32 = np.iinfo(np.int32), np.finfo(np.float32)
# What sizes and scales are computed with. A weight that one of these folds loses its name.
_SHAPE_OP_NAMES = """abs add cast ceil concat cos equal expand_dims floor floor_div gather greater
    greater_equal identity less less_equal maximum minimum mod mul not_equal pow real_div reduce_max
    reduce_min reduce_prod reduce_sum reshape select sign sin slice_by_index sqrt squeeze stack sub
    tile transpose"""
_SHAPE_OPS = frozenset(_SHAPE_OP_NAMES.split())


class FoldingBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        # The values that stand for integers past int32, each with the name of its constant.
        self.clamped: dict[IrValue, str] = {}
        self.doubles: dict[IrValue, float] = {}  # Single float64 constants, before rounding.
        self._shapes = SymbolicShapes()
        self._producers: dict[IrValue, IrOp] = {}
        self._weights: set[IrValue] = set()
        self._transposed: dict[IrValue, Value] = {}
        self._folds = current_folds()

    def append(self, op: IrOp) -> list[Value]:
        operands = op.operands
        if op.kind != "shape" and all(value.is_constant for value in operands):
            is_trained = self._folds is not None and self._folds.keeps(operands)
            folded = fold(op) if _is_worth_folding(op) and not is_trained else []
            self._record(operands, folded)
            if self._folds is not None and folded and folded[0] not in operands:
                self._folds.record_slice(op, folded[0])
        else:
            folded = self._shapes.follow(op)
        if folded:
            return [Value(self.body, result) for result in folded]
        self._producers.update(dict.fromkeys(op.results, op))
        is_fixed = all(value.is_constant or value in self._weights for value in operands)
        if is_fixed and not op.blocks and not op.has(Trait.RANDOM):
            self._weights.update(op.results)
        return super().append(op)

    def _record(self, operands: Sequence[IrValue], folded: Sequence[IrValue]) -> None:
        if self._folds is not None:
            self._folds.record(operands, folded)

    def is_trained(self, constant: Value) -> bool:
        """Whether it will become a parameter, so that nothing may be computed from it now."""
        return self._folds is not None and self._folds.keeps([ir_of(constant)])

    def narrowed(self, array: Array, dtype: str, name: str) -> Value:
        """A constant from elements of up to 64 bits. Those that do not fit are clamped.

        A clamped integer is right only as a limit, so the importer must see where `clamped` go.
        """
        if array.dtype == np.float64:
            fitted = np.where(np.isfinite(array), array.clip(_FLOAT32.min, _FLOAT32.max), array)
            value = self.constant(fitted, dtype, name=name)
            if array.size == 1:
                self.doubles[ir_of(value)] = array.item()
            return value
        if dtype == "int32" and array.size:
            low, high = int(array.min()), int(array.max())
            if low < _INT32.min or high > _INT32.max:
                fitted = array.clip(_INT32.min if low < 0 else 0, _INT32.max)
                value = self.constant(fitted, dtype, name=name)
                self.clamped[ir_of(value)] = name
                return value
        return self.constant(array, dtype, name=name)

    def producer(self, value: Value, kind: str) -> dict[str, Value] | None:
        """The arguments of the op that made `value`, if it is of that kind."""
        op = self._producers.get(ir_of(value))
        if op is None or op.kind != kind:
            return None
        return {name: self.wrap(values[0]) for name, values in op.arguments if values}

    def is_weight(self, value: Value) -> bool:
        """Whether `value` is a constant, or follows from constants alone."""
        return ir_of(value).is_constant or ir_of(value) in self._weights

    def is_measured(self, shape: Value) -> bool:
        """Whether each element is a constant or the dimension of some tensor."""
        elements = self._shapes.elements(ir_of(shape))
        return elements is not None and not (elements == UNKNOWN).any()

    def ints(self, value: Value | Sequence[int]) -> list[int] | None:
        """The elements of a constant, or of the attribute that older opsets have in its place."""
        if not isinstance(value, Value):
            return list(value)
        array = array_of(value)
        return None if array is None else [int(item) for item in array.reshape(-1)]

    def number(self, value: Value | None) -> float | None:
        """The value of a constant of one element."""
        array = None if value is None else array_of(value)
        return float(array.reshape(())) if array is not None and array.size == 1 else None

    def required(self, value: Value, what: str) -> Array:
        array = array_of(value)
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
        if length > SHAPE_LIMIT:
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
        key = ir_of(weight)
        if key not in self._transposed:
            turned = self.required(weight, "the weight").T
            self._transposed[key] = self.constant(turned, key.dtype, name=key.name)
            self._record([key], [ir_of(self._transposed[key])])
        return self._transposed[key]

    def reordered(self, rows: Value, order: Array) -> Value:
        """`rows[order]`. A constant stays one, however large."""
        known = array_of(rows)
        if known is None or self.is_trained(rows):
            return self.gather(rows, order)
        result = self.constant(known[order])
        self._record([ir_of(rows)], [ir_of(result)])
        return result

    def known_dims(self, shape: Value) -> list[int | None]:
        elements = self._shapes.elements(ir_of(shape))
        if elements is None:
            return [None] * self.length(shape)
        return [int(dim) if dim < UNKNOWN else None for dim in elements]

    def same_size(self, a: Value, b: Value) -> bool:
        """Whether two integer scalars are sure to be equal."""
        left, right = self._shapes.elements(ir_of(a)), self._shapes.elements(ir_of(b))
        return left is not None and bool(left == right) and bool(left != UNKNOWN)

    def refined(self, value: Value, dims: Sequence[int | None]) -> Value:
        """`value`, which the last op made, with more of its shape fixed than inference found."""
        known = [-1 if dim is None or dim < 0 else dim for dim in dims]
        if all(old is not None or new < 0 for old, new in zip(value.shape, known, strict=True)):
            return value
        op = self._producers[ir_of(value)]
        op.refine(0, known)
        self._producers[op.results[0]] = op
        return self.wrap(op.results[0])


def _is_worth_folding(op: IrOp) -> bool:
    """A layer that reads only constants stays, so that its weights can still be fine-tuned."""
    if any(math.prod(result.shape) > FOLD_LIMIT for result in op.results):
        return False
    return op.kind in _SHAPE_OPS or not any("float" in x.dtype and x.shape for x in op.operands)
