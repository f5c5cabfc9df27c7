"""An op as its rule sees it, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..._core import IrOp
from ..._errors import CompileError
from ...graph._builder import Builder
from ...graph._value import Value, array_of, ir_of


class Node:
    """An op of the forward pass, with the gradient of the loss at each of its results."""

    def __init__(self, graph: Builder, op: IrOp, upstream: Sequence[Value | None]) -> None:
        self.g = graph
        self.op = op
        self.arguments = {name: [graph.wrap(v) for v in values] for name, values in op.arguments}
        self.results = [graph.wrap(result) for result in op.results]
        self.upstream = upstream

    def __getitem__(self, name: str) -> Value:
        return self.arguments[name][0]

    def __contains__(self, name: str) -> bool:
        return name in self.arguments

    @property
    def y(self) -> Value:
        return self.results[0]

    def data(self, name: str) -> Value:
        """An argument in the result's element type, which a weight need not have."""
        value = self[name]
        return value if value.dtype == self.y.dtype else value.astype(self.y.dtype)

    def setting(self, name: str) -> Any:
        """A constant argument, as text, a number or a list."""
        text, array = ir_of(self[name]).data, array_of(self[name])
        if isinstance(text, str):
            return text
        if array is None:
            raise CompileError(f"its {name} is computed, and would have to be a constant")
        return array.tolist()

    def axes(self, name: str, of: Value) -> list[int]:
        """The axes that an argument names, counted from the first, in ascending order."""
        named = self.setting(name)
        return sorted(axis % of.ndim for axis in (named if isinstance(named, list) else [named]))


Gradients = Mapping[str, Value | list[Value]]
Rule = Callable[[Node, Value], Gradients]
"""Takes a node and the gradient at its first result that has one. Gives gradients by argument."""

RULES: dict[str, Rule] = {}


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register
