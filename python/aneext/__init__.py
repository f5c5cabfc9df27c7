"""Run neural networks directly on the Apple Neural Engine, or on a fast CPU backend."""

import importlib
from typing import TYPE_CHECKING, Any

from ._core import Event, Request, Tensor
from ._devices import devices, is_available
from ._errors import (
    CompileError,
    DeviceError,
    Error,
    InputError,
    ParseError,
    PrecisionWarning,
    QueueFull,
)
from ._program import Program, TensorSpec, compile

if TYPE_CHECKING:
    from . import compat, llm, train
    from ._chain import chain
    from ._check import check
    from ._compress import compress
    from ._queue import Queue
    from .graph import Graph

# Loaded on first use, from these modules.
_LAZY = {
    "Graph": ".graph",
    "Queue": "._queue",
    "chain": "._chain",
    "check": "._check",
    "compress": "._compress",
}

__all__ = [
    "CompileError",
    "DeviceError",
    "Error",
    "Event",
    "Graph",
    "InputError",
    "ParseError",
    "PrecisionWarning",
    "Program",
    "Queue",
    "QueueFull",
    "Request",
    "Tensor",
    "TensorSpec",
    "chain",
    "check",
    "compat",
    "compile",
    "compress",
    "devices",
    "is_available",
    "llm",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in ("compat", "llm", "train"):
        return importlib.import_module(f".{name}", __name__)
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)
