"""The decoder's programs for one device."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._core import Request, Tensor
from .._program import Program
from ..graph._arrays import Array


class _Bound(NamedTuple):
    program: Program
    request: Request
    inputs: dict[str, Array]
    output: Array


class Specializations:
    """A program at one row and at one other length. On the engine each has its own weights."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._programs: dict[bool, tuple[dict[str, int], Program]] = {}
        self._bound: dict[int, _Bound] = {}
        self._earlier_cpu_runs = 0

    @property
    def cpu_runs(self) -> int:
        """The runs that the CPU answered in the engine's place."""
        return self._earlier_cpu_runs + sum(program.stats.cpu_runs for program in self.loaded)

    @property
    def loaded(self) -> list[Program]:
        return [program for _, program in self._programs.values()]

    def unbind(self) -> None:
        """Lets go of the states, but not of the CPU's packed weights."""
        self._bound.clear()

    def at(self, length: int, states: Mapping[str, Tensor]) -> _Bound:
        """`states` must be the same as before, unless `unbind` came in between."""
        if length in self._bound:
            return self._bound[length]
        shapes = {"length": length}
        if states:
            shapes["capacity"] = next(iter(states.values())).shape[1]
        is_step = length == 1
        self._bound = {n: bound for n, bound in self._bound.items() if (n == 1) != is_step}
        old_shapes, old = self._programs.get(is_step, ({}, None))
        program = old if old and old_shapes == shapes else self.program.specialize(shapes)
        if old and old is not program:
            self._earlier_cpu_runs += old.stats.cpu_runs
        self._programs[is_step] = shapes, program
        request = program.request(bind=states)
        inputs = {name: np.asarray(tensor) for name, tensor in request.inputs.items()}
        (output,) = map(np.asarray, request.outputs.values())
        self._bound[length] = bound = _Bound(program, request, inputs, output)
        return bound


class Runner:
    def __init__(self, body: Program, head: Program, chunk: int, engine: str = "") -> None:
        """`engine` is what to call it. It gets whole chunks, since each length is a compile."""
        self.body, self.head = Specializations(body), Specializations(head)
        self.chunk, self.engine = chunk, engine
        self._last: Program = body

    @property
    def device(self) -> str:
        """Where its last run was planned."""
        is_used = self.engine and (self.engine.startswith("emulated") or self._last.device == "ane")
        return self.engine if is_used else "cpu"

    def length_for(self, count: int, capacity: int) -> int:
        """Of the run that takes the first of `count` tokens."""
        most = min(self.chunk, capacity)
        if count == 1 or self.engine:
            return 1 if count == 1 else most
        return -(-count // -(-count // most))  # Even pieces, since each length is planned.

    def run_body(
        self, tokens: Array, start: int, rotation: Array, states: Mapping[str, Tensor]
    ) -> Array:
        """A view, which the next run overwrites. The last token pads the rows of `rotation`."""
        self._last, request, inputs, hidden = self.body.at(len(rotation), states)
        _write_padded(inputs["tokens"], tokens)
        inputs["start"][0] = start
        inputs["rotation"][...] = rotation
        request.run()
        return hidden[: len(tokens)]

    def run_head(self, hidden: Array) -> Array:
        """A view, which the next run overwrites."""
        count = len(hidden)
        _, request, inputs, logits = self.head.at(self.length_for(count, self.chunk), {})
        _write_padded(inputs["hidden"], hidden)
        request.run()
        return logits[:count]


def _write_padded(port: Array, rows: Array) -> None:
    port[: len(rows)] = rows
    if len(rows) < len(port):
        port[len(rows) :] = rows[-1]
