"""Finds the weights of a model: the fixed matrices that it multiplies by, or looks rows up in."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._core import IrBytes, IrOp, IrValue, Role, Trait, role_of
from .._program import compile
from ..graph._arrays import Array, from_constant, view
from ..graph._builder import Builder
from ..graph._graph import to_graph
from ..graph._value import ir_of

# A smaller one saves next to nothing, and is often what a model is most sensitive to.
MIN_ELEMENTS = 2048

_FLOATS = ("float16", "float32")
_EXACTING = ("sin", "cos", "softmax", "masked_softmax")
_QUANTIZED = ("dequantize", "constexpr_affine_dequantize", "constexpr_blockwise_shift_scale")


class Use(NamedTuple):
    """An argument that is a weight, but for casts and perhaps a transpose."""

    argument: str
    value: IrValue
    is_transposed: bool
    axis: int  # Of `value`: the channels of a product's result, or the rows that are looked up.


@dataclass(eq=False)
class Weight:
    name: str
    axis: int
    is_multiplied: bool  # Otherwise it is only a table.
    stored_bytes: int
    is_projection: bool = True  # Whether each use is `x @ matrix`, summed along the same axis.
    values: list[IrValue] = field(default_factory=list)  # Several, if they share their memory.

    @property
    def shape(self) -> list[int]:
        return self.values[0].shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Weights:
    """Those of one model. Parameters are not among them, since they can change."""

    def __init__(self, model: Builder) -> None:
        self._ops = list(_all_ops(model.body.ops))
        self._fixed: dict[IrValue, IrOp] = {}
        for op in self._ops:
            is_pure = not op.blocks and not op.has(Trait.RANDOM)
            if is_pure and all(map(self._is_fixed, op.operands)):
                self._fixed.update(dict.fromkeys(op.results, op))

        self._features = _find_features(self._ops, [ir_of(y) for y in model.outputs.values()])
        found: dict[object, Weight] = {}
        # A tied weight takes its channels from the product.
        for op in sorted(self._ops, key=lambda op: op.kind == "gather"):
            for use in self.uses(op):
                value = use.value
                stored = constant_bytes([value], self._definition(value))
                name = value.name or op.origin[2] or f"the weight of {op.kind} {len(found) + 1}"
                new = Weight(name, use.axis, op.kind != "gather", stored)
                weight = found.setdefault(_identity(value), new)
                weight.values += [] if value in weight.values else [value]
                weight.is_projection &= use.axis == weight.axis and _projects(op, use)
        self.all = list(found.values())

    def uses(self, op: IrOp) -> Iterator[Use]:
        if op.results and op.results[0] in self._fixed:
            return
        if op.kind == "gather" and op.results[0] not in self._features:
            return
        given = {name: values[0] for name, values in op.arguments if values}
        for argument, axis in _channel_axes(op.kind, given).items():
            value, is_transposed = given[argument], False
            shape = value.shape
            if not self._is_fixed(value) or value.dtype not in _FLOATS or len(shape) < 2:
                continue
            if min(shape) < 0 or math.prod(shape) < MIN_ELEMENTS:
                continue
            while source := self._view_of(value):
                value, is_transposed = source[0], is_transposed != source[1]
            axis %= len(shape)
            yield Use(argument, value, is_transposed, 1 - axis if is_transposed else axis)

    def read(self, weight: Weight) -> Array:
        """Its elements, computed if it is no plain constant."""
        value = weight.values[0]
        if (array := from_constant(value)) is not None:
            return array
        g = Builder()
        for op in self._definition(value):
            g.append(op)
        g.output("weight", g.wrap(value).astype("float32"))
        with compile(to_graph(g), device="cpu") as program:
            return np.asarray(program())

    def is_expanded_for_engine(self, weight: Weight) -> bool:
        """Whether it is multiplied by, and quantised in blocks or around a zero point (R56)."""
        op = self._fixed.get(weight.values[0])
        if op is None or op.kind not in _QUANTIZED or not weight.is_multiplied:
            return False
        given = {name: values[0] for name, values in op.arguments}
        zero = given.get("offset") or given.get("zero_point")
        points = None if zero is None else from_constant(zero)
        in_blocks = math.prod(given["scale"].shape) not in (1, weight.shape[weight.axis])
        has_bytes = weight.stored_bytes >= weight.size
        return in_blocks or (
            has_bytes and points is not None and not np.isin(points, (0, 128)).all()
        )

    def _is_fixed(self, value: IrValue) -> bool:
        return value.is_constant or value in self._fixed

    def _view_of(self, value: IrValue) -> tuple[IrValue, bool] | None:
        """What `value` is a cast or a transpose of, and whether it is a transpose."""
        op = self._fixed.get(value)
        if op is None or op.kind not in ("cast", "identity", "transpose"):
            return None
        given = dict(op.arguments)
        [x] = given["x"]
        if op.kind != "transpose":
            return (x, False) if x.dtype in _FLOATS else None
        perm = from_constant(given["perm"][0])
        return (x, bool(perm[0] % 2)) if perm is not None and len(perm) == 2 else None

    def _definition(self, value: IrValue) -> list[IrOp]:
        """The ops that compute a fixed value, in order."""
        needed, pending = set(), [value]
        while pending:
            if (item := pending.pop()) in self._fixed and item not in needed:
                needed.update(self._fixed[item].results)
                pending += self._fixed[item].operands
        ops = (op for result, op in self._fixed.items() if result in needed)
        return list({id(op): op for op in ops}.values()) if needed else []


def constant_bytes(values: Iterable[IrValue], ops: Iterable[IrOp]) -> int:
    """Of the constants among `values` and the operands of `ops`."""
    every = [*values, *(value for op in ops for value in op.operands)]
    sizes = {_identity(v): len(data) for v in every if isinstance(data := v.data, IrBytes)}
    return sum(sizes.values())


def _identity(value: IrValue) -> object:
    data = value.data
    if not isinstance(data, IrBytes):
        return value
    return view(data).ctypes.data, value.type


def _all_ops(ops: Iterable[IrOp]) -> Iterator[IrOp]:
    for op in ops:
        for block in op.blocks:
            yield from _all_ops(block.ops)
        yield op


def _find_features(ops: list[IrOp], outputs: list[IrValue]) -> set[IrValue]:
    """What reaches a product or an output as it is. Angles and masks need their exact values."""
    found = {*outputs, *(y for op in ops for block in op.blocks for y in block.results)}
    for op in reversed(ops):
        is_sink = op.has(Trait.CONTRACTS) or op.blocks or not op.results
        if op.kind not in _EXACTING and (is_sink or found.intersection(op.results)):
            kept = [xs for name, xs in op.arguments if role_of(op.kind, name) != Role.MASK]
            found.update(x for values in kept for x in values)
    return found


def _projects(op: IrOp, use: Use) -> bool:
    given = {name: values[0] for name, values in op.arguments}
    if op.kind == "linear":
        return True
    is_right = op.kind == "matmul" and use.argument == "y" and len(use.value.shape) == 2
    return is_right and _channel_axes(op.kind, given)["x"] == -2


def _channel_axes(kind: str, given: dict[str, IrValue]) -> dict[str, int]:
    """The arguments of an op that may be weights, each with its axis of channels."""

    def option(name: str) -> int:
        array = from_constant(given[name]) if name in given else None
        return 0 if array is None else int(array.item())

    if kind == "matmul":
        return {"x": -1 if option("transpose_x") else -2, "y": -2 if option("transpose_y") else -1}
    if kind == "gather":
        return {"x": 0} if len(given["x"].shape) == 2 and option("axis") % 2 == 0 else {}
    if kind in ("linear", "conv", "conv_transpose", "rnn", "gru", "lstm"):
        return {name: int(kind == "conv_transpose") for name in given if name.startswith("weight")}
    return {}
