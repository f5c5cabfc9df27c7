"""What an experiment is, and the conditions that it runs under."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ..._errors import Error
from ..._program import Program, compile
from ...graph import Graph
from .._arrays import Arrays
from .._synthetic import inputs_for

DEPTHS = (1, 2, 4, 8, 16, 32, 64, 127)

Subject: TypeAlias = tuple[Program, Arrays]


class Skipped(Exception):
    """Why something is not measured. It is no failure."""


@dataclass
class Reading:
    value: float
    """In the experiment's unit."""
    details: dict[str, float] = field(default_factory=dict)


@dataclass
class Case:
    """One point of an experiment. `read` may raise `Error` or `Skipped`."""

    series: str
    x: float | str
    read: Callable[[], Reading]


Cases: TypeAlias = Iterator[Case]


@dataclass(frozen=True)
class Bench:
    device: str
    """Either "ane" or "cpu", never "auto", so that nothing falls back unseen."""
    seconds: float
    """How long each point is timed."""
    quick: bool = False
    threads: int | None = None
    depths: Sequence[int] = DEPTHS
    model: Subject | None = None

    def size(self, full: int) -> int:
        return max(full // 16, 1) if self.quick else full

    def compile(self, source: Graph, *, verbatim: bool = False, cache: bool = False) -> Program:
        """Without `verify`, which would outlast the experiment, or a guard that runs on the CPU."""
        return compile(
            source,
            device=self.device,
            verbatim=verbatim and self.device == "ane",
            verify=False,
            guard=False,
            threads=self.threads,
            cache=cache,
        )

    @contextlib.contextmanager
    def subject(self, otherwise: Callable[[], Graph]) -> Iterator[Subject]:
        """The user's model and its inputs, if there is one."""
        if self.model is not None:
            yield self.model
            return
        with self.compile(otherwise()) as program:
            yield program, inputs_for(program)


@dataclass
class Point:
    series: str
    x: float | str
    value: float | None = None
    details: dict[str, float] = field(default_factory=dict)
    skipped: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Experiment:
    name: str
    question: str
    x: str
    unit: str
    cases: Callable[[Bench], Cases]

    def run(self, bench: Bench, announce: Callable[[str], None] = lambda _: None) -> list[Point]:
        """A case that fails costs only its own point."""
        points: list[Point] = []
        try:
            for case in self.cases(bench):
                announce(f"{case.series}, {case.x}")
                points.append(point := Point(case.series, case.x))
                try:
                    point.value, point.details = dataclasses.astuple(case.read())
                except (Skipped, Error, MemoryError) as error:
                    _explain(point, error)
        except (Skipped, Error, MemoryError) as error:
            points.append(point := Point("", ""))
            _explain(point, error)
        return points


def _explain(point: Point, error: Exception) -> None:
    if isinstance(error, Skipped):
        point.skipped = str(error)
    else:
        point.error = str(error) or type(error).__name__
