"""Walks an ONNX graph, with its subgraphs and functions, and lowers each node."""

from __future__ import annotations

import contextlib
import graphlib
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from ..._core import Module
from ..._errors import CompileError, warn
from ...graph import Value
from ...graph._origin import Origin, printable
from . import ops
from ._builder import Builder
from ._definitions import BY_DEFINITION, definition
from ._file import ModelFile, element_type
from ._patterns import Fuser
from ._registry import LOWERINGS, UseDefinition
from ._unsigned import Unsigned

NEWEST_OPSET = 29
_DEEPEST = 32
_DEEPEST_LOOPS = 6  # A body is lowered several times, so each level multiplies the work.
_MOST_NODES = 1_000_000
_INT32 = np.iinfo(np.int32)
# Exporters write "no limit" as the largest int64. These ops mean the same by the largest int32.
_TAKE_LIMITS = {"Slice", "Loop", "NonMaxSuppression"}
_PASS_LIMITS = {"Concat", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Cast", "CastLike"}
# What Python and NumPy raise when a node's attributes and inputs contradict each other.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, MemoryError)


def _op_name(domain: str, op_type: str) -> str:
    return op_type if domain in ("", "ai.onnx") else f"{domain}.{op_type}"


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from _all_nodes(graph.node)


def _reads(node: NodeProto) -> list[str]:
    inner = list(_all_nodes([node]))
    returned = [out.name for each in inner for graph in _subgraphs(each) for out in graph.output]
    return [name for each in inner for name in each.input if name] + returned


def _in_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """The format demands sorted nodes, but some optimisers do not write them so."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {i: {makers[n] for n in _reads(node) if n in makers} for i, node in enumerate(nodes)}
    if all(earlier <= index for index, needed in needs.items() for earlier in needed):
        return nodes
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        raise CompileError("its nodes form a cycle") from None


def _require_few_nodes(count: int) -> None:
    if count > _MOST_NODES:
        raise CompileError(f"the model expands to more than {_MOST_NODES} nodes")


def _default_opset(imports: Iterable[onnx.OperatorSetIdProto], otherwise: int) -> int:
    return next((item.version for item in imports if item.domain in ("", "ai.onnx")), otherwise)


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
        self._g = Builder()
        self._fuser = Fuser(self._g)
        self._unsigned = Unsigned(self._g)
        self._functions = {(f.domain, f.name, f.overload): f for f in file.model.functions}
        self._clamped: dict[int, Value] = {}
        self._node_count = 0

    def convert(self, shapes: Mapping[str, Sequence[int | None]]) -> Module:
        model, g = self._file.model, self._g
        opset = _default_opset(model.opset_import, NEWEST_OPSET)
        self._refuse_unsupported(opset)
        _require_few_nodes(self._expanded_count(model.graph.node, {}, 0))
        g._origin = Origin(printable(str(self._file.path)), 0)
        ports = [*model.graph.input, *model.graph.output]
        g.has_float64 = TensorProto.DOUBLE in map(_code, ports)
        scope = _Scope(ChainMap(), opset, {})
        weights = {tensor.name for tensor in model.graph.initializer}
        for port in model.graph.input:
            if port.name not in weights:
                with _about(f"input {port.name!r}"):
                    value = self._input(port, shapes.get(port.name))
                    scope.values[port.name] = self._unsigned.typed(value, _code(port))
        for port, value in zip(model.graph.output, self._graph(model.graph, scope), strict=True):
            with _about(f"output {port.name!r}"):
                if port.type.WhichOneof("value") not in (None, "tensor_type") or _code(port):
                    _port_type(port)
                self._refuse_clamped([value])
                g.output(port.name, value)
        if g.has_float64:
            warn(f"{str(self._file.path)!r} uses float64, but will run in float32")
        return g._to_module()

    def _refuse_unsupported(self, opset: int) -> None:
        model = self._file.model
        nodes = [*model.graph.node, *(node for f in model.functions for node in f.node)]
        names = {
            _op_name(node.domain, node.op_type)
            for node in _all_nodes(nodes)
            if (node.domain, node.op_type, node.overload) not in self._functions
        }
        unknown = names.difference(ops.supported())
        if opset > NEWEST_OPSET:
            unknown |= {f"{name} of opset {opset}" for name in names if _is_newer(name, opset)}
        if unknown:
            listed = ", ".join(sorted(map(str, unknown)))
            raise CompileError(f"it has ops that aneext does not support: {listed}")

    def _expanded_count(self, nodes: Iterable[NodeProto], known: dict[Any, int], depth: int) -> int:
        """With every call inlined. A few functions that each call the next twice make billions."""
        count = 0
        for node in _all_nodes(nodes):
            key = node.domain, node.op_type, node.overload
            if key in self._functions and key not in known and depth <= _DEEPEST:
                known[key] = self._expanded_count(self._functions[key].node, known, depth + 1)
            count += 1 + known.get(key, 0)
        return count

    def _input(self, port: onnx.ValueInfoProto, wanted: Any) -> Value:
        dtype, declared = _port_type(port), port.type.tensor_type
        shape = [
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
            for dim in declared.shape.dim
        ]
        # A shape that does not fit is left for `compile` to refuse.
        if isinstance(wanted, (tuple, list)) and all(type(n) is int and n >= 0 for n in wanted):
            fits = len(wanted) == len(shape) and all(
                map(lambda a, b: a in (None, b), shape, wanted)
            )
            if fits or not declared.HasField("shape"):
                return self._g.input(port.name, wanted, dtype)
        if not declared.HasField("shape"):
            raise CompileError("its rank is not declared; give shapes=")
        return self._g.input(port.name, shape, dtype)

    def _constant(self, tensor: TensorProto | onnx.SparseTensorProto, name: str) -> Value:
        array, dtype = self._file.tensor(tensor)
        value = self._narrowed(array, dtype, name)
        if array.dtype.kind == "u" and dtype == "int32":
            self._unsigned.mark(value)
        return value

    def _narrowed(self, array: Any, dtype: str, name: str) -> Value:
        if array.dtype == np.float64:
            largest = np.finfo(np.float32).max
            array = np.where(np.isfinite(array), array.clip(-largest, largest), array)
        elif dtype == "int32" and array.size:
            low, high = int(array.min()), int(array.max())
            if low < _INT32.min or high > _INT32.max:
                fitted = array.clip(max(low, _INT32.min) if low < 0 else 0, _INT32.max)
                value = self._g.constant(fitted, dtype, name=name)
                self._clamped[value._ir.id] = value
                return value
        return self._g.constant(array, dtype, name=name)

    def _refuse_clamped(self, values: Iterable[Value | None]) -> None:
        for value in values:
            if value is not None and value._ir.id in self._clamped:
                raise CompileError(f"the constant {value._ir.name!r} does not fit in int32")

    def _graph(self, graph: GraphProto, scope: _Scope) -> list[Value]:
        named: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
        named.update((sparse.values.name, sparse) for sparse in graph.sparse_initializer)
        for name, tensor in named.items():
            with _about(f"initializer {name!r}"):
                scope.values[name] = self._constant(tensor, name)
        return self._nodes(graph.node, [port.name for port in graph.output], scope)

    def _nodes(self, nodes: Sequence[NodeProto], results: list[str], scope: _Scope) -> list[Value]:
        if scope.depth > _DEEPEST:
            raise CompileError(f"functions and subgraphs nest more than {_DEEPEST} deep")
        uses = Counter([*results, *(name for node in nodes for name in _reads(node))])
        for node in _in_order(nodes):
            label = scope.label or node.name or next(iter(node.output), "")
            with _about(f"{node.op_type} {label!r}" if not scope.label else node.op_type):
                values = self._node(node, label, scope)
                for index, name in enumerate(node.output):
                    value = values[index] if index < len(values) else None
                    if value is None and uses[name]:
                        raise CompileError(f"its output {index + 1}, {name!r}, is not supported")
                    if value is not None and uses[name] > 1:
                        self._fuser.mark_shared(value)
                    scope.values[name] = value
        found = [_look_up(name, scope) for name in results]
        return [value for value in found if value is not None]

    def _node(self, node: NodeProto, label: str, scope: _Scope) -> list[Value]:
        self._node_count += 1
        _require_few_nodes(self._node_count)
        g, name = self._g, _op_name(node.domain, node.op_type)
        inputs = [_look_up(each, scope) if each else None for each in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        given = dict(_resolved(node, scope))
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, inputs, given, replace(scope, label=label))
        g._origin = Origin(g._origin.file if g._origin else "", 0, label)
        g.opset, g.output_count = scope.opset, len(node.output)
        if name in ("Loop", "Scan"):
            if scope.loops == _DEEPEST_LOOPS:
                raise CompileError(f"loops nest deeper than the limit of {_DEEPEST_LOOPS}")
            scope = replace(scope, loops=scope.loops + 1)
        if name == "Constant":
            return [self._constant_node(node.output[0], *given.values())]
        if name not in LOWERINGS and name not in BY_DEFINITION:
            raise CompileError("this op is not supported")

        is_clamped = any(x is not None and x._ir.id in self._clamped for x in inputs)
        with contextlib.suppress(UseDefinition):
            if name in LOWERINGS:
                attributes = {key: self._attribute(item, scope) for key, item in given.items()}
                result = LOWERINGS[name](g, inputs, attributes)
                values = list(result) if isinstance(result, (list, tuple)) else [result]
                if values:
                    values[0] = self._unsigned.follow(name, inputs, attributes, values[0])
                if is_clamped and name in _PASS_LIMITS and values[0].dtype == "int32":
                    self._clamped[values[0]._ir.id] = values[0]
                elif is_clamped and name not in _TAKE_LIMITS:
                    self._refuse_clamped(
                        x for i, x in enumerate(inputs) if not _is_idle(name, i, x)
                    )
                return [self._fuser.fuse(values[0]), *values[1:]] if values else []
        function, defaults = definition(node, inputs, given, scope.opset)
        wanted = [bool(output) for output in node.output]
        return self._call(function, inputs, defaults | given, replace(scope, label=label), wanted)

    def _constant_node(self, name: str, attribute: AttributeProto) -> Value:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.name in ("value", "sparse_value"):
            return self._constant(value, name)
        if attribute.name.startswith("value_string"):
            raise CompileError("the element type STRING is not supported")
        dtype = "int32" if attribute.name.startswith("value_int") else "float32"
        return self._narrowed(np.array(value, "int64" if dtype == "int32" else dtype), dtype, name)

    def _attribute(self, attribute: AttributeProto, scope: _Scope) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.STRING:
            return value.decode()
        if attribute.type == AttributeProto.STRINGS:
            return [item.decode() for item in value]
        if attribute.type == AttributeProto.TENSOR:
            return self._constant(value, "")
        if attribute.type != AttributeProto.GRAPH:
            return value

        def subgraph(*arguments: Value) -> list[Value]:
            names = [port.name for port in value.input]
            values = scope.values.new_child(dict(zip(names, arguments, strict=True)))
            origin = self._g._origin
            results = self._graph(value, replace(scope, values=values, depth=scope.depth + 1))
            self._g._origin = origin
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
        opset = _default_opset(function.opset_import, caller.opset)
        scope = _Scope(
            ChainMap(values), opset, attributes, caller.depth + 1, caller.label, caller.loops
        )
        results = list(function.output)
        if wanted:  # A definition leaves out what was not asked for; any value fills the gap.
            results = [n if keep else results[0] for n, keep in zip(results, wanted, strict=False)]
        return self._nodes(function.node, results, scope)


def _is_idle(name: str, place: int, bound: Value | None) -> bool:
    """Whether an operand is a limit on the side where it can never bind."""
    array = None if bound is None else bound._array()
    is_upper = name == "Min" or (name, place) == ("Clip", 2)
    is_lower = name == "Max" or (name, place) == ("Clip", 1)
    if array is None or not (is_upper or is_lower):
        return False
    return bool((array > _INT32.min if is_upper else array < _INT32.max).all())


def _is_newer(name: str, opset: int) -> bool:
    if opset > onnx.defs.onnx_opset_version():
        return True
    return onnx.defs.has(name) and onnx.defs.get_schema(name, opset).since_version > NEWEST_OPSET


def _code(port: onnx.ValueInfoProto) -> int:
    return port.type.tensor_type.elem_type


def _port_type(port: onnx.ValueInfoProto) -> str:
    if not port.type.HasField("tensor_type"):
        raise CompileError(f"a port of {port.type.WhichOneof('value')} is not supported")
    dtype = element_type(port.type.tensor_type.elem_type)
    if dtype in ("int4", "uint4", "uint2"):
        raise CompileError(f"the element type {dtype.upper()} is not supported at a port")
    return dtype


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
