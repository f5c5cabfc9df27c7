"""Reverse-mode differentiation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._core import IrOp, IrValue
from .._errors import CompileError, InputError
from ..graph import Graph, Value
from ..graph._origin import Origin
from ._rebuild import extract, operands, specialize
from ._rules import RULES, Node
from ._rules.shaping import dims, shaped, zeros_like

Parameters = str | Value | Iterable[str | Value] | None


def grad(loss: Value, parameters: Parameters = None) -> Graph:
    """A new graph, with the inputs of `loss`'s graph, that computes the gradients of `loss`.

    `parameters` are parameters or inputs of that graph, or their names; by default all its float
    parameters. The outputs are "loss" and then, for each of them, its name followed by ".grad".
    """
    names = parameter_names(loss, parameters)
    graph = specialize(extract(loss._graph, {"loss": loss}))
    one = graph.constant(1, loss.dtype)
    for name, gradient in zip(names, add_gradients(graph, one, names), strict=True):
        graph.output(f"{name}.grad", gradient)
    return graph


def parameter_names(loss: Value, parameters: Parameters) -> list[str]:
    """Check `loss`, and name what it is to be differentiated by."""
    if not isinstance(loss, Value) or loss.dtype.kind != "f" or set(loss.shape) - {1}:
        raise InputError(f"the loss must be one float value of a graph, not {loss!r}")
    graph = loss._graph
    floats = {k: v for k, v in graph._inputs.items() if v.dtype.kind == "f" and v._ir.is_tensor}
    if parameters is None:
        parameters = [name for name in floats if name in graph._initial]
    name_of = {value._ir.id: name for name, value in floats.items()}
    names = []
    for item in [parameters] if isinstance(parameters, str | Value) else parameters:
        name = name_of.get(item._ir.id) if isinstance(item, Value) else item
        if name is None or name not in floats:
            raise InputError(f"{item!r} is no float parameter or input; those are {list(floats)}")
        names.append(name)
    if not names:
        raise InputError("there is nothing to differentiate by; declare a Graph.parameter")
    return list(dict.fromkeys(names))


def add_gradients(graph: Graph, seed: Value, names: Sequence[str]) -> list[Value]:
    """Extend a specialised graph with the gradients of `seed` times its one output."""
    (loss,) = graph._outputs.values()
    for name, port in graph._inputs.items():
        if None in port.shape:
            raise InputError(f"gradients need fixed shapes, but {name!r} has {port.shape}")
    forward = list(graph._body.ops)
    inputs = [graph._inputs[name] for name in names]
    active = _influenced(forward, inputs)
    if loss._ir.id not in active:
        raise InputError(f"the loss does not depend smoothly on any of {list(names)}")
    gradients = {loss._ir.id: shaped(seed, dims(loss))}
    for op in reversed(forward):
        upstream = [gradients.pop(result.id, None) for result in op.results]
        if any(gradient is not None for gradient in upstream):
            graph._origin = Origin(*op.origin)
            for value, gradient in _backward(Node(graph, op, upstream), active):
                earlier = gradients.get(value.id)
                gradients[value.id] = gradient if earlier is None else earlier + gradient
    graph._origin = None
    return [gradients[x._ir.id] if x._ir.id in gradients else zeros_like(x) for x in inputs]


def _influenced(ops: Sequence[IrOp], inputs: Sequence[Value]) -> set[int]:
    """The values that change smoothly with `inputs`, or that a user would think do."""
    active = {value._ir.id for value in inputs}
    for op in ops:
        if op.kind == "fill_like" or not any(value.id in active for value in operands(op)):
            continue
        if op.kind in ("write_state", "coreml_update_state"):
            raise _refusal(op, "it would have to pass through a state")
        active.update(r.id for r in op.results if "float" in r.dtype or op.kind == "quantize")
    return active


def _backward(node: Node, active: set[int]) -> list[tuple[IrValue, Value]]:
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
            if value.id not in active:
                continue
            if name not in given:
                raise _refusal(op, f"aneext has none for its argument {name}")
            gradient = given[name]
            gradient = gradient[index] if isinstance(gradient, list) else gradient
            same_type = gradient._ir.dtype == value.dtype
            found.append((value, gradient if same_type else gradient.astype(value.dtype)))
    return found


def _refusal(op: IrOp, cause: str) -> CompileError:
    file, line, label = op.origin
    subject = f"{op.kind} {label!r}" if label else op.kind
    place = f" ({file}:{line})" if line else ""
    return CompileError(f"no gradient for {subject}{place}: {cause}")
