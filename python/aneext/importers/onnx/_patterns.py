"""Finds MIL's high-level ops in the pieces that exporters break them into."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ...graph._value import Value, array_of, ir_of
from ._context import Context
from .ops.linear import matmul

_KEEP_INFINITY = frozenset(
    {"add", "cast", "expand_dims", "mul", "real_div", "reshape", "select", "slice_by_index"}
    | {"squeeze", "sub", "tile", "transpose"}
)


def _kind(g: Context, value: Value) -> str:
    op = g._producers.get(ir_of(value))  # noqa: SLF001
    return op.kind if op else ""


def _same(a: Value | None, b: Value | None) -> bool:
    return a is not None and b is not None and ir_of(a) == ir_of(b)


class Fuser:
    def __init__(self, g: Context) -> None:
        self._g = g
        self._shared: dict[object, Value] = {}

    def mark_shared(self, value: Value) -> None:
        """Several ops read `value`, so fusing it into one would compute it twice."""
        self._shared[ir_of(value)] = value

    def fuse(self, value: Value) -> Value:
        """`value`, or the result of one op that does the work of those that led to it."""
        rules = {
            "add": (self._plus_zero, self._bias),
            "matmul": (self._scores,),
            "reshape": (self._batched_transpose,),
            "mul": (self._gelu, self._silu, self._gamma),
            "real_div": (self._layer_norm,),
            "select": (self._needless_nan_guard,),
        }.get(_kind(self._g, value), ())
        if value.dtype.kind == "f":
            for rule in rules:
                fused = rule(value)
                if fused is not None and fused.shape == value.shape:
                    return fused
        return value

    def _either_way(self, value: Value, kind: str) -> Iterator[tuple[Value, Value]]:
        if op := self._g.producer(value, kind):
            yield op["x"], op["y"]
            yield op["y"], op["x"]

    def _is(self, value: Value, number: float) -> bool:
        found = self._g.number(value)
        tolerance = 1e-3 if value.dtype == "float16" else 1e-6
        return found is not None and math.isclose(found, number, rel_tol=tolerance)

    def _without(self, value: Value | None, kind: str, number: float) -> Value | None:
        """`x`, if `value` is `x + number` or `x * number`."""
        if value is None:
            return None
        quotient = self._g.producer(value, "real_div") if kind == "mul" else None
        if quotient and self._is(quotient["y"], 1 / number):
            return quotient["x"]
        return next((x for x, y in self._either_way(value, kind) if self._is(y, number)), None)

    def _operand(self, value: Value | None, kind: str) -> Value | None:
        op = None if value is None else self._g.producer(value, kind)
        return op["x"] if op else None

    def _power_of(self, value: Value | None, exponent: int) -> Value | None:
        if value is None or exponent == 1:
            return value
        if (op := self._g.producer(value, "pow")) and self._is(op["y"], exponent):
            return op["x"]
        pairs = self._either_way(value, "mul")
        return next((x for x, y in pairs if _same(x, self._power_of(y, exponent - 1))), None)

    def _holds(self, op: dict[str, Value], name: str, neutral: int) -> bool:
        array = array_of(op[name]) if name in op else np.array(neutral)
        return array is None or bool((array != neutral).any())

    def _last_axis_vector(self, constant: Value, like: Value) -> Value | None:
        array = array_of(constant)
        if array is None or not 1 <= array.ndim <= like.ndim:
            return None
        fits = array.size == array.shape[-1] == like.shape[-1]
        return self._g.reshaped(constant, array.size) if fits else None

    def _over_last_axis(self, op: dict[str, Value] | None) -> bool:
        return bool(op and "axes" in op and self._g.ints(op["axes"]) in ([-1], [op["x"].ndim - 1]))

    def _is_zero(self, value: Value) -> bool:
        choice = self._g.producer(value, "select")
        test, array = array_of(choice["cond"]) if choice else None, array_of(value)
        if choice and test is not None and test.all():
            return self._is_zero(choice["a"])
        return array is not None and not array.any()

    def _plus_zero(self, value: Value) -> Value | None:
        """Exporters add an attention mask even where it hides nothing."""
        pairs = self._either_way(value, "add")
        return next((x for x, y in pairs if None not in y.shape and self._is_zero(y)), None)

    def _batched_transpose(self, value: Value) -> Value | None:
        """PyTorch transposes attention's keys with the batch and heads merged into one axis."""
        g = self._g
        turned = g.producer((g.producer(value, _kind(g, value)) or {})["x"], "transpose")
        x = self._operand(turned["x"], "reshape") if turned else None
        if not turned or x is None or g.ints(turned["perm"]) != [0, 2, 1] or x.ndim != 4:
            return None
        is_fixed = None not in x.shape and turned["x"].shape[1:] == x.shape[2:]
        return x.transpose(0, 1, 3, 2) if is_fixed else None

    def _scores(self, value: Value) -> Value | None:
        """PyTorch scales queries and keys by a root each, where one factor does."""
        g = self._g
        op = g.producer(value, _kind(g, value)) or {}
        for keys, key_scale in self._either_way(op["y"], "mul"):
            for queries, query_scale in self._either_way(op["x"], "mul"):
                factor = g.number(key_scale)
                if factor is None or not 0 < factor <= 1 or not self._is(query_scale, factor):
                    continue
                if factor**2 < np.finfo(value.dtype).smallest_normal:
                    continue
                if not g.number(op["transpose_x"]) and not g.number(op["transpose_y"]):
                    return matmul(g, queries * factor**2, keys)
        return None

    def _bias(self, value: Value) -> Value | None:
        g = self._g
        for x, constant in self._either_way(value, "add"):
            if ir_of(x) in self._shared or _kind(g, x) not in ("linear", "layer_norm"):
                continue
            op, vector = g.producer(x, _kind(g, x)) or {}, self._last_axis_vector(constant, x)
            if vector is None or self._holds(op, "bias", 0) or self._holds(op, "beta", 0):
                continue
            if _kind(g, x) == "linear":
                return g.linear(**{**op, "bias": vector})
            if self._over_last_axis(op):
                return g.layer_norm(**{**op, "beta": vector})
        return None

    def _gamma(self, value: Value) -> Value | None:
        for x, constant in self._either_way(value, "mul"):
            op = self._g.producer(x, "layer_norm")
            if not op or self._holds(op, "gamma", 1) or self._holds(op, "beta", 0):
                continue
            vector = self._last_axis_vector(constant, x)
            if vector is not None and self._over_last_axis(op) and ir_of(x) not in self._shared:
                return self._g.layer_norm(**{**op, "gamma": vector})
        return None

    def _mean_of(self, value: Value | None) -> Value | None:
        op = None if value is None else self._g.producer(value, "reduce_mean")
        keeps = op and self._over_last_axis(op) and self._g.number(op["keep_dims"])
        return op["x"] if op and keeps else None

    def _layer_norm(self, value: Value) -> Value | None:
        g = self._g
        quotient = g.producer(value, _kind(g, value)) or {}
        centred, root = g.producer(quotient["x"], "sub"), self._operand(quotient["y"], "sqrt")
        if not centred or root is None or not _same(self._mean_of(centred["y"]), centred["x"]):
            return None
        for variance, epsilon in self._either_way(root, "add"):
            deviation = self._power_of(self._mean_of(variance), 2)
            if _same(deviation, quotient["x"]) and g.number(epsilon) is not None:
                return g.layer_norm(centred["x"], axes=[-1], epsilon=g.scalar(epsilon))
        return None

    def _gelu_of(self, gate: Value) -> tuple[Value, str] | None:
        """`x` and the mode, if `gate` is twice the normal distribution function of `x`."""
        curve = self._without(gate, "add", 1)
        x = self._without(self._operand(curve, "erf"), "mul", math.sqrt(0.5))
        if x is not None:
            return x, "EXACT"
        cubic = self._without(self._operand(curve, "tanh"), "mul", math.sqrt(2 / math.pi))
        for x, term in () if cubic is None else self._either_way(cubic, "add"):
            if _same(x, self._power_of(self._without(term, "mul", 0.044715), 3)):
                return x, "TANH_APPROXIMATION"
        return None

    def _gelu(self, value: Value) -> Value | None:
        for first, rest in self._either_way(value, "mul"):
            for second, third in self._either_way(rest, "mul"):
                factors = [first, second, third]
                for gate, x, half in (factors[i:] + factors[:i] for i in range(3)):
                    found = self._gelu_of(gate) if self._is(half, 0.5) else None
                    if found and _same(found[0], x):
                        return self._g.gelu(x, mode=found[1])
        return None

    def _silu(self, value: Value) -> Value | None:
        for x, gate in self._either_way(value, "mul"):
            if _same(x, self._operand(gate, "sigmoid")):
                return self._g.silu(x)
        return None

    def _may_be_infinite(self, value: Value, depth: int = 0) -> bool:
        array, kind = array_of(value), _kind(self._g, value)
        if (
            value.dtype.kind != "f"
            or ir_of(value).dtype == "string"
            or kind in ("matmul", "linear")
        ):
            return False
        if array is not None:
            return bool(np.isinf(array).any())
        operands = (self._g.producer(value, _kind(self._g, value)) or {}).values()
        if kind not in _KEEP_INFINITY or depth > 12:
            return True
        return any(self._may_be_infinite(operand, depth + 1) for operand in operands)

    def _needless_nan_guard(self, value: Value) -> Value | None:
        """PyTorch zeroes the NaN of a softmax whose row is all -inf. Most masks have no -inf."""
        g = self._g
        choice = g.producer(value, _kind(g, value)) or {}
        test, scores = (
            g.producer(choice["cond"], "not_equal"),
            self._operand(choice["b"], "softmax"),
        )
        if not test or scores is None or not all(_same(x, choice["b"]) for x in test.values()):
            return None
        return None if self._may_be_infinite(scores) else choice["b"]
