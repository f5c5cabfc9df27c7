"""Turning a finished model into a graph with parameters."""

from __future__ import annotations

import fnmatch
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core import IrBlock, IrOp, IrValue
from .._errors import InputError
from .._program import compile
from .._source import SourceLike, read_source
from ..graph import Graph, Value
from ..graph._arrays import Array, from_constant
from ._optimizers import require_count, require_number
from ._rebuild import unused_name

Patterns = str | Sequence[str]


class Adapted(NamedTuple):
    graph: Graph
    outputs: dict[str, Value]
    """The model's outputs, to build a loss on."""


class _Product(NamedTuple):
    """`x @ matrix`, or if `transposed`, `x @ matrix.T`."""

    x: IrValue
    matrix: IrValue
    transposed: bool


def weight_shapes(source: SourceLike, *, function: str | None = None) -> dict[str, tuple[int, ...]]:
    """The weights of a model by the names that `adapt` knows them by, in the order of their use."""
    return {name: tuple(v.shape) for name, v in _named_weights(_open(source, function)).items()}


def adapt(
    source: SourceLike,
    *,
    weights: Patterns = (),
    lora: Patterns = (),
    rank: int = 8,
    alpha: float | None = None,
    seed: int = 0,
    function: str | None = None,
) -> Adapted:
    """A model as a graph to fine-tune. Patterns are names from `weight_shapes`, with `*` and `?`.

    Args:
        weights: These become parameters, under their own names.
        lora: Each product with one of these matrices gains `alpha / rank * x @ A.T @ B.T`, with
            the parameters "NAME.lora_a", which starts random, and "NAME.lora_b", which starts at 0.
        alpha: By default, `rank`.
    """
    rank, seed = require_count("rank", rank), require_count("seed", seed, least=0)
    strength = 1 if alpha is None else require_number("alpha", alpha) / rank
    model = _open(source, function)
    named = _named_weights(model)
    factors = {product.matrix.id for product in map(_product, model._body.ops) if product}
    matrices = [name for name, value in named.items() if value.id in factors]
    adapted = {named[name].id: name for name in _matching(lora, matrices, "multiplied matrix")}

    graph = Graph()
    graph._inputs = {name: graph._wrap(value._ir) for name, value in model._inputs.items()}
    graph._initial = dict(model._initial)
    known = {
        named[name].id: graph.parameter(name, _elements(model, named[name]))
        for name in _matching(weights, list(named), "weight")
    }
    random = np.random.default_rng(seed)
    adapters: dict[int, _Adapter] = {}

    def copy_of(value: IrValue) -> Value:
        return known[value.id] if value.id in known else graph._wrap(value)

    for op in model._body.ops:
        if op.results and op.results[0].id in known:
            continue
        results = graph._inline(IrBlock([], [op], op.results), known)
        if (product := _product(op)) and (key := product.matrix.id) in adapted:
            if key not in adapters:
                adapters[key] = _Adapter(graph, adapted[key], product, rank, random)
            change = adapters[key].change(copy_of(product.x), product.transposed, strength)
            known[op.results[0].id] = results[0] + change
    graph._outputs = {name: copy_of(value._ir) for name, value in model._outputs.items()}
    return Adapted(graph, dict(graph._outputs))


class _Adapter:
    """The low-rank change of one matrix, which all the products with it share."""

    def __init__(
        self, graph: Graph, name: str, first: _Product, rank: int, random: np.random.Generator
    ) -> None:
        down, up = f"{name}.lora_a", f"{name}.lora_b"
        if down in graph._inputs or up in graph._inputs:
            raise InputError(f"{name!r} has adapters already; leave it out of lora to train them")
        inputs, outputs = first.matrix.shape[:: -1 if first.transposed else 1]
        start = random.uniform(-1, 1, (rank, inputs)) / math.sqrt(inputs)
        self._down = graph.parameter(down, start.astype(first.x.dtype))
        self._up = graph.parameter(up, np.zeros((outputs, rank), first.x.dtype))
        self._transposed = first.transposed

    def change(self, x: Value, transposed: bool, strength: float) -> Value:
        """What a product of `x` with the matrix gains."""
        if transposed != self._transposed:
            return ((x @ self._up) * strength) @ self._down
        g = x._graph
        return g._op("linear", g.linear(x, self._down) * strength, self._up)


def _open(source: SourceLike, function: str | None) -> Graph:
    return Graph._from_module(read_source(source).module, function or "")


def _named_weights(model: Graph) -> dict[str, IrValue]:
    """Float constants but scalars, compressed ones too. One without a name gets its op's."""
    found: dict[int, tuple[str, IrValue]] = {}
    taken = set(model._inputs)
    compressed: set[int] = set()
    for op in model._body.ops:
        if op.kind.startswith("constexpr_"):
            compressed.update(result.id for result in op.results)
            continue
        for argument, values in op.arguments:
            for value in values:
                constant = value.data is not None or value.id in compressed
                if constant and "float" in value.dtype and value.shape and value.id not in found:
                    name = value.name or f"{op.origin[2] or op.kind}.{argument}"
                    name = f"{name}.{len(found)}" if name in taken else name
                    found[value.id] = (unused_name(name, taken), value)
                    taken.add(found[value.id][0])
    return dict(found.values())


def _product(op: IrOp) -> _Product | None:
    """None unless `op` multiplies the rows of its `x` by a matrix."""
    arguments = {name: values[0] for name, values in op.arguments if values}
    if op.kind == "linear":
        return _Product(arguments["x"], arguments["weight"], transposed=True)
    if op.kind != "matmul" or len(arguments["y"].shape) != 2:
        return None
    flip_x, flip_y = (from_constant(arguments[f"transpose_{side}"]) for side in "xy")
    if flip_x is None or flip_y is None or flip_x:
        return None
    return _Product(arguments["x"], arguments["y"], bool(flip_y))


def _matching(patterns: Patterns, names: Sequence[str], noun: str) -> list[str]:
    chosen = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        hits = [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        if not hits:
            raise InputError(f"no {noun} matches {pattern!r}; the first are {list(names[:8])}")
        chosen.update(hits)
    return [name for name in names if name in chosen]


def _elements(model: Graph, weight: IrValue) -> Array:
    if (array := from_constant(weight)) is not None:
        return array
    expansion = Graph()
    expansion._body.ops = [op for op in model._body.ops if op.kind.startswith("constexpr_")]
    expansion.output("dense", expansion._wrap(weight))
    with compile(expansion, device="cpu") as program:
        return np.asarray(program())
