"""A module and its samples, through `torch.export`."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import Dim, ExportedProgram, _patches
from torch.fx.experimental import _config as symbolic_config
from torch.utils import _pytree as pytree

from ..._errors import CompileError, InputError
from ._converter import to_numpy
from ._ports import input_names

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _arguments(sample: Any) -> Arguments:
    if isinstance(sample, Mapping):
        return (), dict(sample)
    return sample if isinstance(sample, tuple) else (sample,), {}


def _as_tensor(item: Any) -> Any:
    """NumPy's floats are float64 unless one asks, and a model's are not."""
    if not isinstance(item, np.ndarray | np.generic):
        return item
    return torch.tensor(item, dtype=torch.float32 if item.dtype == np.float64 else None)


def _in_declared_order(module: torch.nn.Module, sample: Any) -> Arguments:
    positional, named = pytree.tree_map(_as_tensor, _arguments(sample))
    try:
        signature = inspect.signature(module.forward)
        signature.bind(*positional, **named)
    except TypeError as error:
        raise InputError(
            f"a sample does not suit {type(module).__name__}.forward: {error}"
        ) from None
    declared = {name: named[name] for name in signature.parameters if name in named}
    return positional, declared | named


def _differing_axes(leaves: Sequence[Any]) -> dict[int, Any]:
    first = leaves[0]
    if not isinstance(first, torch.Tensor):
        if any(type(leaf) is not type(first) or leaf != first for leaf in leaves):
            raise InputError(
                f"samples differ in {first!r}, which is no tensor and so is compiled in"
            )
        return {}
    if any(not isinstance(leaf, torch.Tensor) or leaf.ndim != first.ndim for leaf in leaves):
        raise InputError("samples must agree in the ranks of their tensors")
    sizes = zip(*(leaf.shape for leaf in leaves), strict=True)
    return {axis: Dim.DYNAMIC for axis, seen in enumerate(sizes) if len(set(seen)) > 1}


@contextlib.contextmanager
def _free_sizes() -> Iterator[None]:
    # With the first, a branch on whether a size is 1 becomes a condition, which calls must meet.
    # Without the others, a recurrent layer fixes its length.
    config: Any = symbolic_config
    patches: Any = _patches
    with (
        config.patch(backed_size_oblivious=True),
        patches.register_lstm_while_loop_decomposition(),
        patches.register_gru_while_loop_decomposition(),
    ):
        yield


def _naming_keywords(module: torch.nn.Module, named: Mapping[str, Any]) -> torch.nn.Module:
    """torch.export gives no free size to what `**kwargs` takes, so a twin's signature names it."""
    declared = inspect.signature(module.forward).parameters
    extra = [name for name in named if name not in declared]
    if not extra or "forward" in vars(module):
        return module
    twin: Any = copy.copy(module)
    forward: Any = functools.partial(type(module).forward, twin)
    kept = [each for each in declared.values() if each.kind != each.VAR_KEYWORD]
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in extra]
    forward.__signature__ = inspect.Signature([*kept, *added])
    twin.forward = forward
    return twin  # type: ignore[no-any-return]


def read_samples(module: torch.nn.Module, samples: Any) -> list[Arguments]:
    if not isinstance(samples, list | tuple) or not samples:
        raise InputError("a torch.nn.Module needs a list of typical inputs, as samples=[(x,)]")
    return [_in_declared_order(module, sample) for sample in samples]


def size_of(call: Arguments) -> int:
    return sum(x.numel() for x in pytree.tree_leaves(call) if isinstance(x, torch.Tensor))


def export(module: torch.nn.Module, calls: list[Arguments]) -> ExportedProgram:
    """A dimension is free if the samples differ in it."""
    flat = [pytree.tree_flatten(call) for call in calls]
    if any(spec != flat[0][1] for _, spec in flat):
        raise InputError("the samples must all give the same arguments")
    columns = list(zip(*(leaves for leaves, _ in flat), strict=True))
    # PyTorch would take a size of 1 to be fixed, or one tensor given twice to be one input.
    largest = pytree.tree_leaves(max(calls, key=size_of))
    example = [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in largest]
    free: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for leaf, column in zip(example, columns, strict=True):
        if axes := _differing_axes(column):
            free[leaf] = axes
    positional, named = pytree.tree_unflatten(example, flat[0][1])
    if len(free):
        module = _naming_keywords(module, named)
    try:
        with _free_sizes() if len(free) else contextlib.nullcontext(), torch.no_grad():
            program = torch.export.export(
                module, positional, named, dynamic_shapes=free if len(free) else None, strict=False
            )
    except Exception as error:
        raise CompileError(f"torch.export fails: {error}") from error
    return program


def feed_of(program: ExportedProgram, call: Arguments) -> dict[str, Any]:
    """Arrays by the names of the inputs."""
    pairs = zip(input_names(program), pytree.tree_leaves(call), strict=True)
    return {name: to_numpy(x) for name, x in pairs if isinstance(x, torch.Tensor)}
