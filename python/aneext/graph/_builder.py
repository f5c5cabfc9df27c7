"""The builder that `Graph`, the importers, `chain` and training all make programs with."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from .._core import IrBlock, IrOp, IrValue, Module
from .._errors import CompileError
from ._arrays import as_array, dtype_name, to_constant
from ._operands import bind, parameters_of, to_constant_operand
from ._origin import Origin, caller, error_here, printable
from ._value import Scope, Value, ir_of


class Input(NamedTuple):
    """An input, a state or a parameter."""

    ir: IrValue
    initial: IrValue | None = None  # A parameter's value.
    dim_names: Sequence[str] = ()  # None at all, or one for each axis, with "" for no name.
    strict_dims: bool = True  # Whether a call must give a name one size.

    @property
    def is_fed(self) -> bool:
        """Whether each call gives it."""
        return self.ir.is_tensor and self.initial is None


class Builder:
    """Every op is a method of the same name, which gives the op's first result.

    Numbers and arrays become constants, in the element type of the op's other operands. An array
    is copied, unless it is a view of `IrBytes`, such as a mapped weight file.
    """

    def __init__(self) -> None:
        self.body = self._scope = Scope(self)
        self.inputs: dict[str, Input] = {}
        self.outputs: dict[str, Value] = {}
        self.origin: Origin | None = None  # Of new ops; by default, the user's line.

    @staticmethod
    def from_module(module: Module, function: str = "") -> Builder:
        """A builder with the ops and ports of a function. It shares the weights."""
        module.require_unchanged()
        builder = Builder()
        body, inputs, outputs = module.function(function)
        for (name, *rest), param in zip(inputs, body.params, strict=True):
            builder.inputs[name] = Input._make([param, *rest])
        builder.outputs = dict(zip(outputs, builder.splice(body), strict=True))
        return builder

    def to_module(self, outputs: Mapping[str, Value] | None = None) -> Module:
        """The program as it stands, or with other outputs, without the ops that none needs."""
        outputs = self.outputs if outputs is None else outputs
        params = [port.ir for port in self.inputs.values()]
        if not outputs and not any(param.is_state for param in params):
            raise CompileError("the graph has no output; declare one with output(name, value)")
        body = IrBlock(params, self.body.ops, list(map(ir_of, outputs.values())))
        return Module(body, [(name, *port[1:]) for name, port in self.inputs.items()], [*outputs])

    def input(
        self,
        name: str,
        shape: Sequence[int | str | None],
        dtype: Any,
        *,
        is_state: bool = False,
        strict_dims: bool = True,
        sizes: Mapping[str, int] | None = None,
    ) -> Value:
        """`sizes` fixes named dimensions, which keep their names."""
        try:
            self._check_name(name, self.inputs)
            dims, dim_names = _split_shape(shape)
            if sizes and dim_names:
                dims = [
                    sizes.get(n, dim) if n else dim for n, dim in zip(dim_names, dims, strict=True)
                ]
            variable = IrValue.variable(dtype_name(dtype), dims, name, is_state)
        except CompileError as error:
            raise self._explained("state" if is_state else "input", error) from None
        return self.declare(name, Input(variable, None, dim_names, strict_dims))

    def parameter(self, name: str, array: Any) -> Value:
        initial = ir_of(self.constant(array))
        value = self.input(name, initial.shape, initial.dtype)
        self.inputs[name] = Input(ir_of(value), initial)
        return value

    def declare(self, name: str, port: Input) -> Value:
        """Add an input as it is described, under a name that is not taken."""
        self.inputs[name] = port
        return self.wrap(port.ir)

    def output(self, name: str, value: Any) -> None:
        try:
            self._check_name(name, self.outputs)
            result = self.as_value(value)
            if not ir_of(result).is_tensor:
                raise CompileError(f"{name!r} must be a tensor, not {ir_of(result).type}")
        except CompileError as error:
            raise self._explained("output", error) from None
        self.outputs[name] = result

    def constant(self, array: Any, dtype: Any = None, *, name: str = "") -> Value:
        try:
            _require_text(name)
            array = as_array(array)
            stored = dtype_name(array.dtype if dtype is None else dtype, packed=True)
            return Value(self.body, to_constant(array, stored, name))
        except CompileError as error:
            raise self._explained("constant", error) from None

    def wrap(self, value: IrValue) -> Value:
        return Value(self._scope, value)

    def as_value(self, item: Any) -> Value:
        """`item`, if it is a value that may be read here, or else a constant of it."""
        if isinstance(item, Value):
            return self._scope.admit(item)
        array = as_array(item)
        return self.wrap(to_constant(array, dtype_name(array.dtype)))

    def __getattr__(self, kind: str) -> Callable[..., Value]:
        parameters_of(kind)
        return functools.partial(self.op, kind)

    def op(self, kind: str, *positional: Any, name: str = "", **named: Any) -> Value:
        return self.call(kind, positional, named, label=name)[0]

    def several(self, kind: str, *positional: Any, **named: Any) -> list[Value]:
        """As `op`, but it gives all the results."""
        return self.call(kind, positional, named)

    def call(
        self,
        kind: str,
        positional: Sequence[Any],
        named: Mapping[str, Any] | None = None,
        blocks: Sequence[IrBlock] = (),
        label: str = "",
    ) -> list[Value]:
        def operand(name: str, item: Any) -> IrValue:
            if isinstance(item, Value):
                return ir_of(self._scope.admit(item))
            return to_constant_operand(kind, name, item, given)

        try:
            _require_text(label)
            given = bind(kind, positional, named or {})
            arguments = [(name, [operand(name, x) for x in items]) for name, items in given.items()]
        except CompileError as error:
            raise self._explained(kind, error) from None
        file, line, own_label = self.origin or caller()
        return self.append(IrOp(kind, arguments, blocks, file, line, label or own_label))

    def append(self, op: IrOp) -> list[Value]:
        self._scope.ops.append(op)
        return [self.wrap(result) for result in op.results]

    def block(self, like: Sequence[IrValue], build: Callable[..., Any]) -> IrBlock:
        """The block that `build` makes of parameters with the types of `like`."""
        outer, scope = self._scope, Scope(self)
        self._scope = scope
        try:
            params = [value.variable_like() for value in like]
            results = self._operands("a block's result", build(*map(self.wrap, params)))
            return IrBlock(params, scope.ops, results)
        finally:
            self._scope, scope.is_open = outer, False

    def while_loop(
        self, cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Sequence[Any]
    ) -> list[Value]:
        start = self._operands("while_loop", loop_vars)
        blocks = [self.block(start, cond), self.block(start, body)]
        return self.call("while_loop", [list(map(self.wrap, start))], blocks=blocks)

    def splice(self, block: IrBlock) -> list[Value]:
        """Add the ops of `block` as they are, and give its results."""
        self._scope.ops.extend(block.ops)
        return [self.wrap(result) for result in block.results]

    def inline(self, model: Builder, known: dict[IrValue, Value]) -> dict[str, Value]:
        """Add copies of the ops of `model`, and give its outputs. `known` is as for `copy`."""
        for op in model.body.ops:
            self.copy(op, known)
        return {name: self.copy_of(ir_of(y), known) for name, y in model.outputs.items()}

    def copy_of(self, value: IrValue, known: Mapping[IrValue, Value]) -> Value:
        """What `known` maps `value` to. A constant may stand for itself."""
        return known[value] if value in known else self.wrap(value)

    def copy(self, op: IrOp, known: dict[IrValue, Value]) -> list[Value]:
        """Add a copy of `op` that reads what `known` maps its operands to, and map its results."""
        find = functools.partial(self.copy_of, known=known)

        def build(block: IrBlock, *params: Value) -> list[Value]:
            known.update(zip(block.params, params, strict=True))
            for inner in block.ops:
                self.copy(inner, known)
            return list(map(find, block.results))

        arguments = [(name, [ir_of(find(v)) for v in values]) for name, values in op.arguments]
        blocks = [self.block(block.params, functools.partial(build, block)) for block in op.blocks]
        added = IrOp(op.kind, arguments, blocks, *op.origin)
        for index, result in enumerate(op.results):
            added.refine(index, result.shape)
        results = self.append(added)
        known.update(zip(op.results, results, strict=True))
        return results

    def _operands(self, subject: str, items: Any) -> list[IrValue]:
        if not isinstance(items, (tuple, list)):
            items = [] if items is None else [items]
        try:
            return [ir_of(self.as_value(item)) for item in items]
        except CompileError as error:
            raise self._explained(subject, error) from None

    def _check_name(self, name: str, taken: Container[str]) -> None:
        if self._scope is not self.body:
            raise CompileError("cannot be declared inside a branch or loop")
        _require_text(name)
        if name in taken:
            raise CompileError(f"the name {name!r} is taken")

    def _explained(self, subject: str, error: CompileError) -> CompileError:
        """`error` with its subject, and the user's line."""
        message = f"{subject}: {error}"
        return CompileError(message) if self.origin else error_here(message)


def _require_text(name: object) -> None:
    if not isinstance(name, str) or printable(name) != name:
        raise CompileError(f"a name must be text, not {name!r}")


def _split_shape(shape: Sequence[int | str | None]) -> tuple[list[int], list[str]]:
    """The sizes, with -1 for a free one, and the names, if there are any."""
    try:
        items = list(shape)
        dims = [-1 if dim is None or isinstance(dim, str) else operator.index(dim) for dim in items]
        if isinstance(shape, str) or "" in items or max(map(abs, dims), default=0) >= 2**63:
            raise TypeError
    except TypeError:
        raise CompileError(f"{shape!r} is no shape; give integers, names or None") from None
    names = [dim if isinstance(dim, str) else "" for dim in items]
    for name in names:
        _require_text(name)
    return dims, names if any(names) else []
