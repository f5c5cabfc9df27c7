"""Turning a finished model into a graph with parameters."""

from __future__ import annotations

import fnmatch
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._core import IrBlock, IrOp, IrValue, Module
from .._errors import CompileError, InputError
from .._program import compile
from .._source import SourceLike, read_source, warn_of_lost_options
from ..graph import Graph, Value
from ..graph._arrays import Array, from_constant
from ..graph._builder import Builder
from ..graph._graph import to_builder, to_graph
from ..graph._training import Folds, reading_for_training
from ..graph._value import builder_of, ir_of
from ._migration import MIGRATIONS, Migration
from ._optimizers import require_count, require_number

Patterns = str | Sequence[str]

_GELU_NUMBERS = (0.044715, 0.5, math.sqrt(0.5), math.sqrt(2 / math.pi), 1, math.sqrt(2), 3)


class Adapted(NamedTuple):
    graph: Graph
    outputs: dict[str, Value]
    """The model's outputs, to build a loss on."""


class _Product(NamedTuple):
    """`x @ matrix`, or if `transposed`, `x @ matrix.T`."""

    x: IrValue
    matrix: IrValue
    transposed: bool


class _Opened(NamedTuple):
    module: Module
    model: Builder
    named: dict[str, IrValue]
    folded: set[IrValue]  # The weights from which the importer has computed other constants.
    folds: Folds
    reads: Counter[IrValue]
    # For each of `folded`, by name, the names of those of its forms that are multiplied.
    factors: dict[str, list[str]]
    copies: dict[str, int]  # Likewise, how many weights it was when checkpoints had version 1.


def weight_shapes(source: SourceLike, *, function: str | None = None) -> dict[str, tuple[int, ...]]:
    """The weights of a model by the names that `adapt` knows them by, in the order of their use."""
    return {name: tuple(v.shape) for name, v in _open(source, function).named.items()}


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
    opened = _open_unfolded(source, function, weights, lora)
    model, named = opened.model, opened.named
    warn_of_lost_options(opened.module, function or "")
    factors = _factors(model)
    matrices = [name for name, value in named.items() if value in factors]
    adapted = {named[name]: name for name in _matching(lora, matrices, "multiplied matrix")}

    graph = Builder()
    graph.inputs = dict(model.inputs)
    known = {
        named[name]: graph.parameter(name, _elements(model, named[name]))
        for name in _matching(weights, list(named), "weight")
    }
    random = np.random.default_rng(seed)
    adapters: dict[IrValue, _Adapter] = {}
    for op in model.body.ops:
        if op.results and op.results[0] in known:
            continue
        graph.copy(op, known)
        if (product := _product(op)) and (key := product.matrix) in adapted:
            if key not in adapters:
                adapters[key] = _Adapter(graph, adapted[key], product, rank, random)
            x = graph.copy_of(product.x, known)
            known[op.results[0]] += adapters[key].change(x, product.transposed, strength)
    graph.outputs = {name: graph.copy_of(ir_of(y), known) for name, y in model.outputs.items()}
    if opened.folds.trains_results:
        MIGRATIONS[graph] = _migration(opened, graph)
    elif isinstance(source, Graph) and to_builder(source) in MIGRATIONS:
        MIGRATIONS[graph] = MIGRATIONS[to_builder(source)]
    return Adapted(to_graph(graph), dict(graph.outputs))


class _Adapter:
    """The low-rank change of one matrix, which all the products with it share."""

    def __init__(
        self, graph: Builder, name: str, first: _Product, rank: int, random: np.random.Generator
    ) -> None:
        down, up = f"{name}.lora_a", f"{name}.lora_b"
        if down in graph.inputs or up in graph.inputs:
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
        g = builder_of(x)
        return g.linear(g.linear(x, self._down) * strength, self._up)


def _open(
    source: SourceLike, function: str | None, kept: Mapping[str, int] | None = None
) -> _Opened:
    """The weights in `kept` are not folded. Each comes with its `copies`."""
    kept = kept or {}
    with reading_for_training(kept.keys()) as folds:
        module = read_source(source).module
    model = Builder.from_module(module, function or "")
    reads = Counter(_values_read(module.function(function or "")[0]))
    sources = folds.standing_for(reads.keys())
    folded = {weight for weights in sources.values() for weight in weights}
    dropped = {x for x, count in folds.once_dropped.items() if count >= reads[x]}
    counts = Counter(x for form in reads.keys() - dropped for x in sources.get(form, [form]))
    named = _named_weights(model, sources, lambda x: kept.get(x.name, counts[x]))
    matrices = _factors(model)
    factors = {
        name: [form.name for form in matrices if weight in sources.get(form, [form])]
        for name, weight in named.items()
        if weight in folded
    }
    copies = {name: counts[named[name]] for name in factors}
    return _Opened(module, model, named, folded, folds, reads, factors, copies)


def _open_unfolded(
    source: SourceLike, function: str | None, weights: Patterns, lora: Patterns
) -> _Opened:
    """With every use of the chosen weights as an op. Most models need only one reading for that."""

    def chosen_but_folded(opened: _Opened) -> set[str]:
        return {
            name
            for name, value in opened.named.items()
            if value in opened.folded
            and any(
                _matches(name, p)
                for p in _listed(weights) + _listed(lora) * (len(value.shape) == 2)
            )
        }

    opened = _open(source, function)
    if kept := chosen_but_folded(opened):
        factors, copies = opened.factors, {name: opened.copies[name] for name in kept}
        del opened  # It may hold a copy of all the weights.
        opened = _open(source, function, copies)._replace(factors=factors)
        if left := chosen_but_folded(opened):
            raise CompileError(
                f"{min(left)!r} cannot be trained, since an op needs it as a constant"
            )
    return opened


def _migration(opened: _Opened, graph: Builder) -> Migration:
    """For the parameters that `graph` has made of an ONNX model."""
    migration = Migration()
    may_have_gelu = any(op.kind in ("erf", "tanh") for op in opened.model.body.ops)
    for name, weight in opened.named.items():
        forms = opened.factors.get(name, [])
        for suffix in (".lora_a", ".lora_b"):
            if len(forms) > 1:
                migration.untied[name + suffix] = name
            elif forms:
                migration.renamed[name + suffix] = rf"{re.escape(forms[0])}(\.\d+)?\{suffix}"
        initial = graph.inputs[name].initial if name in graph.inputs else None
        if initial is None:
            continue
        array = np.asarray(from_constant(initial))
        if array.size and array.min() == array.max():
            migration.uniform[name] = float(array.flat[0])
        # A GELU that was spelled out became one op, without its constants.
        in_gelu = may_have_gelu and array.size == 1 and opened.reads[weight] > 1
        in_gelu = in_gelu and bool(np.isclose(array.item(), _GELU_NUMBERS, rtol=1e-3).any())
        if name in opened.factors or weight in opened.folds.once_dropped or in_gelu:
            migration.untied[name] = name
    return migration


def _values_read(block: IrBlock) -> Iterator[IrValue]:
    yield from block.results
    for op in block.ops:
        yield from op.operands
        for inner in op.blocks:
            yield from _values_read(inner)


def _named_weights(
    model: Builder, sources: Mapping[IrValue, Sequence[IrValue]], copies: Callable[[IrValue], int]
) -> dict[str, IrValue]:
    """Float constants but scalars, compressed ones too. One without a name gets its op's.

    One that has `sources` stands for them. A name that is taken gains the weight's position as
    checkpoints have it, where each weight before it counts for its `copies`.
    """
    found: dict[IrValue, str] = {}
    taken = set(model.inputs)
    compressed: set[IrValue] = set()
    position = 0
    for op in model.body.ops:
        if op.kind.startswith("constexpr_"):
            compressed.update(op.results)
            continue
        for argument, values in op.arguments:
            for value in (x for v in values if v.shape for x in sources.get(v, [v])):
                constant = value.data is not None or value in compressed
                if constant and "float" in value.dtype and value.shape and value not in found:
                    name = value.name or f"{op.origin[2] or op.kind}.{argument}"
                    name = f"{name}.{position}" if name in taken else name
                    while name in taken:
                        name += "'"
                    found[value] = name
                    taken.add(name)
                    position += copies(value)
    return {name: value for value, name in found.items()}


def _factors(model: Builder) -> set[IrValue]:
    return {product.matrix for product in map(_product, model.body.ops) if product}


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


def _listed(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


def _matching(patterns: Patterns, names: Sequence[str], noun: str) -> list[str]:
    chosen = set()
    for pattern in _listed(patterns):
        hits = [name for name in names if _matches(name, pattern)]
        if not hits:
            raise InputError(f"no {noun} matches {pattern!r}; the first are {list(names[:8])}")
        chosen.update(hits)
    return [name for name in names if name in chosen]


def _elements(model: Builder, weight: IrValue) -> Array:
    if (array := from_constant(weight)) is not None:
        return array
    expansion = Builder()
    expansion.body.ops = [op for op in model.body.ops if op.kind.startswith("constexpr_")]
    expansion.output("dense", expansion.wrap(weight))
    with compile(to_graph(expansion), device="cpu") as program:
        return np.asarray(program())
