"""Making one graph from another."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from .. import _core
from .._core import IrBlock, IrOp, IrValue
from ..graph import Graph, Value
from ..graph._arrays import Array


def operands(op: IrOp) -> Iterator[IrValue]:
    """All that `op` reads, inside its blocks too."""
    for _, values in op.arguments:
        yield from values
    for block in op.blocks:
        yield from block.results
        for inner in block.ops:
            yield from operands(inner)


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "'"
    return name


def extract(
    graph: Graph, outputs: Mapping[str, Value], *, keep: Collection[str] | None = None
) -> Graph:
    """A new graph of these outputs. Given `keep`, it has those inputs and the ones it reads."""
    part = Graph()
    part._body.ops, part._inputs, part._initial = graph._body.ops, graph._inputs, graph._initial
    part._outputs = dict(outputs)
    part = Graph._from_module(part._to_module())
    if keep is not None:
        read = {value.id for op in part._body.ops for value in operands(op)}
        read.update(value._ir.id for value in part._outputs.values())
        part._inputs = {k: v for k, v in part._inputs.items() if k in keep or v._ir.id in read}
    return part


def specialize(graph: Graph, shapes: Mapping[str, Sequence[int]] | None = None) -> Graph:
    """A new graph with these input shapes, and all that is then known folded."""
    return Graph._from_module(_core.specialize(graph._to_module(), shapes or {}))


def with_parameters(graph: Graph, values: Mapping[str, Array], variable: Collection[str]) -> Graph:
    """A new graph whose parameters have `values`, and are constants unless `variable`."""
    copy = Graph()
    known: dict[int, Value] = {}
    for name, old in graph._inputs.items():
        if name not in graph._initial:
            new = copy._declare(name, old.shape, old.dtype, state=old._ir.is_state)
        else:
            array = values[name] if name in values else graph._wrap(graph._initial[name])._array()
            new = copy.constant(array, old.dtype, name=name)
            if name in variable:
                new = copy.parameter(name, new._array())
        known[old._ir.id] = new
    body = IrBlock([], graph._body.ops, [value._ir for value in graph._outputs.values()])
    copy._outputs = dict(zip(graph._outputs, copy._inline(body, known), strict=True))
    return copy
