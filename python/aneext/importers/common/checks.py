"""Of an op's attributes."""

from __future__ import annotations

from typing import Any

from ..._errors import CompileError


def choose(what: str, value: str, options: dict[str, Any]) -> Any:
    if value not in options:
        raise CompileError(f"{what} {value!r} is not supported")
    return options[value]


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise CompileError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank
