"""The fp32 master weights, and the CPU programs that work on them and on their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._core import Request, Tensor
from .._errors import Error
from .._program import Program, compile
from ..graph import Graph, Value
from ..graph._arrays import Array
from ._optimizers import Optimizer

Tensors = Sequence[Tensor]
"""One for each weight, in order."""

MASTER = "parameter"
ACCUMULATED = "accumulated"


class Sizes(NamedTuple):
    """Of a set of gradients."""

    peak: float
    norm: float
    norms: Array  # One for each weight.


class Weights:
    """Each method that takes tensors binds them to a compiled program, and returns its runner."""

    def __init__(
        self,
        initial: Mapping[str, Array],
        optimizer: Optimizer,
        accumulates: bool,
        threads: int | None,
    ) -> None:
        self.names = list(initial)
        self._shapes = [array.shape for array in initial.values()]
        self._optimizer = optimizer
        self._threads = threads
        self._programs: dict[tuple[str, str], Program] = {}
        roles = [MASTER, *optimizer._moments(), *([ACCUMULATED] if accumulates else [])]
        self.tensors = {
            role: [Tensor(shape, "float32", device="cpu") for shape in self._shapes]
            for role in roles
        }
        for name, view in self.views(MASTER).items():
            view[...] = initial[name]

    def views(self, role: str) -> dict[str, Array]:
        return dict(zip(self.names, map(np.asarray, self.tensors[role]), strict=True))

    def close(self) -> None:
        for program in self._programs.values():
            program.close()

    def publisher(self, targets: Tensors) -> Callable[[], None]:
        """Rounds the master weights into fp16 `targets`, and raises if one does not fit."""

        def build(g: Graph) -> None:
            weights = self._inputs(g, MASTER, "float32")
            for index, weight in enumerate(weights):
                g.output(f"given{index}", weight.astype(targets[0].dtype))
            g.output("peaks", g.stack([g.reduce_max(abs(x)) for x in weights], axis=0))

        request = self._request("publish", build, targets, [MASTER])
        peaks = np.asarray(request.outputs["peaks"])

        def publish() -> None:
            request.run()
            # The engine makes no NaN, so infinite weights can give a loss that looks perfect.
            if not peaks.max() <= np.finfo(np.float16).max:
                raise Error(
                    f"the weight {self.names[peaks.argmax()]!r} has reached {peaks.max():.3g}, "
                    "which fp16 cannot hold; start again with a lower learning rate"
                )

        return publish

    def measurer(self, gradients: Tensors) -> Callable[[], Sizes]:
        def build(g: Graph) -> None:
            values = self._inputs(g, "given", gradients[0].dtype)
            g.output("squares", g.stack([g.reduce_sum_square(x) for x in values], axis=0))
            # Only fp16 has a ceiling to stay under; the norm shows any infinity or NaN.
            peaks = [g.reduce_max(abs(x)) for x in values if gradients[0].dtype == "float16"]
            g.output("peaks", g.stack(peaks or [np.float32(0)], axis=0))

        request = self._request("measure", build, gradients, [])
        squares, peaks = (np.asarray(request.outputs[name]) for name in ("squares", "peaks"))

        def measure() -> Sizes:
            request.run()
            norm = math.sqrt(squares.sum(dtype=np.float64))
            peak = float(peaks.max()) if math.isfinite(norm) else math.inf
            return Sizes(peak, norm, np.sqrt(squares))

        return measure

    def accumulator(self, gradients: Tensors) -> Callable[[float], None]:
        """Adds a factor times `gradients` to the accumulated ones."""

        def build(g: Graph) -> None:
            factor = g.input("factor", ())
            for index, gradient in enumerate(self._inputs(g, "given", gradients[0].dtype)):
                state = g.state(f"{ACCUMULATED}{index}", self._shapes[index], "float32")
                g.write_state(state, g.read_state(state) + gradient * factor)

        request = self._request("accumulate", build, gradients, [ACCUMULATED])
        return lambda factor: _run(request, {"factor": factor})

    def updater(self, gradients: Tensors) -> Callable[[float, int], None]:
        """Makes the optimiser's update of that number, from a factor times `gradients`."""
        optimizer = self._optimizer
        roles = [MASTER, *optimizer._moments()]

        def build(g: Graph) -> None:
            scalars = {name: g.input(name, ()) for name in ["factor", *optimizer._scalars(0)]}
            for index, gradient in enumerate(self._inputs(g, "given", gradients[0].dtype)):
                states = {r: g.state(f"{r}{index}", self._shapes[index], "float32") for r in roles}
                values = {role: g.read_state(state) for role, state in states.items()}
                scaled = gradient * scalars["factor"]
                values[MASTER] = optimizer._update(values[MASTER], scaled, values, scalars)
                for role, state in states.items():
                    g.write_state(state, values[role])

        request = self._request("update", build, gradients, roles)
        return lambda factor, done: _run(request, {"factor": factor, **optimizer._scalars(done)})

    def _inputs(self, g: Graph, role: str, dtype: object) -> list[Value]:
        declared = (g.input(f"{role}{i}", shape, dtype) for i, shape in enumerate(self._shapes))
        return [x if x.dtype == "float32" else x.astype("float32") for x in declared]

    def _request(
        self, job: str, build: Callable[[Graph], None], given: Tensors, roles: Sequence[str]
    ) -> Request:
        key = (job, str(given[0].dtype))
        if key not in self._programs:
            graph = Graph()
            build(graph)
            self._programs[key] = compile(graph, device="cpu", threads=self._threads)
        groups = {"given": given, **{role: self.tensors[role] for role in roles}}
        bound = {f"{role}{i}": t for role, group in groups.items() for i, t in enumerate(group)}
        return self._programs[key].request(bind=bound)


def _run(request: Request, scalars: Mapping[str, float]) -> None:
    for name, value in scalars.items():
        request.inputs[name][...] = value
    request.run()
