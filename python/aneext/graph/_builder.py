"""`Graph`, which builds a program op by op."""

from __future__ import annotations

import contextlib
import difflib
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._core import IrBlock, IrOp, IrValue, Module
from .._errors import CompileError
from ._arrays import dtype_name, to_constant
from ._operands import as_array, bind, op_table, to_constant_operand
from ._origin import Origin, caller, error_here, printable
from ._value import Value


@dataclass
class Scope:
    """The function's body, or a block of `cond` or `while_loop`."""

    ops: list[IrOp] = field(default_factory=list)
    is_open: bool = True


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
        self._body = Scope()
        self._scope = self._body
        self._inputs: dict[str, Value] = {}  # States and parameters too.
        self._initial: dict[str, IrValue] = {}  # The parameters' values.
        self._outputs: dict[str, Value] = {}
        self._origin: Origin | None = None  # Where not the caller's line.

    def input(self, name: str, shape: Sequence[int | None], dtype: Any = "float32") -> Value:
        """Declare an input. A dimension of None is free."""
        return self._declare(name, shape, dtype, state=False)

    def state(self, name: str, shape: Sequence[int], dtype: Any = "float16") -> Value:
        """Declare a tensor that lasts from run to run, for `read_state` and `write_state`."""
        return self._declare(name, shape, dtype, state=True)

    def parameter(self, name: str, array: Any) -> Value:
        """Declare a weight that `Program.set_parameters` can change without a recompile."""
        initial = self.constant(array)._ir
        value = self._declare(name, initial.shape, initial.dtype, state=False)
        self._initial[name] = initial
        return value

    def constant(self, array: Any, dtype: Any = None, *, name: str = "") -> Value:
        """A copy of `array` of exactly this type, which may be a packed one such as "int4"."""
        with self._explained("constant"):
            _require_text(name)
            array = as_array(array)
            stored = dtype_name(array.dtype if dtype is None else dtype, packed=True)
            return Value(self, self._body, to_constant(array, stored, name))

    def output(self, name: str, value: Any) -> None:
        """Declare `value` an output."""
        with self._explained("output"):
            self._check_name(name, self._outputs)
            result = self._as_value(value)
            if not result._ir.is_tensor:
                raise CompileError(f"{name!r} must be a tensor, not {result._ir.type}")
            self._outputs[name] = result

    def coreml_update_state(self, state: Value, value: Any, *, name: str = "") -> Value:
        """Write a state and read it back, which is how MIL text spells this op."""
        self._call("write_state", [state, value], {}, label=name)
        return self._call("read_state", [state], {}, label=name)[0]

    def cond(self, pred: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        """Run one of two branches. Each is a function that returns a value or a tuple of them."""
        blocks = [self._block([], if_true), self._block([], if_false)]
        return _unwrap(self._call("cond", [pred], {}, blocks))

    def while_loop(
        self, cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Sequence[Any]
    ) -> tuple[Value, ...]:
        """Replace `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` holds."""
        with self._explained("while_loop"):
            values = [self._as_value(item) for item in _as_list(loop_vars)]
        like = [value._ir for value in values]
        blocks = [self._block(like, cond), self._block(like, body)]
        return tuple(self._call("while_loop", [values], {}, blocks))

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if kind not in op_table():
            close = difflib.get_close_matches(kind, op_table(), 1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise AttributeError(f"MIL has no op {kind!r}{hint}")

        def add_op(*positional: Any, name: str = "", **named: Any) -> Any:
            return _unwrap(self._call(kind, positional, named, label=name))

        spelled = ", ".join(p.name + ("" if p.required else "=None") for p in op_table()[kind])
        add_op.__name__ = kind
        add_op.__doc__ = f"{kind}({spelled}, *, name='')"
        return add_op

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *op_table()})

    def __str__(self) -> str:
        """The graph as MIL text, with its constants inline."""
        return str(self._to_module()) if self._outputs else repr(self)

    def __repr__(self) -> str:
        ports = f"{', '.join(self._inputs)} -> {', '.join(self._outputs)}"
        return f"<aneext.Graph ({ports}), {len(self._body.ops)} ops>"

    def _to_module(self) -> Module:
        """The graph as it stands, without the ops that no output needs."""
        if not self._outputs and not any(value._ir.is_state for value in self._inputs.values()):
            raise CompileError("the graph has no output; declare one with output(name, value)")
        body = IrBlock(
            [value._ir for value in self._inputs.values()],
            self._body.ops,
            [value._ir for value in self._outputs.values()],
        )
        inputs = [(name, self._initial.get(name)) for name in self._inputs]
        return Module(body, inputs, list(self._outputs))

    @classmethod
    def _from_module(cls, module: Module, function: str = "") -> Graph:
        """A graph with the ops, ports and parameters of a function. It shares the weights."""
        graph = cls()
        body, inputs, outputs = module.function(function)
        graph._body.ops = list(body.ops)
        for (name, initial), param in zip(inputs, body.params, strict=True):
            graph._inputs[name] = graph._wrap(param)
            if initial is not None:
                graph._initial[name] = initial
        graph._outputs = dict(zip(outputs, map(graph._wrap, body.results), strict=True))
        return graph

    def _inline(self, block: IrBlock, known: dict[int, Value]) -> list[Value]:
        """Add the ops of `block` again, and return its results.

        `known` maps the `id` of each of the block's parameters, and of any constant that is to be
        replaced, to a value of this graph. It gains every result.
        """

        def find(value: IrValue) -> Value:
            return known[value.id] if value.id in known else self._wrap(value)

        def copy(inner: IrBlock) -> IrBlock:
            def build(*params: Value) -> list[Value]:
                known.update(zip((param.id for param in inner.params), params, strict=True))
                return self._inline(inner, known)

            return self._block(inner.params, build)

        for op in block.ops:
            arguments = [(name, [find(v)._ir for v in values]) for name, values in op.arguments]
            added = IrOp(op.kind, arguments, [copy(inner) for inner in op.blocks], *op.origin)
            for index, result in enumerate(op.results):
                added.refine(index, result.shape)
            known.update(zip((result.id for result in op.results), self._add(added), strict=True))
        return [find(result) for result in block.results]

    def _op(self, kind: str, *positional: Any, **named: Any) -> Value:
        """The first result of a new op."""
        return self._call(kind, positional, named)[0]

    def _call(
        self,
        kind: str,
        positional: Sequence[Any],
        named: dict[str, Any],
        blocks: Sequence[IrBlock] = (),
        label: str = "",
    ) -> list[Value]:
        with self._explained(kind):
            _require_text(label)
            given = bind(kind, positional, named)
            arguments = [
                (name, [self._operand(kind, name, item, given) for item in items])
                for name, items in given.items()
            ]
        origin = self._origin or caller()
        op = IrOp(kind, arguments, blocks, origin.file, origin.line, label or origin.label)
        return self._add(op)

    def _operand(self, kind: str, name: str, item: Any, given: dict[str, list[Any]]) -> IrValue:
        if isinstance(item, Value):
            return self._as_value(item)._ir
        return to_constant_operand(kind, name, item, given)

    def _add(self, op: IrOp) -> list[Value]:
        self._scope.ops.append(op)
        return [self._wrap(result) for result in op.results]

    def _wrap(self, value: IrValue) -> Value:
        return Value(self, self._scope, value)

    def _as_value(self, item: Any) -> Value:
        if not isinstance(item, Value):
            array = as_array(item)
            return self._wrap(to_constant(array, dtype_name(array.dtype)))
        if item._graph is not self:
            raise CompileError(f"{item!r} belongs to another graph")
        if not item._scope.is_open:
            raise CompileError(f"{item!r} was made inside a branch or loop; return it from there")
        return item

    def _block(self, like: Sequence[IrValue], build: Callable[..., Any]) -> IrBlock:
        """The block that `build` makes of parameters with the types of `like`."""
        outer, scope = self._scope, Scope()
        self._scope = scope
        try:
            params = [self._wrap(value.variable_like()) for value in like]
            returned = build(*params)
            with self._explained("a block's result"):
                results = [self._as_value(item)._ir for item in _as_list(returned)]
            return IrBlock([param._ir for param in params], scope.ops, results)
        finally:
            self._scope, scope.is_open = outer, False

    def _declare(self, name: str, shape: Sequence[int | None], dtype: Any, state: bool) -> Value:
        with self._explained("state" if state else "input"):
            self._check_name(name, self._inputs)
            try:
                dims = [-1 if dim is None else operator.index(dim) for dim in shape]
                variable = IrValue.variable(dtype_name(dtype), dims, name, state)
            except TypeError:
                raise CompileError(f"{shape!r} is no shape; give integers, or None") from None
            self._inputs[name] = self._wrap(variable)
        return self._inputs[name]

    def _check_name(self, name: str, taken: dict[str, Value]) -> None:
        if self._scope is not self._body:
            raise CompileError("cannot be declared inside a branch or loop")
        _require_text(name)
        if name in taken:
            raise CompileError(f"the name {name!r} is taken")

    @contextlib.contextmanager
    def _explained(self, subject: str) -> Iterator[None]:
        """Add the subject and the user's line to an error."""
        try:
            yield
        except CompileError as error:
            message = f"{subject}: {error}"
            raise (CompileError(message) if self._origin else error_here(message)) from None


def _require_text(name: object) -> None:
    if not isinstance(name, str) or printable(name) != name:
        raise CompileError(f"a name must be text, not {name!r}")


def _as_list(items: Any) -> list[Any]:
    if items is None:
        return []
    return list(items) if isinstance(items, (tuple, list)) else [items]


def _unwrap(results: list[Value]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None
