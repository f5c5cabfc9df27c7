"""Branches, assertions and the regions of a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...._errors import CompileError
from ....graph._value import Value
from .._context import Context
from .._registry import lowers

Branch = Callable[..., list[Any]]


@lowers("getitem", "_operator")
def get_item(g: Context, results: Sequence[Any], index: int) -> Any:
    if index >= len(results) or results[index] is None:
        raise CompileError(f"result {index + 1} of the op before it is not supported")
    return results[index]


@lowers("wrap_with_set_grad_enabled", "higher_order")
def without_gradients(g: Context, enabled: bool, body: Branch, *operands: Any) -> list[Any]:
    return body(*operands)


@lowers("wrap_with_autocast", "higher_order")
def autocast(
    g: Context, device: str, dtype: Any, enabled: bool, cache: Any, body: Branch, *operands: Any
) -> list[Any]:
    return body(*operands)


@lowers("cond", "higher_order")
def cond(g: Context, test: Any, if_true: Branch, if_false: Branch, operands: Any) -> list[Any]:
    test = g.scalar(g.typed(test, "bool"))
    if (known := g.number(test)) is not None:
        return (if_true if known else if_false)(*operands)

    def build(branch: Branch) -> list[Value]:
        outer, g.checks = g.checks, []
        try:
            return [g.checked(g.as_value(result)) for result in branch(*operands)]
        finally:
            g.checks = outer

    blocks = [g.block([], functools.partial(build, branch)) for branch in (if_true, if_false)]
    return g.call("cond", [test], blocks=blocks)


@lowers("_assert_scalar _assert_async.msg")
def assert_(g: Context, holds: Any, message: str) -> None:
    g.require(g.scalar(g.typed(holds, "bool")), message.partition(" on node ")[0])


@lowers("_assert_tensor_metadata sym_constrain_range_for_size")
def assert_nothing(g: Context, *known: Any, **already: Any) -> None:
    """Of what exporting has checked."""
