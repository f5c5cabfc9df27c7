"""What a lowering builds with."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from ..._errors import CompileError
from ...graph._folding import FoldingBuilder
from ...graph._value import Value
from ..common.shapes import broadcast_to

Size: TypeAlias = "int | Value"

_PORT_TYPES = {
    torch.bool: "bool",
    torch.int8: "int8",
    torch.uint8: "uint8",
    torch.int16: "int16",
    torch.uint16: "uint16",
    torch.int32: "int32",
    torch.int64: "int32",
    torch.float16: "float16",
    torch.bfloat16: "float32",
    torch.float32: "float32",
    torch.float64: "float32",
}


def port_type(dtype: torch.dtype) -> str:
    if dtype not in _PORT_TYPES:
        raise CompileError(f"the element type {dtype} is not supported")
    return _PORT_TYPES[dtype]


def held_type(dtype: torch.dtype) -> str:
    """Every float is held in fp32, in which PyTorch too computes each op."""
    return port_type(dtype).replace("float16", "float32")


class Context(FoldingBuilder):
    """The builder, with what PyTorch inferred of the node that is being lowered."""

    def __init__(self) -> None:
        super().__init__()
        self.inferred: Any = None  # A tensor without data, a symbolic number, or a list of them.
        self.checks: list[Value] = []  # Zeros, which raise instead if an assertion fails.

    @property
    def result(self) -> Any:
        return self.inferred[0] if isinstance(self.inferred, list | tuple) else self.inferred

    @property
    def dtype(self) -> str:
        return held_type(self.result.dtype)

    def typed(self, item: Any, dtype: Any) -> Value:
        return self.to(item, dtype) if isinstance(item, Value) else self.constant(item, dtype)

    def number_like(self, item: Any) -> Value:
        """In the type in which the result is computed."""
        return self.typed(item, "float32" if self.dtype == "float32" else "int32")

    def floating(self, item: Any) -> Value:
        return self.typed(item, "float32")

    def stored(self, weight: Value) -> Value:
        """An fp16 weight as it is, for the ops that take one beside fp32."""
        cast = self.producer(weight, "cast")
        is_half = cast is not None and cast["x"].dtype == "float16" and self.is_weight(weight)
        return cast["x"] if cast and is_half else weight

    def dims(self, x: Value) -> list[Size]:
        return [self.dim(x, axis) if size is None else size for axis, size in enumerate(x.shape)]

    def shaped(self, x: Value, sizes: Sequence[Size]) -> Value:
        """`x` in the result's shape, which is `sizes` where it is not fixed."""
        pairs = zip(self.result.shape, sizes, strict=True)
        return self.reshaped(x, *(own if isinstance(own, int) else size for own, size in pairs))

    def expanded(self, x: Value, like: Value) -> Value:
        return broadcast_to(self, x, self.vector(*self.dims(like)))

    def require(self, holds: Any, claim: str) -> None:
        """Where `holds` is false a run raises, by an index out of range, with `claim`."""
        holds = self.typed(holds, "bool")
        if self.number(holds) != 1:
            self.checks.append(
                self.gather(self.constant([0]), (~holds).astype("int32"), name=claim)
            )

    def checked(self, value: Value) -> Value:
        """`value`, which raises if one of the assertions fails."""
        if not self.checks:
            return value
        # Once they are known to hold, nothing is left of this.
        holds = functools.reduce(self.add, self.checks) == 0
        blocks = [self.block([], lambda: value) for _ in range(2)]
        return self.call("cond", [holds], blocks=blocks)[0]


def axis_of(x: Value, dim: int) -> int:
    """PyTorch has checked it. A scalar counts as having one axis."""
    return dim % max(x.ndim, 1)


def per_axis(sizes: int | Sequence[int], count: int) -> list[int]:
    """One number may stand for every spatial axis."""
    listed = [sizes] if isinstance(sizes, int) else list(sizes)
    if any(isinstance(size, Value) for size in listed):
        raise CompileError("its window must not depend on a free dimension")
    return listed * count if len(listed) == 1 else listed
