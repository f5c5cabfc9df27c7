"""Walks an ONNX graph, with its subgraphs and functions, and lowers each node."""

from __future__ import annotations

import contextlib
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from ..._core import Module
from ..._errors import CompileError, warn
from ...graph import Value
from ...graph._origin import Origin, printable
from ...graph._training import current_folds
from . import ops  # noqa: F401
from ._clamped import Clamped
from ._context import Context
from ._definitions import definition
from ._file import ModelFile
from ._ports import check_output, dimension_sizes, input_shape, port_type, type_code
from ._registry import LOWERINGS
from ._released import ReleasedWeights
from ._structure import (
    DEEPEST,
    NEWEST_OPSET,
    default_opset,
    expanded_count,
    function_key,
    in_order,
    op_name,
    reads,
    refuse_unsupported,
    require_few_nodes,
)
from ._unsigned import Unsigned

_DEEPEST_LOOPS = 6  # A body is lowered several times, so each level multiplies the work.
# What Python and NumPy raise when a node's attributes and inputs contradict each other.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, MemoryError)


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, Value | None]
    opset: int
    attributes: Mapping[str, AttributeProto]  # Of the call, inside a function.
    depth: int = 0
    label: str = ""  # Likewise.
    loops: int = 0


class Converter:
    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._path = printable(str(file.path))
        self._g = Context()
        self._unsigned = Unsigned(self._g)
        self._functions = {(f.domain, f.name, f.overload): f for f in file.model.functions}
        self._clamped = Clamped(self._g)
        folds = current_folds()
        self._released = None if folds is None else ReleasedWeights(self._g, folds)
        self._node_count = 0

    def convert(self, shapes: Mapping[str, Sequence[int | None] | int]) -> Module:
        model, g = self._file.model, self._g
        opset = default_opset(model.opset_import, NEWEST_OPSET)
        refuse_unsupported(model, self._functions, opset)
        require_few_nodes(expanded_count(model.graph, self._functions))
        g.origin = Origin(self._path, 0)
        ports = [*model.graph.input, *model.graph.output]
        g.has_float64 = TensorProto.DOUBLE in map(type_code, ports)
        scope = _Scope(ChainMap(), opset, {})
        weights = {tensor.name for tensor in model.graph.initializer}
        sizes = dimension_sizes(shapes, {port.name for port in model.graph.input})
        for port in model.graph.input:
            if port.name not in weights:
                with _about(f"input {port.name!r}"):
                    dtype, shape = port_type(port), input_shape(port, shapes.get(port.name))
                    value = g.input(port.name, shape, dtype, strict_dims=False, sizes=sizes)
                    scope.values[port.name] = self._unsigned.typed(value, type_code(port))
        for port, value in zip(model.graph.output, self._graph(model.graph, scope), strict=True):
            with _about(f"output {port.name!r}"):
                check_output(port)
                self._clamped.refuse([value])
                g.output(port.name, value)
        if g.has_float64:
            warn(f"{str(self._file.path)!r} uses float64, but will run in float32")
        return g.to_module()

    def _constant(self, tensor: TensorProto | onnx.SparseTensorProto, name: str) -> Value:
        array, dtype = self._file.tensor(tensor)
        value = self._g.narrowed(array, dtype, name)
        if array.dtype.kind == "u" and dtype == "int32":
            self._unsigned.mark(value)
        return value

    def _graph(self, graph: GraphProto, scope: _Scope) -> list[Value]:
        named: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
        named.update((sparse.values.name, sparse) for sparse in graph.sparse_initializer)
        for name, tensor in named.items():
            with _about(f"initializer {name!r}"):
                scope.values[name] = self._constant(tensor, name)
        return self._nodes(graph.node, [port.name for port in graph.output], scope)

    def _nodes(self, nodes: Sequence[NodeProto], results: list[str], scope: _Scope) -> list[Value]:
        if scope.depth > DEEPEST:
            raise CompileError(f"functions and subgraphs nest more than {DEEPEST} deep")
        uses = Counter([*results, *(name for node in nodes for name in reads(node))])
        for node in in_order(nodes):
            label = scope.label or node.name or next(iter(node.output), "")
            with _about(f"{node.op_type} {label!r}" if not scope.label else node.op_type):
                values = self._node(node, label, scope)
                for index, name in enumerate(node.output):
                    value = values[index] if index < len(values) else None
                    if value is None and name in uses:
                        raise CompileError(f"its output {index + 1}, {name!r}, is not supported")
                    if self._released and value is not None and uses[name] > 1:
                        self._released.mark_shared(value)
                    scope.values[name] = value
        found = [_look_up(name, scope) for name in results]
        return [value for value in found if value is not None]

    def _node(self, node: NodeProto, label: str, scope: _Scope) -> list[Value]:
        self._node_count += 1
        require_few_nodes(self._node_count)
        g, name = self._g, op_name(node)
        inputs = [_look_up(each, scope) if each else None for each in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        given = dict(_resolved(node, scope))
        if function := self._functions.get(function_key(node)):
            return self._call(function, inputs, given, replace(scope, label=label))
        g.origin = Origin(self._path, 0, label)
        g.opset, g.output_count = scope.opset, len(node.output)
        # Outputs left out at the end do not count, unless their number is that of the pieces.
        while name != "Split" and g.output_count > 1 and not node.output[g.output_count - 1]:
            g.output_count -= 1
        if name in ("Loop", "Scan"):
            if scope.loops == _DEEPEST_LOOPS:
                raise CompileError(f"loops nest deeper than the limit of {_DEEPEST_LOOPS}")
            scope = replace(scope, loops=scope.loops + 1)
        if name == "Constant":
            return [self._constant_node(node.output[0], *given.values())]
        if name in LOWERINGS:
            return self._lower(name, inputs, given, scope)
        function, defaults = definition(node, inputs, given, scope.opset)
        wanted = [bool(output) for output in node.output]
        return self._call(function, inputs, defaults | given, replace(scope, label=label), wanted)

    def _lower(
        self, name: str, inputs: list[Value | None], given: dict[str, AttributeProto], scope: _Scope
    ) -> list[Value]:
        inner: list[list[Value]] = []
        attributes = {key: self._attribute(item, scope, inner) for key, item in given.items()}
        result = LOWERINGS[name](self._g, inputs, attributes)
        values = list(result) if isinstance(result, (list, tuple)) else [result]
        if not values:
            return []
        # A loop's body gives its condition first, so the two are paired from the end.
        passed = [pair for row in inner for pair in zip(row[::-1], values[::-1], strict=False)]
        values = self._unsigned.follow(name, inputs, attributes, passed, values)
        self._clamped.follow(name, inputs, passed, values)
        return [self._released.follow(values[0]), *values[1:]] if self._released else values

    def _constant_node(self, name: str, attribute: AttributeProto) -> Value:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.name in ("value", "sparse_value"):
            return self._constant(value, name)
        if attribute.name.startswith("value_string"):
            raise CompileError("the element type STRING is not supported")
        dtype = "int32" if attribute.name.startswith("value_int") else "float32"
        return self._g.narrowed(np.array(value, dtype.replace("int32", "int64")), dtype, name)

    def _attribute(self, attribute: AttributeProto, scope: _Scope, inner: list[list[Value]]) -> Any:
        """As a lowering takes it. `inner` gains a tensor, or the results of each use of a graph."""
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.STRING:
            return value.decode()
        if attribute.type == AttributeProto.STRINGS:
            return [item.decode() for item in value]
        if attribute.type == AttributeProto.TENSOR:
            inner.append([self._constant(value, value.name or attribute.name)])
            return inner[-1][0]
        if attribute.type != AttributeProto.GRAPH:
            return value

        def subgraph(*arguments: Value) -> list[Value]:
            values = scope.values.new_child()
            for port, argument in zip(value.input, arguments, strict=True):
                values[port.name] = self._unsigned.declared(argument, type_code(port))
            origin = self._g.origin
            try:
                results = self._graph(value, replace(scope, values=values, depth=scope.depth + 1))
            finally:
                self._g.origin = origin
            inner.append(results)
            return results

        return subgraph

    def _call(
        self,
        function: FunctionProto,
        inputs: list[Value | None],
        given: dict[str, AttributeProto],
        caller: _Scope,
        wanted: Sequence[bool] = (),
    ) -> list[Value]:
        values: dict[str, Value | None] = dict.fromkeys(function.input)
        values.update(zip(function.input, inputs, strict=False))
        attributes = {**{item.name: item for item in function.attribute_proto}, **given}
        opset = default_opset(function.opset_import, caller.opset)
        scope = _Scope(
            ChainMap(values), opset, attributes, caller.depth + 1, caller.label, caller.loops
        )
        results = list(function.output)
        if wanted:  # A definition leaves out what was not asked for; any value fills the gap.
            results = [n if keep else results[0] for n, keep in zip(results, wanted, strict=False)]
        return self._nodes(function.node, results, scope)


def _look_up(name: str, scope: _Scope) -> Value | None:
    if name not in scope.values:
        raise CompileError(f"{name!r} is not defined")
    return scope.values[name]


def _resolved(node: NodeProto, scope: _Scope) -> Iterator[tuple[str, AttributeProto]]:
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            yield attribute.name, attribute
        elif attribute.ref_attr_name in scope.attributes:
            renamed = AttributeProto()
            renamed.CopyFrom(scope.attributes[attribute.ref_attr_name])
            renamed.name = attribute.name
            yield attribute.name, renamed


@contextlib.contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        raise CompileError(f"{subject}: {error}") from None
    except _MALFORMED as error:
        raise CompileError(f"{subject} is malformed: {error}") from error
