"""Where PyTorch's gradients stop. Decomposing keeps `detach`, but not `detach_` or `no_grad`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ..._errors import warn
from ._origins import place_of
from ._registry import is_in_place, name_of
from .decomposing import calls_in, may_be_view

_aten = torch.ops.aten


def _blocks_without_gradients(module: GraphModule) -> Iterator[tuple[Any, GraphModule]]:
    """Each call, and its body."""
    for node in calls_in(module):
        call: Any = node
        if name_of(node.target) == "higher_order.wrap_with_set_grad_enabled" and not call.args[0]:
            yield call, call.graph.owning_module.get_submodule(call.args[1].target)


def _viewed(node: Node) -> list[Node]:
    """`node`, and the nodes whose memory it may share, back to the one that made it."""
    chain = [node]
    while node.op == "call_function" and may_be_view(node) and node.all_input_nodes:
        chain.append(node := node.all_input_nodes[0])
    return chain


def _warn_of_hidden_changes(module: GraphModule) -> None:
    """Autograd does not see these writes, and a graph without writes cannot leave them out."""
    outer: dict[Node, Node] = {}
    for call, body in _blocks_without_gradients(module):
        outer.update(zip(body.graph.find_nodes(op="placeholder"), call.args[2:], strict=True))
    for node in calls_in(module):
        if not is_in_place(node.target) or node.target is _aten.detach_.default:
            continue
        chain = _viewed(node)
        is_hidden = chain[-1] in outer or any(x.target is _aten.detach.default for x in chain)
        if is_hidden and _viewed(outer.get(chain[-1], chain[-1]))[-1].op != "placeholder":
            warn(
                f"gradients may differ from PyTorch's, since {place_of(node)} changes a tensor in "
                "place under no_grad or after detach; compute a new tensor there"
            )


@contextlib.contextmanager
def stops_as_detach(module: GraphModule) -> Iterator[None]:
    """Each is followed by a copy, so that a later change in place has its own gradient."""
    _warn_of_hidden_changes(module)
    added: list[Node] = []
    before: list[tuple[Node, Any, Any]] = []

    def insert(target: Any, x: Node, user: Node) -> Node:
        with user.graph.inserting_before(user):
            added.append(user.graph.call_function(target, (x,)))
        added[-1].meta.update(x.meta)
        return added[-1]

    def stopped(x: Node, user: Node) -> Node:
        if not isinstance(x.meta.get("val"), torch.Tensor):
            return x
        if is_in_place(x.target) and _viewed(x)[-1].op == "placeholder":
            return x  # An operand that was changed keeps its history.
        return insert(_aten.clone.default, insert(_aten.detach.default, x, user), user)

    def recompile() -> None:
        owners: set[Any] = {node.graph.owning_module for node, *_ in before}
        for owner in owners:
            owner.recompile()

    try:
        for node in [x for x in calls_in(module) if x.target is _aten.detach_.default]:
            before.append((node, node.target, node.args))
            detached = insert(_aten.detach.default, node.all_input_nodes[0], node)
            node.target, node.args = _aten.clone.default, (detached,)
        for _, body in list(_blocks_without_gradients(module)):
            end: Any = body.graph.output_node()
            before.append((end, end.target, end.args))
            end.args = map_arg(end.args, functools.partial(stopped, user=end))
        recompile()
        yield
    finally:
        for node, target, arguments in reversed(before):
            node.target, node.args = target, arguments
        for node in reversed(added):
            node.graph.erase_node(node)
        recompile()
