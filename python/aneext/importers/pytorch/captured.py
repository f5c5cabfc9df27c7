"""A graph that `torch.compile` captured. Its arguments are weights, inputs and sizes alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import Any

import torch
from torch.fx import GraphModule

from ..._errors import CompileError
from ...graph._graph import Graph, to_graph
from ...graph._origin import Origin
from ._context import held_type, port_type
from ._converter import Converter, to_numpy


def _inferred_arguments(module: GraphModule) -> list[Any]:
    return [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]


def _free_sizes(inferred: Sequence[Any]) -> dict[str, tuple[int, int]]:
    """An argument and an axis that have each size, by its symbol."""
    tensors = [(index, x) for index, x in enumerate(inferred) if isinstance(x, torch.Tensor)]
    return {
        str(size): (index, axis)
        for index, x in tensors
        for axis, size in enumerate(x.shape)
        if not isinstance(size, int)
    }


class Captured:
    """With `constants` among its arguments compiled in. Dynamo guards all else that it assumes."""

    def __init__(self, module: GraphModule, arguments: Sequence[Any], constants: Set[int]) -> None:
        converter, inferred = Converter(), _inferred_arguments(module)
        g, given = converter.g, list(arguments)
        g.origin = Origin("", 0)
        self._inputs: dict[str, int] = {}
        for index, (x, like) in enumerate(zip(arguments, inferred, strict=True)):
            if not isinstance(x, torch.Tensor):
                continue
            _require_supported(x)
            if index in constants and all(isinstance(size, int) for size in like.shape):
                given[index] = converter.weight(x, f"weight_{index}")
                continue
            shape = [size if isinstance(size, int) else None for size in like.shape]
            self._inputs[name := f"input_{index}"] = index
            given[index] = g.to(g.input(name, shape, port_type(x.dtype)), held_type(x.dtype))
        sizes = _free_sizes(inferred)
        for index, node in enumerate(module.graph.find_nodes(op="placeholder")):
            like = inferred[index]
            if isinstance(like, torch.SymInt) and str(like) in sizes:
                given[index] = g.dim(given[sizes[str(like)][0]], sizes[str(like)][1])
            elif isinstance(like, torch.SymInt | torch.SymFloat | torch.SymBool) and node.users:
                self._inputs[name := f"input_{index}"] = index
                given[index] = g.input(name, (), type(arguments[index]))

        results = converter.run(module, *given)
        nodes: Any = module.graph.output_node().args[0]
        self._is_single = not isinstance(nodes, Sequence)
        self._results = [
            getattr(n, "meta", {"val": n}).get("val")
            for n in ([nodes] if self._is_single else nodes)
        ]
        g.origin = Origin("", 0)
        for index, (result, like) in enumerate(zip(results, self._results, strict=True)):
            if isinstance(like, torch.Tensor):
                _require_supported(like)
            if result is not None:
                g.output(f"output_{index}", g.checked(g.as_value(result)))
        self._orders = [_axis_order(like) for like in self._results]
        self._graph: list[Graph] = [to_graph(g)]

    def take_graph(self) -> Graph:
        """Once only, since it holds a copy of the weights."""
        return self._graph.pop()

    def feed(self, arguments: Sequence[Any]) -> dict[str, Any]:
        given = {name: arguments[index] for name, index in self._inputs.items()}
        return {
            name: to_numpy(x) if isinstance(x, torch.Tensor) else x for name, x in given.items()
        }

    def results(self, outputs: Mapping[str, Any]) -> Any:
        """As the graph returns them. A tensor shares its array's memory if the types agree."""
        results: list[Any] = []
        for index, like in enumerate(self._results):
            array = outputs.get(f"output_{index}")
            if isinstance(like, torch.Tensor):
                results.append(
                    _laid_out(torch.from_numpy(array).to(like.dtype), self._orders[index])
                )
            else:
                results.append(None if array is None else array.item())
        return results[0] if self._is_single else results


def _axis_order(like: Any) -> list[int]:
    """In memory, outermost first."""
    strides = like.stride() if isinstance(like, torch.Tensor) else ()
    steps = [step if isinstance(step, int) else step.node.hint or 0 for step in strides]
    return sorted(range(len(steps)), key=lambda axis: -steps[axis])


def _laid_out(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """The code after the graph may rely on that, in `view` and `contiguous`."""
    if order == sorted(order):
        return tensor
    return tensor.permute(order).contiguous().permute([order.index(a) for a in sorted(order)])


def _require_supported(tensor: torch.Tensor) -> None:
    if tensor.dtype == torch.float64:
        raise CompileError("it uses float64, and aneext computes in float32")
    if tensor.device.type != "cpu":
        raise CompileError(f"it has tensors on {tensor.device}")
