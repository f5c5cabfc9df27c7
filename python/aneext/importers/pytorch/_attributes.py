"""State that a module keeps in plain Python attributes, where `torch.export` takes it as fixed."""

from __future__ import annotations

import collections
import contextlib
import copy
import numbers
import types
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
_DEEPEST = 4


def _plain_attributes(module: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    for path, inner in module.named_modules():
        for name, item in vars(inner).items():
            if name not in _BOOKKEEPING:
                yield f"{path}.{name}".lstrip("."), item


def twin_of(module: torch.nn.Module) -> torch.nn.Module:
    """A copy that shares only the parameters, and any attribute that cannot be copied."""
    shared: dict[int, Any] = {id(weight): weight for weight in module.parameters()}
    try:
        return copy.deepcopy(module, dict(shared))
    except Exception:
        modules = {id(inner): inner for inner in module.modules()}
        for _, item in _plain_attributes(module):
            try:
                copy.deepcopy(item, shared | modules)
            except Exception:
                shared[id(item)] = item
        return copy.deepcopy(module, shared)


def snapshot(module: torch.nn.Module) -> dict[str, Any]:
    """Something to compare for each attribute, by its path."""
    registered = set()
    for buffer in filter(_is_dense, module.buffers()):
        with contextlib.suppress(RuntimeError):  # A subclass may have no storage.
            registered.add(buffer.untyped_storage().data_ptr())

    def reading(item: Any, depth: int) -> Any:
        try:
            return content(item, depth)
        except Exception:  # An attribute can be any object, and the others still count.
            return None

    def content(item: Any, depth: int) -> Any:
        if isinstance(item, numbers.Number | np.generic | str | bytes | None):
            return repr(item)  # NaN equals itself so.
        if isinstance(item, torch.Tensor):
            is_plain = _is_dense(item) and not isinstance(item, torch.nn.Parameter)
            if not is_plain or item.untyped_storage().data_ptr() in registered:
                return None
            # `contiguous` would leave any stride to an axis of one element.
            flat = item.detach().flatten().clone(memory_format=torch.contiguous_format)
            item = flat.view(torch.uint8).numpy(force=True)
        if isinstance(item, np.ndarray):
            return item.shape, zlib.crc32(item.tobytes())
        if depth == _DEEPEST or isinstance(item, torch.nn.Module | type | types.ModuleType):
            return None
        if isinstance(item, list | tuple | set | collections.deque):
            return [reading(each, depth + 1) for each in item]
        members = item if isinstance(item, Mapping) else getattr(item, "__dict__", {})
        return [reading(each, depth + 1) for each in members.values()]

    return {path: reading(item, 0) for path, item in _plain_attributes(module)}


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_meta
