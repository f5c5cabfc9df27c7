"""Timing a loaded program."""

from __future__ import annotations

import itertools
import os
import statistics
import time
from collections.abc import Callable

import numpy as np

from ..._core import Request
from ..._errors import Error
from ..._program import Program
from ...graph import Graph
from .._arrays import Arrays
from .._synthetic import inputs_for
from .experiment import Bench, Reading

# The most that a queue hands the engine by default.
_ENGINE_DEPTH = 8


def time_once(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_runs(call: Callable[[], object], seconds: float, fewest: int = 3) -> list[float]:
    """The time of each call in about `seconds`, after a tenth as long to warm up (R48).

    To reach `fewest` calls, it takes up to five times as long.
    """
    warm = time.perf_counter() + seconds / 10
    call()
    while time.perf_counter() < warm:
        call()
    start, times = time.perf_counter(), [time_once(call)]
    while (spent := time.perf_counter() - start) < seconds or (
        len(times) < fewest and spent < 5 * seconds
    ):
        times.append(time_once(call))
    return times


def filled_request(program: Program, inputs: Arrays) -> Request:
    request = program.request()
    for name, array in inputs.items():
        request.inputs[name][...] = array
    return request


def latency(bench: Bench, source: Graph, *, verbatim: bool = False) -> Reading:
    """The median milliseconds of a request, which copies nothing."""
    with bench.compile(source, verbatim=verbatim) as program:
        request = filled_request(program, inputs_for(program))
        times = time_runs(request.run, bench.seconds)
        output = np.asarray(request.outputs["y"])
        # The engine can skip zeros, so the time of a broken program would flatter it.
        if not (np.isfinite(output).all() and output.any()):
            raise Error("the output is all zero or not finite, so its time means nothing")
    return Reading(statistics.median(times) * 1e3, {"runs": len(times)})


def throughput(program: Program, inputs: Arrays, depth: int, seconds: float) -> Reading:
    """Runs per second through a queue, with the arrays copied in and out."""

    def until(end: float) -> Callable[[int], bool]:
        return lambda count: count < 2 * depth or time.perf_counter() < end

    with program.queue(depth=depth) as queue:
        for _ in queue.map(itertools.repeat(inputs, depth)):  # Allocates the slots' tensors.
            pass
        start = time.perf_counter()
        turns = itertools.takewhile(until(start + seconds), itertools.count())
        runs = sum(1 for _ in queue.map(inputs for _ in turns))
        spent = time.perf_counter() - start
    details = {"ms": spent / runs * 1e3, "runs": runs}
    if any(segment.device == "ane" for segment in program.placement):
        # Opening the queue has checked the setting.
        details["engine depth"] = min(
            depth, int(os.environ.get("ANEEXT_ENGINE_DEPTH") or _ENGINE_DEPTH)
        )
    return Reading(runs / spent, details)
