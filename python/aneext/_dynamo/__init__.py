"""`torch.compile(model, backend="aneext", options={...})`, for inference."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch.fx import GraphModule, Node
from torch.fx.passes.split_module import split_module

from .._errors import InputError, warn
from ..importers.pytorch.decomposing import decompositions, describe_unsupported, find_unsupported
from ._aliases import repeat_shared_views
from ._compiled import CompiledGraph

_OPTIONS = ("allow_cpu", "background", "cache", "device", "emulate", "guard", "threads", "verify")


def backend(
    module: GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    **others: Any,
) -> Callable[..., Any]:
    """The entry point that PyTorch finds by the name "aneext"."""
    options = dict(options or {})
    if unknown := sorted({*options, *others} - {*_OPTIONS}):
        raise InputError(f"the backend has no option {unknown[0]!r}; it has {', '.join(_OPTIONS)}")
    if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in examples):
        warn(
            "this runs in eager PyTorch, since it records gradients; call it under torch.no_grad()"
        )
        return module.forward

    def compile_graph(graph: GraphModule, _: Sequence[Any]) -> Any:
        return make_boxed_func(_divided(graph, options))

    def leave_to_pytorch(graph: GraphModule, _: Sequence[Any]) -> Any:
        return make_boxed_func(graph.forward)

    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=compile_graph,
        fw_compiler=leave_to_pytorch,
        decompositions=decompositions(),
    )(module, examples)
    return compiled


def _divided(graph: GraphModule, options: dict[str, Any]) -> Callable[..., Any]:
    """A graph of ATen ops, with a program for each stretch that has lowerings."""
    metadata = torch._guards.TracingContext.get().fw_metadata  # noqa: SLF001
    for index, node in enumerate(graph.graph.find_nodes(op="placeholder")):
        node.meta["is_weight"] = metadata is not None and index in metadata.static_input_indices
    unsupported = find_unsupported(graph)
    if unsupported:
        warn(f"eager PyTorch takes a part of the model, since {describe_unsupported(unsupported)}")
    # A program's results are dense, and these would read them by the strides that PyTorch gives.
    if any(
        "as_strided" in str(node.target) or node.graph is not graph.graph for node in unsupported
    ):
        return graph.forward

    views = repeat_shared_views(graph.graph)
    if not unsupported and views is None:
        return CompiledGraph(graph, options)

    eager = {*unsupported, *(views or ())}
    stretches: dict[Node, int] = {}  # The even ones are ours.
    last = 0
    for node in graph.graph.nodes:
        is_tuple = [isinstance(x.meta.get("val"), list | tuple) for x in node.all_input_nodes]
        if is_tuple == [True]:
            stretches[node] = stretches[node.all_input_nodes[0]]
        else:
            stretches[node] = last = last + ((node in eager) != last % 2)
    divided = split_module(graph, graph, stretches.__getitem__, keep_original_order=True)
    for node in divided.graph.find_nodes(op="call_module"):
        if int(node.target.removeprefix("submod_")) % 2 == 0:
            compiled = CompiledGraph(getattr(divided, node.target), options)
            node.op, node.target = "call_function", compiled.run
    divided.recompile()
    return divided.forward
