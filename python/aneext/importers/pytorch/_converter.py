"""Walks a graph of ATen ops, and lowers each node."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ..._errors import CompileError
from ...graph._origin import printable
from ...graph._value import Value
from ._context import Context, held_type, port_type
from ._origins import origin_of, place_of
from ._registry import lowering_of, name_of

# The result's inferred type has the first. The others say nothing of its elements.
_IRRELEVANT = {"dtype", "device", "layout", "memory_format", "non_blocking", "pin_memory"}
_signature = functools.cache(inspect.signature)


def to_numpy(tensor: torch.Tensor) -> Any:
    """Without a copy, where NumPy has its type."""
    if tensor.is_meta or tensor.layout != torch.strided:
        raise CompileError("a tensor must be dense, and hold data")
    port_type(tensor.dtype)
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _fixed_dims(tensor: torch.Tensor) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in tensor.shape]


class Converter:
    def __init__(self) -> None:
        self.g = Context()
        self._weights: dict[Any, tuple[Value, torch.Tensor]] = {}

    def weight(self, tensor: torch.Tensor, name: str) -> Value:
        """A copy, which tied weights share."""
        key = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if key not in self._weights:
            value = self.g.constant(to_numpy(tensor), name=printable(name))
            self._weights[key] = self.g.to(value, held_type(tensor.dtype)), tensor
        return self._weights[key][0]

    def run(self, module: GraphModule, *arguments: Any) -> list[Any]:
        """The results of a graph. An argument may be a function, called when it is first read."""
        values: dict[Node, Any] = dict(
            zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True)
        )

        def read(node: Node) -> Any:
            if node.op == "placeholder" and callable(values[node]):
                values[node] = values[node]()
            return values[node]

        needed = _needed_nodes(module)
        for node in module.graph.nodes:
            if node.op == "get_attr":
                item: Any = functools.reduce(getattr, node.target.split("."), module)
                is_branch = isinstance(item, GraphModule)
                values[node] = (
                    functools.partial(self.run, item)
                    if is_branch
                    else self.weight(item, node.target)
                )
            elif node.op == "call_function" and node in needed:
                try:
                    values[node] = self._lower(node, *map_arg((node.args, node.kwargs), read))
                except CompileError as error:
                    raise CompileError(
                        f"{name_of(node.target)} in {place_of(node)}: {error}"
                    ) from None
        results = map_arg(module.graph.output_node().args[0], read)
        return list(results) if isinstance(results, Sequence) else [results]

    def _lower(self, node: Node, positional: Any, named: Any) -> Any:
        g, lowering, inferred = self.g, lowering_of(node.target), node.meta.get("val")
        if lowering is None:
            raise CompileError("it is not supported")
        if isinstance(inferred, torch.Tensor) and None not in (dims := _fixed_dims(inferred)):  # noqa: SIM102
            if 0 in dims:
                return g.constant(np.zeros(inferred.shape, held_type(inferred.dtype)))
        named = {name: item for name, item in named.items() if name not in _IRRELEVANT}
        try:
            _signature(lowering).bind(g, *positional, **named)
        except TypeError as error:
            raise CompileError(f"this form is not supported: {error}") from None
        g.origin, g.inferred = origin_of(node), inferred
        results = lowering(g, *positional, **named)
        if isinstance(inferred, list | tuple):
            return [self._as_inferred(*pair) for pair in zip(results, inferred, strict=False)]
        return self._as_inferred(results, inferred)

    def _as_inferred(self, value: Any, inferred: Any) -> Any:
        if not isinstance(inferred, torch.Tensor) or value is None:
            return value
        g, dims = self.g, _fixed_dims(inferred)
        pairs = list(zip(value.shape, dims, strict=False))
        if value.ndim != len(dims) or any(None not in p and p[0] != p[1] for p in pairs):
            raise CompileError(f"this form is not supported: it would give {value.shape}")
        if any(own is None and known is not None for own, known in pairs):
            sizes = zip(dims, g.dims(value), strict=True)
            value = g.reshaped(value, *(own if known is None else known for known, own in sizes))
        return g.to(value, held_type(inferred.dtype))


def _needed_nodes(module: GraphModule) -> set[Node]:
    needed: set[Node] = set()
    for node in reversed(module.graph.nodes):
        if node.op == "output" or node in needed or "assert" in name_of(node.target):
            needed.update([node, *node.all_input_nodes])
    return needed
