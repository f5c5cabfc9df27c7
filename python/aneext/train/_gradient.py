"""Reverse-mode differentiation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._core import IrOp, IrValue, Trait
from .._errors import CompileError, InputError
from ..graph import Graph, Value
from ..graph._builder import Builder
from ..graph._graph import to_graph
from ..graph._origin import Origin
from ..graph._training import stops_gradient
from ..graph._value import builder_of, ir_of
from ._rebuild import specialize
from ._rules import RULES, Node
from ._rules.shaping import dims, shaped, zeros_like

Parameters = str | Value | Iterable[str | Value] | None


def grad(loss: Value, parameters: Parameters = None) -> Graph:
    """A new graph, with the inputs of `loss`'s graph, that computes the gradients of `loss`.

    `parameters` are parameters or inputs of that graph, or their names; by default all its float
    parameters. The outputs are "loss" and then, for each of them, its name followed by ".grad".
    """
    names = parameter_names(loss, parameters)
    graph = specialize(builder_of(loss).to_module({"loss": loss}), {})
    one = graph.constant(1, loss.dtype)
    for name, gradient in zip(names, add_gradients(graph, one, names), strict=True):
        graph.output(f"{name}.grad", gradient)
    return to_graph(graph)


def parameter_names(loss: Value, parameters: Parameters) -> list[str]:
    """Check `loss`, and name what it is to be differentiated by."""
    if not isinstance(loss, Value) or loss.dtype.kind != "f" or set(loss.shape) - {1}:
        raise InputError(f"the loss must be one float value of a graph, not {loss!r}")
    ports = builder_of(loss).inputs.items()
    floats = {k: port for k, port in ports if "float" in port.ir.dtype and port.ir.is_tensor}
    if parameters is None:
        parameters = [name for name, port in floats.items() if port.initial is not None]
    name_of = {port.ir: name for name, port in floats.items()}
    names = []
    for item in [parameters] if isinstance(parameters, str | Value) else parameters:
        name = name_of.get(ir_of(item)) if isinstance(item, Value) else item
        if name is None or name not in floats:
            raise InputError(f"{item!r} is no float parameter or input; those are {list(floats)}")
        names.append(name)
    if not names:
        raise InputError("there is nothing to differentiate by; declare a Graph.parameter")
    return list(dict.fromkeys(names))


def add_gradients(graph: Builder, seed: Value, names: Sequence[str]) -> list[Value]:
    """Extend a specialised graph with the gradients of `seed` times its one output."""
    (loss,) = graph.outputs.values()
    for name, port in graph.inputs.items():
        if None in (shape := graph.wrap(port.ir).shape):
            raise InputError(f"gradients need fixed shapes, but {name!r} has {shape}")
    forward = list(graph.body.ops)
    inputs = [graph.wrap(graph.inputs[name].ir) for name in names]
    active = _influenced(forward, inputs)
    if ir_of(loss) not in active:
        raise InputError(f"the loss does not depend smoothly on any of {list(names)}")
    gradients = {ir_of(loss): shaped(seed, dims(loss))}
    for op in reversed(forward):
        upstream = [gradients.pop(result, None) for result in op.results]
        if any(gradient is not None for gradient in upstream):
            graph.origin = Origin(*op.origin)
            for value, gradient in _backward(Node(graph, op, upstream), active):
                earlier = gradients.get(value)
                gradients[value] = gradient if earlier is None else earlier + gradient
    graph.origin = None
    return [gradients[ir_of(x)] if ir_of(x) in gradients else zeros_like(x) for x in inputs]


def _influenced(ops: Sequence[IrOp], inputs: Sequence[Value]) -> set[IrValue]:
    """The values that change smoothly with `inputs`, or that a user would think do."""
    active = {ir_of(value) for value in inputs}
    for op in ops:
        if op.kind == "fill_like" or stops_gradient(op) or active.isdisjoint(op.operands):
            continue
        if op.has(Trait.WRITES_STATE):
            raise _refusal(op, "it would have to pass through a state")
        active.update(r for r in op.results if "float" in r.dtype or op.kind == "quantize")
    return active


def _backward(node: Node, active: set[IrValue]) -> list[tuple[IrValue, Value]]:
    op = node.op
    if op.kind not in RULES:
        raise _refusal(op, "aneext has none for this op")
    if any(-1 in result.shape for result in op.results):
        raise _refusal(op, "the shape of its result is not fixed")
    try:
        given = RULES[op.kind](node, next(dy for dy in node.upstream if dy is not None))
    except CompileError as error:
        raise _refusal(op, str(error)) from None
    found = []
    for name, values in op.arguments:
        for index, value in enumerate(values):
            if value not in active:
                continue
            if name not in given:
                raise _refusal(op, f"aneext has none for its argument {name}")
            gradient = given[name]
            gradient = gradient[index] if isinstance(gradient, list) else gradient
            same_type = ir_of(gradient).dtype == value.dtype
            found.append((value, gradient if same_type else gradient.astype(value.dtype)))
    return found


def _refusal(op: IrOp, cause: str) -> CompileError:
    file, line, label = op.origin
    subject = f"{op.kind} {label!r}" if label else op.kind
    place = f" ({file}:{line})" if line else ""
    return CompileError(f"no gradient for {subject}{place}: {cause}")
