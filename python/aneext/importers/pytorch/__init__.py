"""Reads PyTorch models. Only this package imports torch."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..._core import Module
from ..._errors import CompileError, naming
from ..._kinds import kind_of
from ._comparing import compare_with_eager, run_eagerly
from ._converter import to_numpy
from ._exporting import export, feed_of, read_samples, size_of
from ._ports import convert


def read(model: Any, samples: Any) -> tuple[Module, Any]:
    """A module or an `ExportedProgram`, and the samples as the core takes them."""
    try:
        if isinstance(model, torch.export.ExportedProgram):
            return convert(model), pytree.tree_map_only(torch.Tensor, to_numpy, samples)
        if isinstance(model, torch.jit.ScriptModule):
            raise CompileError("TorchScript is not supported; give the module that it was made of")
        # What torch.compile returns wraps the module.
        module = getattr(model, "_orig_mod", model)
        calls = read_samples(module, samples)
        smallest = min(calls, key=size_of)
        eager = run_eagerly(module, smallest)  # Exporting can change a module's attributes.
        program = export(module, calls)
        feeds = [feed_of(program, call) for call in calls]
        takes_empty = any(x.size == 0 for feed in feeds for x in feed.values())
        converted = convert(program, takes_empty)
        compare_with_eager(eager, converted, feed_of(program, smallest))
        # Zeros give a module its shapes, but show no range.
        return converted, [feed for feed in feeds if any(x.any() for x in feed.values())] or None
    except CompileError as error:
        raise CompileError(f"cannot import {type(model).__name__}: {error}") from error.__cause__


def read_file(path: Path) -> Module:
    """A `.pt2` file. It may hold a pickle, which loading runs."""
    try:
        with path.open("rb") as stream:
            # PyTorch complains of a path with another suffix.
            program = torch.export.load(path if path.suffix == ".pt2" else stream)
    except Exception as error:
        kind = kind_of(path)
        cause = f"{kind} (PyTorch: {error})" if kind.is_other_than("pt2") else error
        message = f"{str(path)!r} is no program that torch.export.save wrote: {cause}"
        raise CompileError(message) from error
    with naming(path, "import"):
        return convert(program)
