"""The table of ATen ops.

A lowering takes the builder and then the node's arguments, and returns a value or a list of them.
Its result is cast to the type that PyTorch inferred, so it need not heed `dtype`. An argument that
it does not name is refused, never ignored.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

# By name, such as "aten.add.Tensor" or "_operator.add".
LOWERINGS: dict[str, Callable[..., Any]] = {}


def lowers(names: str, namespace: str = "aten") -> Callable[[F], F]:
    """Register a lowering for each word of `names`. An op without an overload has "default"."""

    def register(function: F) -> F:
        for name in names.split():
            is_whole = "." in name or namespace not in ("aten", "prims")
            LOWERINGS[f"{namespace}.{name}" + ("" if is_whole else ".default")] = function
        return function

    return register


def name_of(target: Any) -> str:
    """Of what a node calls."""
    if hasattr(target, "overloadpacket"):
        return str(target)
    namespace = getattr(target, "namespace", None) or getattr(target, "__module__", "")
    return f"{namespace}.{getattr(target, '__name__', target)}"


def lowering_of(target: Any) -> Callable[..., Any] | None:
    """An op that works in place has that of its twin."""
    return LOWERINGS.get(
        name_of(target).replace("_.", ".") if is_in_place(target) else name_of(target)
    )


def is_in_place(target: Any) -> bool:
    return hasattr(target, "overloadpacket") and bool(target._schema.is_mutable)
