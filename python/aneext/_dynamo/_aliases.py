"""Results that share memory. A program gives each its own, so PyTorch must take the views."""

from __future__ import annotations

import collections
import operator

import torch
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree


def _storages(node: Node) -> set[torch.UntypedStorage]:
    leaves = pytree.tree_leaves(node.meta.get("val"))
    return {x.untyped_storage() for x in leaves if isinstance(x, torch.Tensor)}


def _is_view(node: Node) -> bool:
    if node.op != "call_function" or not node.all_input_nodes:
        return False
    first = node.all_input_nodes[0]
    if node.target is operator.getitem:
        return _is_view(first)
    return not _storages(node).isdisjoint(_storages(first))


def _base(node: Node) -> Node:
    while _is_view(node):
        node = node.all_input_nodes[0]
    return node


def repeat_shared_views(graph: Graph) -> set[Node] | None:
    """Takes the results that share a base from it again, at the end, and gives those new nodes.

    None if no results share one. PyTorch itself restores views of the arguments.
    """
    end = graph.output_node()
    results = [x for x in pytree.tree_leaves(end.args) if isinstance(x, Node) and _storages(x)]
    counts = collections.Counter(map(_base, results))
    shared = [x for x in results if counts[_base(x)] > 1 and _base(x).op != "placeholder"]
    repeated: dict[Node, Node] = {}

    def repeat(node: Node) -> Node:
        if _is_view(node) and node not in repeated:
            first = node.all_input_nodes[0]
            viewed = repeat(first)
            with graph.inserting_before(end):
                repeated[node] = graph.node_copy(node, lambda x: viewed if x is first else x)
        return repeated.get(node, node)

    for node in dict.fromkeys(shared):
        end.replace_input_with(node, repeat(node))
    return set(repeated.values()) if shared else None
