"""The table of ONNX ops.

A lowering takes the builder, then the node's inputs by position and its attributes by keyword, and
returns a value or a list of them. An attribute that it does not name is refused, never ignored.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ..._errors import CompileError
from ...graph import Value
from ._context import Context

F = TypeVar("F", bound=Callable[..., Any])
_signature = functools.cache(inspect.signature)


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    widen: bool

    def __call__(self, g: Context, inputs: list[Value | None], attributes: dict[str, Any]) -> Any:
        try:
            _signature(self.function).bind(g, *inputs, **attributes)
        except TypeError as error:
            raise CompileError(f"this form is not supported: {error}") from None
        first = inputs[0] if inputs else None
        if not self.widen or first is None or not any(map(_is_narrow, inputs)):
            return self.function(g, *inputs, **attributes)
        wide = [x.astype("int32") if x is not None and _is_narrow(x) else x for x in inputs]
        result = self.function(g, *wide, **attributes)
        head, *rest = result if isinstance(result, list) else [result]
        return [g.to(head, first.dtype) if head.dtype == "int32" else head, *rest]


def _is_narrow(x: Value | None) -> bool:
    return x is not None and x.dtype.kind in "iu" and x.dtype != "int32"


LOWERINGS: dict[str, Lowering] = {}


def lowers(*names: str, widen: bool = False) -> Callable[[F], F]:
    """Register a lowering. With `widen`, it sees integers of 8 and 16 bits as int32."""

    def register(function: F) -> F:
        LOWERINGS.update(dict.fromkeys(names, Lowering(function, widen)))
        return function

    return register


def refuse_given(**options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise CompileError(f"{name} is not supported")
