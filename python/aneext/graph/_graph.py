"""`Graph`, the public face of a builder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._text import escape
from ._builder import Builder
from ._operands import op_table, parameters_of
from ._value import Value


class Graph:
    """A program under construction. Pass it to `aneext.compile`.

    Every MIL op is a method of the same name, whose result is a value, or a tuple of them.
    Numbers and NumPy arrays become constants, in the element type of the op's other operands.

        g = aneext.Graph()
        x = g.input("x", (1, 64), "float16")
        g.output("y", g.relu(g.linear(x, weight=w)) * 2)

    An ill-typed op raises `CompileError` at once, and leaves the graph usable.
    """

    __module__ = "aneext"

    def __init__(self) -> None:
        self._builder = Builder()

    def input(self, name: str, shape: Sequence[int | str | None], dtype: Any = "float32") -> Value:
        """Declare an input. A dimension of None is free, and so is a string, which names it."""
        return self._builder.input(name, shape, dtype)

    def state(self, name: str, shape: Sequence[int], dtype: Any = "float16") -> Value:
        """Declare a tensor that lasts from run to run, for `read_state` and `write_state`."""
        return self._builder.input(name, shape, dtype, is_state=True)

    def parameter(self, name: str, array: Any) -> Value:
        """Declare a weight that `Program.set_parameters` can change without a recompile."""
        return self._builder.parameter(name, array)

    def constant(self, array: Any, dtype: Any = None, *, name: str = "") -> Value:
        """A copy of `array` of exactly this type, which may be a packed one such as "int4"."""
        return self._builder.constant(array, dtype, name=name)

    def output(self, name: str, value: Any) -> None:
        """Declare `value` an output."""
        self._builder.output(name, value)

    def coreml_update_state(self, state: Value, value: Any, *, name: str = "") -> Value:
        """Write a state and read it back, which is how MIL text spells this op."""
        self._builder.call("write_state", [state, value], label=name)
        return self._builder.call("read_state", [state], label=name)[0]

    def cond(self, pred: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        """Run one of two branches. Each is a function that returns a value or a tuple of them."""
        blocks = [self._builder.block([], branch) for branch in (if_true, if_false)]
        return _unwrap(self._builder.call("cond", [pred], blocks=blocks))

    def while_loop(
        self, cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Sequence[Any]
    ) -> tuple[Value, ...]:
        """Replace `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` holds."""
        return tuple(self._builder.while_loop(cond, body, loop_vars))

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        spelled = ", ".join(p.name + ("" if p.required else "=None") for p in parameters_of(kind))

        def add_op(*positional: Any, name: str = "", **named: Any) -> Any:
            return _unwrap(self._builder.call(kind, positional, named, label=name))

        add_op.__name__ = kind
        add_op.__doc__ = f"{kind}({spelled}, *, name='')"
        return add_op

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *op_table()})

    def __str__(self) -> str:
        """The graph as MIL text, with its constants inline."""
        return str(self._builder.to_module()) if self._builder.outputs else repr(self)

    def __repr__(self) -> str:
        ports = f"{', '.join(self._builder.inputs)} -> {', '.join(self._builder.outputs)}"
        return f"<aneext.Graph ({escape(ports)}), {len(self._builder.body.ops)} ops>"


def to_graph(builder: Builder) -> Graph:
    graph = Graph()
    graph._builder = builder
    return graph


def to_builder(graph: Graph) -> Builder:
    return graph._builder


def _unwrap(results: list[Value]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None
