"""Run neural networks directly on the Apple Neural Engine, or on a fast CPU backend."""

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import CompileError, DeviceError, Error, InputError, ParseError, QueueFull

if TYPE_CHECKING:
    from .graph import Graph

# Loaded on first use, from these modules.
_LAZY = {
    "Graph": ".graph",
}

__all__ = ["CompileError", "DeviceError", "Error", "Graph", "InputError", "ParseError", "QueueFull"]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)
