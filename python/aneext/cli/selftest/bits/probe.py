"""What a probe is."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._program import Program, compile
from ....graph import Graph
from ..._synthetic import graph
from .draws import Halves


class Probe(NamedTuple):
    subject: str
    build: Callable[..., Any]
    """Takes a graph, a value for each input, and the weights by name."""
    inputs: Sequence[Halves]
    weights: Mapping[str, NDArray[Any]] = {}
    channels: int | None = None
    """How many of the output's channels are kept, if not all."""

    def graph(self) -> Graph:
        shapes = [array.shape for array in self.inputs]
        return graph(lambda g, *inputs: self.build(g, *inputs, **self.weights), *shapes)

    def digest(self) -> str:
        """Tells whether a probe that is rebuilt has the operands of the one that was recorded."""
        digest = hashlib.sha256()
        for array in [*self.inputs, *self.weights.values()]:
            digest.update(f"{array.dtype.name}{list(array.shape)}".encode() + array.tobytes())
        return digest.hexdigest()[:16]

    def output_of(self, program: Program) -> Halves:
        return np.asarray(program(*self.inputs))[:, : self.channels]

    def emulate(self, chip: str) -> Halves:
        with compile(self.graph(), emulate=chip, verbatim=True) as program:
            return self.output_of(program)


def op(kind: str, **options: Any) -> Callable[..., Any]:
    """Builds a probe of one op."""
    return lambda g, *inputs, **weights: getattr(g, kind)(*inputs, **weights, **options)
