"""Turning a finished model into a graph with parameters."""

from __future__ import annotations

import fnmatch
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .._core import IrBlock, IrOp, IrValue
from .._errors import InputError
from .._program import compile
from .._source import SourceLike, read_source
from ..graph import Graph, Value
from ..graph._arrays import Array
from ._optimizers import require_count, require_number
from ._rebuild import extract, unused_name

Patterns = str | Sequence[str]


class Adapted(NamedTuple):
    graph: Graph
    outputs: dict[str, Value]
    """The model's outputs, to build a loss on."""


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
    factors = {value.id for op in model._body.ops if (value := _matrix(op)) is not None}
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
    for op in model._body.ops:
        if op.results and op.results[0].id in known:
            continue
        results = graph._inline(IrBlock([], [op], op.results), known)
        if (matrix := _matrix(op)) is not None and matrix.id in adapted:
            (x,) = graph._inline(IrBlock([], [], dict(op.arguments)["x"]), known)
            down, up = _adapter(graph, adapted[matrix.id], x, results[0], rank, random)
            narrow = graph.linear(x, down) * strength
            known[op.results[0].id] = results[0] + graph.linear(narrow, up)
    ends = graph._inline(IrBlock([], [], [value._ir for value in model._outputs.values()]), known)
    graph._outputs = dict(zip(model._outputs, ends, strict=True))
    return Adapted(graph, dict(graph._outputs))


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


def _matrix(op: IrOp) -> IrValue | None:
    """The matrix that `op` multiplies the rows of its `x` by."""
    arguments = {name: values[0] for name, values in op.arguments if values}
    if op.kind == "matmul" and len(arguments["y"].shape) == 2:
        flipped = arguments["transpose_x"].data
        return None if flipped is None or any(memoryview(flipped)) else arguments["y"]  # type: ignore[arg-type]
    return arguments["weight"] if op.kind == "linear" else None


def _matching(patterns: Patterns, names: Sequence[str], noun: str) -> Iterable[str]:
    chosen = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        hits = [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        if not hits:
            raise InputError(f"no {noun} matches {pattern!r}; the first are {list(names[:8])}")
        chosen.update(hits)
    return [name for name in names if name in chosen]


def _elements(model: Graph, weight: IrValue) -> Array:
    value = model._wrap(weight)
    if (array := value._array()) is not None:
        return array
    with compile(extract(model, {"dense": value}, keep=()), device="cpu") as expansion:
        return np.asarray(expansion())


def _adapter(
    graph: Graph, name: str, x: Value, y: Value, rank: int, random: np.random.Generator
) -> tuple[Value, Value]:
    """The two factors; a matrix that several ops share has one pair."""
    down, up = f"{name}.lora_a", f"{name}.lora_b"
    inputs, outputs = x._ir.shape[-1], y._ir.shape[-1]
    if down not in graph._inputs:
        start = random.uniform(-1, 1, (rank, inputs)) / math.sqrt(inputs)
        graph.parameter(down, start.astype(x.dtype))
        graph.parameter(up, np.zeros((outputs, rank), x.dtype))
    return graph._inputs[down], graph._inputs[up]
