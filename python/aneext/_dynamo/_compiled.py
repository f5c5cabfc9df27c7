"""One graph that `torch.compile` captured, as programs that hold its weights."""

from __future__ import annotations

import collections
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule

from .._errors import CompileError, Error, InputError, warn
from .._program import Program, compile
from ..graph._arrays import Array
from ..importers.pytorch import captured
from ._steps import steps_of

# Dynamo uses one graph for every layer of the same class, each with weights of its own.
_MOST_PROGRAMS = 128
_PROBES = 16
# PyTorch does not count every write to a buffer, so one that is compiled in is compared whole.
_LARGEST_BUFFER = 4096


def _checksum(array: Array) -> bytes:
    """Of every byte, at the speed of memory, which no hash of the standard library has."""
    lanes = 1021  # A prime, so that rows that change places change lanes.
    data = array.ravel("K").view(np.uint8)
    whole = data.size - data.size % (8 * lanes)
    sums = data[:whole].view(np.uint64).reshape(-1, lanes).sum(axis=0)
    return bytes(sums) + bytes(data[whole:])


class _Watch:
    """Tells whether a weight is still what a program was given."""

    def __init__(self, weight: torch.Tensor) -> None:
        self._weight = weakref.ref(weight)
        self._steps = steps_of(weight)
        self._seen = self._reading(weight)

    @staticmethod
    def _reading(weight: torch.Tensor) -> tuple[Any, ...]:
        bits = weight.detach().view(torch.int16) if weight.dtype == torch.bfloat16 else weight
        array = bits.numpy(force=True)
        # PyTorch counts no writes to a tensor that was made in inference mode.
        if weight.is_inference():
            return weight.data_ptr(), _checksum(array)
        # A write through `.data` leaves the version as it was, so some elements are read too.
        step = weight.numel() // _PROBES + 1 if isinstance(weight, torch.nn.Parameter) else 1
        return weight._version, weight.data_ptr(), array.flat[::step].tobytes()  # noqa: SLF001

    def holds(self, weight: torch.Tensor) -> bool:
        is_same = self._weight() is weight and steps_of(weight) == self._steps
        return is_same and self._reading(weight) == self._seen

    def is_alive(self) -> bool:
        return self._weight() is not None


class CompiledGraph:
    def __init__(self, module: GraphModule, options: dict[str, Any]) -> None:
        self._module = module
        self._options = options
        nodes = module.graph.find_nodes(op="placeholder")
        self._weights = [i for i, node in enumerate(nodes) if node.meta.get("is_weight")]
        self._programs: collections.OrderedDict[
            Any, tuple[captured.Captured, Program, list[_Watch]]
        ]
        self._programs = collections.OrderedDict()
        self._is_refused = False
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        return self.run(*arguments)

    def run(self, *arguments: Any) -> Any:
        with self._lock:
            try:
                found = None if self._is_refused else self._program_for(arguments)
            except CompileError as error:
                self._refuse(error)
                found = None
        if found is None:
            return self._module.forward(*arguments)
        model, program = found
        try:
            return model.results(program.run(model.feed(arguments)))
        except CompileError as error:  # Of new shapes.
            self._refuse(error)
            return self._module.forward(*arguments)
        except InputError as error:
            # Eager raises too, unless the cause is ours alone, as an integer past 32 bits is.
            results = self._module.forward(*arguments)
            self._refuse(error)
            return results

    def _refuse(self, error: Error) -> None:
        if self._options.get("device") == "ane" and not self._options.get("allow_cpu"):
            raise error
        self._is_refused = True
        warn(f"eager PyTorch takes a part of the model: {error}")

    def _program_for(self, arguments: Sequence[Any]) -> tuple[captured.Captured, Program]:
        self._weights = [
            i
            for i in self._weights
            if isinstance(arguments[i], torch.nn.Parameter)
            or arguments[i].numel() <= _LARGEST_BUFFER
        ]
        key = tuple(id(arguments[i]) for i in self._weights)
        if key in self._programs:
            model, program, watches = self._programs[key]
            pairs = zip(self._weights, watches, strict=True)
            changed = [i for i, watch in pairs if not watch.holds(arguments[i])]
            if not changed:
                self._programs.move_to_end(key)
                return model, program
            del self._programs[key]
            # A buffer that has changed once, such as a cache, will again.
            if buffers := {i for i in changed if not isinstance(arguments[i], torch.nn.Parameter)}:
                self._weights = [i for i in self._weights if i not in buffers]
                self._programs.clear()
                return self._program_for(arguments)
        for other, (*_, watches) in list(self._programs.items()):
            if len(self._programs) >= _MOST_PROGRAMS or not all(w.is_alive() for w in watches):
                del self._programs[other]
        model = captured.Captured(self._module, arguments, {*self._weights})
        program = compile(model.take_graph(), **self._options)
        self._programs[key] = model, program, [_Watch(arguments[i]) for i in self._weights]
        return model, program
