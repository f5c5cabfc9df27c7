"""Whether a program does what its module does. `torch.export` cannot see all that Python can."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ... import _core
from ..._errors import Error, warn
from ._attributes import snapshot, twin_of
from ._converter import to_numpy
from ._exporting import Arguments

# The second shows what the first left behind.
_RUNS = 2
_LARGEST_ERROR = 0.05
# A mask is at least this large, and would hide any error in the other elements.
_LEAST_MASK = 512


class Run(NamedTuple):
    outputs: list[Any]
    attributes: dict[str, Any]  # As the run left them.


def run_eagerly(module: torch.nn.Module, call: Arguments) -> list[Run]:
    """On a twin, with the same random numbers each time. There are none if it cannot run."""
    runs = []
    # The sample may be zeros that only give shapes, and not every module can be copied.
    with contextlib.suppress(Exception), torch.no_grad():
        twin = twin_of(module)
        for _ in range(_RUNS):
            positional, named = pytree.tree_map_only(torch.Tensor, torch.clone, call)
            with torch.random.fork_rng(devices=[]):
                leaves = pytree.tree_leaves(twin(*positional, **named))
            kept = [x for x in leaves if x is not None and not isinstance(x, str)]
            runs.append(Run([np.array(to_numpy(torch.as_tensor(x))) for x in kept], snapshot(twin)))
    return runs


def _own_runs(converted: _core.Module, feed: dict[str, Any]) -> list[dict[str, Any]]:
    shapes = {name: array.shape for name, array in feed.items()}
    off = dict.fromkeys(("allow_cpu", "verbatim", "verify", "cache"), False)
    source = _core.Source(converted)
    program = source.compile(device="cpu", shapes=shapes, emulate=None, threads=0, **off)
    if not any(param.is_state for param in converted.function()[0].params):
        return [program.run(feed)] * _RUNS
    request, runs = program.request(), []
    for name, array in feed.items():
        request.inputs[name][...] = array
    for _ in range(_RUNS):
        request.run()
        runs.append({name: np.array(tensor) for name, tensor in request.outputs.items()})
    return runs


def _differ(got: Any, expected: Any) -> bool:
    if got.shape != expected.shape:
        return True
    sizes = np.abs(expected.astype(float))
    ordinary, large = sizes[sizes < _LEAST_MASK], sizes[sizes >= _LEAST_MASK]
    # A mask stands far above the rest. One small number among large ones may be so by chance.
    has_mask = np.count_nonzero(ordinary) > 1 and (large > 16 * ordinary.max()).all()
    parts = [sizes < _LEAST_MASK] if has_mask else []
    for part in [np.isfinite(expected), *parts]:
        right = expected[part].astype(float)
        if not np.linalg.norm(got[part] - right) <= _LARGEST_ERROR * np.linalg.norm(right) + 1e-4:
            return True
    return False


def _changing_attributes(eager: list[Run]) -> list[str]:
    """What only the first run changes is a cache, or a record of the latest result."""
    if len(eager) < _RUNS:
        return []
    first, last = eager[0].attributes, eager[-1].attributes
    return [name for name in last if last[name] != first.get(name)]


def compare_with_eager(eager: list[Run], converted: _core.Module, feed: dict[str, Any]) -> None:
    """Warns if they differ on this sample, or may in a later call."""
    if changed := _changing_attributes(eager):
        return warn(
            f"each call changes the attribute {changed[0]!r}, which the program holds fixed, so "
            "what depends on it differs from eager PyTorch's; keep state in a buffer, and change "
            "that in place"
        )
    if any(op.has(_core.Trait.RANDOM) for op in converted.function()[0].ops):
        return
    try:
        own = _own_runs(converted, feed)
    except Error:
        return  # The sample may be zeros that only give shapes. A real one raises again later.
    for count, (outputs, expected) in enumerate(zip(own, eager, strict=False), 1):
        for (name, got), right in zip(outputs.items(), expected.outputs, strict=False):
            if _differ(got, right):
                return warn(
                    f"output {name!r} differs from eager PyTorch's in run {count} on a "
                    "sample. torch.export does not see changes to plain attributes or to `.data`; "
                    "keep state in a buffer, and change that in place"
                )
