"""The weights of a model as commit 45c4db0 listed them for training, and its checkpoints hold them.

That importer fused a bias or a gain into its layer, as a vector named after the node, and dropped
what changed nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..._core import IrValue
from ...graph._training import Folds
from ...graph._value import Value, array_of, ir_of
from ._context import Context


class _Layer(NamedTuple):
    normalizes: bool
    gain: Value | None = None
    bias: Value | None = None


class ReleasedWeights:
    """Gives such vectors their name and shape, and tells `folds` what was dropped."""

    def __init__(self, g: Context, folds: Folds) -> None:
        self._g = g
        self._folds = folds
        self._layers: dict[IrValue, _Layer] = {}
        self._shared: set[IrValue] = set()
        self._seen: set[IrValue] = set()  # A node such as `Identity` gives a value again.
        self._before_zero: dict[IrValue, Value] = {}

    def mark_shared(self, value: Value) -> None:
        """Nothing was fused into a layer that several nodes read."""
        self._shared.add(ir_of(self._plain(value)))

    def follow(self, value: Value) -> Value:
        """The result of a node, or one that equals it."""
        if value.dtype.kind != "f" or ir_of(value) in self._seen or ir_of(value) in self._layers:
            return value
        self._seen.add(ir_of(value))
        for x, y in self._either_way(value, "add"):
            if x.shape == value.shape and _is_all(y, 0):
                self._drop(y)
                self._before_zero[ir_of(value)] = self._plain(x)
                return value
        for kind in ("add", "mul"):
            for x, y in self._either_way(value, kind):
                if _is_last_axis_vector(y, x) and (fused := self._fused(kind, x, y)) is not None:
                    return fused
        self._drop(*self._scales_of_scores(value))
        if constants := self._constants_of_norm(value):
            self._drop(*constants)
            self._layers[ir_of(value)] = _Layer(normalizes=True)
        return value

    def _fused(self, kind: str, x: Value, constant: Value) -> Value | None:
        layer = self._layer(self._plain(x))
        if layer is None or not _is_all(layer.bias, 0):
            return None
        if kind == "mul" and not (layer.normalizes and _is_all(layer.gain, 1)):
            return None
        vector = self._g.reshaped(constant, constant.shape[-1])
        if kind == "add":
            self._drop(layer.bias)
            result, layer = x + vector, layer._replace(bias=vector)
        else:
            self._drop(layer.gain)
            result, layer = x * vector, layer._replace(gain=vector)
        self._layers[ir_of(result)] = layer
        return result

    def _layer(self, x: Value) -> _Layer | None:
        if ir_of(x) in self._shared:
            return None
        if op := self._g.producer(x, "linear"):
            return _Layer(False, bias=op.get("bias"))
        if op := self._over_last_axis(x, "layer_norm"):
            return _Layer(True, op.get("gamma"), op.get("beta"))
        return self._layers.get(ir_of(x))

    def _scales_of_scores(self, value: Value) -> list[Value]:
        """Those of a product's two operands, if they are one number. A scalar replaced them."""
        g = self._g
        op = g.producer(value, "matmul")
        if not op or g.number(op["transpose_x"]) or g.number(op["transpose_y"]):
            return []
        for _, first in self._either_way(op["x"], "mul"):
            for _, second in self._either_way(op["y"], "mul"):
                if (factor := g.number(first)) and 0 < factor <= 1 and factor == g.number(second):
                    return [first, second]
        return []

    def _constants_of_norm(self, value: Value) -> list[Value]:
        """Epsilon and any exponent, if `value` is a layer norm that is spelled out."""
        g = self._g
        quotient = g.producer(value, "real_div")
        centred = quotient and g.producer(quotient["x"], "sub")
        root = quotient and g.producer(quotient["y"], "sqrt")
        if not (quotient and centred and root and _same(self._mean_of(centred["y"]), centred["x"])):
            return []
        for variance, epsilon in self._either_way(root["x"], "add"):
            square = self._mean_of(variance)
            if square is None or g.number(epsilon) is None:
                continue
            op = g.producer(square, "pow")
            if op and _same(op["x"], quotient["x"]) and g.number(op["y"]) == 2:
                return [epsilon, op["y"]]
            op = g.producer(square, "mul")
            if op and all(_same(factor, quotient["x"]) for factor in op.values()):
                return [epsilon]
        return []

    def _mean_of(self, value: Value) -> Value | None:
        op = self._over_last_axis(value, "reduce_mean")
        return op["x"] if op and op["x"].ndim == value.ndim else None

    def _over_last_axis(self, value: Value, kind: str) -> dict[str, Value] | None:
        op = self._g.producer(value, kind)
        is_last = op and "axes" in op and self._g.ints(op["axes"]) in ([-1], [op["x"].ndim - 1])
        return op if is_last else None

    def _either_way(self, value: Value, kind: str) -> Iterator[tuple[Value, Value]]:
        if op := self._g.producer(value, kind):
            yield op["x"], op["y"]
            yield op["y"], op["x"]

    def _plain(self, value: Value) -> Value:
        return self._before_zero.get(ir_of(value), value)

    def _drop(self, *constants: Value | None) -> None:
        self._folds.once_dropped.update(ir_of(x) for x in constants if x is not None)


def _same(a: Value | None, b: Value) -> bool:
    return a is not None and ir_of(a) == ir_of(b)


def _is_all(value: Value | None, number: int) -> bool:
    """An operand that is left out counts too."""
    return value is None or ((array := array_of(value)) is not None and not (array != number).any())


def _is_last_axis_vector(constant: Value, like: Value) -> bool:
    if not 1 <= constant.ndim <= like.ndim or (array := array_of(constant)) is None:
        return False
    return bool(array.size == array.shape[-1] == like.shape[-1])
