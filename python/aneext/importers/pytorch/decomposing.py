"""Which graphs PyTorch must first rewrite into ops that have lowerings."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._errors import CompileError
from . import ops  # noqa: F401
from ._origins import place_of
from ._registry import LOWERINGS, is_in_place, lowering_of, name_of

# Of the ops that PyTorch defines by others, those whose result is never a view of an operand.
_ALLOCATING = """adaptive_avg_pool1d adaptive_avg_pool2d avg_pool1d batch_norm conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d group_norm instance_norm layer_norm linear matmul max_pool1d
    max_pool2d rms_norm scaled_dot_product_attention softmax upsample_bilinear2d upsample_nearest2d
    where"""
_DROPOUTS = ("aten.dropout.default", "aten.feature_dropout.default")
_MAY_GIVE_VIEWS = ("aten.einsum.", "aten.meshgrid.", "aten.type_as.")
_SHOWN_PLACES = 3


def calls_in(module: GraphModule) -> Iterator[Node]:
    """With those of its branches."""
    for inner in module.modules():
        if isinstance(inner, GraphModule):
            yield from (node for node in inner.graph.nodes if node.op == "call_function")


def find_unsupported(module: GraphModule) -> list[Node]:
    return [node for node in calls_in(module) if lowering_of(node.target) is None]


def describe_unsupported(nodes: list[Node]) -> str:
    places: dict[str, dict[str, None]] = {}
    for node in nodes:
        places.setdefault(name_of(node.target), {})[place_of(node)] = None
    lines = [
        f"\n  {name} in {', '.join([*found][:_SHOWN_PLACES])}"
        + f" and {len(found) - _SHOWN_PLACES} more" * (len(found) > _SHOWN_PLACES)
        for name, found in places.items()
    ]
    return f"these ops are not supported:{''.join(lines)}"


def may_be_view(node: Node) -> bool:
    target: Any = node.target
    if not hasattr(target, "overloadpacket"):
        return target is operator.getitem or hasattr(target, "namespace")
    if any(result.alias_info is not None for result in target._schema.returns):
        return True
    name = target.overloadpacket.__name__
    is_composite = target.has_kernel_for_dispatch_key("CompositeImplicitAutograd")
    return name.startswith("_unsafe") or (is_composite and name not in _ALLOCATING.split())


def _is_seen_only_as_result(change: Node, order: dict[Node, int]) -> bool:
    """Whether nothing reads the memory that `change` writes, but through `change` itself."""
    written = change.args[0]
    if not isinstance(written, Node) or change.target._schema.arguments[0].alias_info is None:  # type: ignore[union-attr]
        return False
    sharing, pending = {written}, [written]
    while pending:
        node = pending.pop()
        if node.op != "call_function" or any(order[user] > order[change] for user in node.users):
            return False
        near = [user for user in node.users if user is not change and may_be_view(user)]
        if may_be_view(node):
            near += node.all_input_nodes[:1] if is_in_place(node.target) else node.all_input_nodes
        pending += [other for other in near if other not in sharing]
        sharing.update(near)
    return True


def _can_be_lowered(module: GraphModule) -> bool:
    orders: dict[Any, dict[Node, int]] = {}
    for node in calls_in(module):
        if lowering_of(node.target) is None:
            return False
        if is_in_place(node.target):
            if node.graph not in orders:
                orders[node.graph] = {each: place for place, each in enumerate(node.graph.nodes)}
            if not _is_seen_only_as_result(node, orders[node.graph]):
                return False
    return True


@contextlib.contextmanager
def _with_plain_views(module: GraphModule) -> Iterator[None]:
    """An idle dropout returns its operand, but rewriting would lose a change in place of that."""
    before = [
        (node, node.target, node.args)
        for node in calls_in(module)
        if name_of(node.target) in _DROPOUTS and not (node.args[1] and node.args[2])
    ]
    owners: set[Any] = {node.graph.owning_module for node, *_ in before}
    try:
        for node, _, arguments in before:
            node.target, node.args = torch.ops.aten.alias.default, arguments[:1]
        for owner in owners:
            owner.recompile()
        yield
    finally:
        for node, target, arguments in before:
            node.target, node.args = target, arguments
        for owner in owners:
            owner.recompile()


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own, of the ops that have no lowering."""
    from torch._decomp import decomposition_table

    table = {**decomposition_table, **torch.export.default_decompositions()}
    return {
        op: rule
        for op, rule in table.items()
        if name_of(op).startswith("aten.") and name_of(op) not in LOWERINGS and not is_in_place(op)
    }


def decomposed(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """With only ops that have lowerings. Rewriting takes as long as exporting, so most skip it."""
    if _can_be_lowered(program.graph_module):
        return program
    table = dict(decompositions())
    if any(is_in_place(node.target) for node in calls_in(program.graph_module)):
        # An op that stays whole counts as giving new memory.
        usual = torch.export.default_decompositions()
        table |= {op: usual[op] for op in usual if name_of(op).startswith(_MAY_GIVE_VIEWS)}
    try:
        with _with_plain_views(program.graph_module):
            program = program.run_decompositions(table)
    except Exception as error:
        raise CompileError(f"PyTorch cannot decompose it: {error}") from error
    if unsupported := find_unsupported(program.graph_module):
        raise CompileError(describe_unsupported(unsupported))
    return program


def supported() -> list[str]:
    """The ATen ops that have a lowering for some overload."""
    return sorted({name.split(".")[1] for name in LOWERINGS if name.startswith("aten.")})
