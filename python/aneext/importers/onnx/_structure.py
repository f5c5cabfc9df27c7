"""What a model's nodes say before any is lowered: their order, their number and their ops."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from ..._errors import CompileError
from ..._text import escape
from . import ops

NEWEST_OPSET = 29
DEEPEST = 32  # Of functions and subgraphs.
_MOST_NODES = 1_000_000

FunctionKey = tuple[str, str, str]
Functions = Mapping[FunctionKey, FunctionProto]


def op_name(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def function_key(node: NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def default_opset(imports: Iterable[onnx.OperatorSetIdProto], otherwise: int) -> int:
    return next((item.version for item in imports if item.domain in ("", "ai.onnx")), otherwise)


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from _all_nodes(graph.node)


def reads(node: NodeProto) -> list[str]:
    """The names that a node takes from around it, in its subgraphs too, once for each use."""
    names = [name for name in node.input if name]
    for graph in _subgraphs(node):
        own = {port.name for port in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)]
        used += [port.name for port in graph.output]
        names += [name for name in used if name not in own]
    return names


def in_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """The format demands sorted nodes, but some optimisers do not write them so."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {i: {makers[n] for n in reads(node) if n in makers} for i, node in enumerate(nodes)}
    if all(earlier <= index for index, needed in needs.items() for earlier in needed):
        return nodes
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        raise CompileError("its nodes form a cycle") from None


def require_few_nodes(count: int) -> None:
    if count > _MOST_NODES:
        raise CompileError(f"the model expands to more than {_MOST_NODES} nodes")


def expanded_count(graph: GraphProto, functions: Functions) -> int:
    """With every call inlined. A few functions that each call the next twice make billions."""
    known: dict[FunctionKey, int] = {}

    def count(nodes: Iterable[NodeProto], depth: int) -> int:
        total = 0
        for key in map(function_key, _all_nodes(nodes)):
            if key in functions and key not in known and depth <= DEEPEST:
                known[key] = count(functions[key].node, depth + 1)
            total += 1 + known.get(key, 0)
        return total

    return count(graph.node, 0)


def refuse_unsupported(model: ModelProto, functions: Functions, opset: int) -> None:
    nodes = [*model.graph.node, *(node for f in model.functions for node in f.node)]
    names = {op_name(node) for node in _all_nodes(nodes) if function_key(node) not in functions}
    unknown = names.difference(ops.supported())
    if opset > NEWEST_OPSET:
        unknown |= {f"{name} of opset {opset}" for name in names if _is_newer(name, opset)}
    if unknown:
        listed = ", ".join(sorted(map(str, unknown)))
        raise CompileError(f"it has ops that aneext does not support: {escape(listed)}")


def _is_newer(name: str, opset: int) -> bool:
    if opset > onnx.defs.onnx_opset_version():
        return True
    return onnx.defs.has(name) and onnx.defs.get_schema(name, opset).since_version > NEWEST_OPSET
