"""The experiments on how one program is compiled and called: the user's model, or a made-up one."""

from __future__ import annotations

import contextlib
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..._errors import InputError
from ..._program import Program
from ...graph import Graph
from .._arrays import Arrays
from .._synthetic import convs, graph, kernel
from . import power
from .experiment import Bench, Case, Cases, Experiment, Reading, Skipped
from .timing import filled_request, throughput, time_once, time_runs

# A deeper queue of a large model would take minutes to fill, or all the memory.
_QUEUE_SECONDS = 10.0
_QUEUE_BYTES = 2**30


def _small(bench: Bench) -> Graph:
    return convs(bench.size(256), 1, 64)


def _ways_to_run(program: Program, inputs: Arrays) -> dict[str, Callable[[], object]]:
    """The cheapest last."""
    ways: dict[str, Callable[[], object]] = {"call": partial(program.run, inputs)}
    # A program whose shapes depend on its inputs' values has no requests.
    with contextlib.suppress(InputError):
        ways["request"] = filled_request(program, inputs).run
    return ways


def _latency(bench: Bench) -> Cases:
    with bench.subject(partial(_small, bench)) as (program, inputs):
        for name, call in _ways_to_run(program, inputs).items():
            times = [seconds * 1e3 for seconds in time_runs(call, 2 * bench.seconds, 100)]
            for label, percent in (("min", 0), ("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)):
                yield Case(name, label, partial(_percentile, times, percent))


def _percentile(times: list[float], percent: int) -> Reading:
    needed = 100 // (100 - percent) if percent < 100 else 1
    if len(times) < needed:
        raise Skipped(f"needs {needed} runs, and there were {len(times)}; raise --seconds")
    return Reading(float(np.percentile(times, percent)), {"runs": len(times)})


def _queue(bench: Bench) -> Cases:
    with bench.subject(partial(_small, bench)) as (program, inputs):
        arrays = [*inputs.values(), *program.run(inputs).values()]
        size = sum(array.nbytes for array in arrays)
        times = time_runs(partial(program.run, inputs), bench.seconds)
        each = statistics.mean(times)

        def queued(depth: int) -> Reading:
            if depth > 1 and depth * size > _QUEUE_BYTES:
                raise Skipped("its tensors would take over 1 GiB")
            if depth > 1 and depth * each > _QUEUE_SECONDS * max(bench.seconds, 0.1):
                raise Skipped(f"needs --seconds {math.ceil(depth * each / _QUEUE_SECONDS)}")
            return throughput(program, inputs, depth, bench.seconds)

        yield Case("no queue", 1, lambda: Reading(1 / each, {"ms": each * 1e3, "runs": len(times)}))
        for depth in bench.depths:
            yield Case("queue", depth, partial(queued, depth))


@contextlib.contextmanager
def _empty_cache() -> Iterator[None]:
    """Leaves the user's cache as it was."""
    before = os.environ.get("ANEEXT_CACHE_DIR")
    with tempfile.TemporaryDirectory(prefix="aneext-bench-") as folder:
        os.environ["ANEEXT_CACHE_DIR"] = folder
        try:
            yield
        finally:
            del os.environ["ANEEXT_CACHE_DIR"]
            os.environ.update({} if before is None else {"ANEEXT_CACHE_DIR": before})


def _compile(bench: Bench) -> Cases:
    channels = bench.size(256)
    times: dict[tuple[str, str], list[float]] = {}
    with _empty_cache():
        for _ in range(1 if bench.quick else 3):
            # Weights that no earlier run had, whatever Apple's daemon remembers.
            weight = np.random.default_rng().permutation(kernel(channels, channels, 1, 1))
            source = graph(partial(lambda w, g, x: g.conv(x, w), weight), (1, channels, 1, 64))
            for first in (True, False):
                start = time.perf_counter()
                with bench.compile(source, cache=True) as program:
                    whole, stats = time.perf_counter() - start, program.stats
                series = "cached" if stats.cache_hit else "cold" if first else "again, uncached"
                parts = {"compile": stats.compile_time, "load": stats.load_time, "in all": whole}
                for part, seconds in parts.items():
                    times.setdefault((series, part), []).append(seconds * 1e3)
    for (series, part), found in times.items():
        yield Case(series, part, partial(Reading, statistics.median(found), {"runs": len(found)}))


def _idle(bench: Bench) -> Cases:
    with bench.subject(partial(_small, bench)) as (program, inputs):
        call = partial(program.run, inputs)

        def after(pause: float) -> Reading:
            warm = statistics.median(time_runs(call, bench.seconds / 4))
            time.sleep(pause)
            return Reading(time_once(call) * 1e3, {"warm ms": warm * 1e3})

        for pause in (0.001, 0.01) if bench.quick else (0.01, 0.1, 0.5, 1, 2, 5, 10):
            yield Case("first call", pause, partial(after, pause))


def _energy(bench: Bench) -> Cases:
    power.require_rights()
    busy = partial(convs, bench.size(512), 1, bench.size(2048), layers=bench.size(32))
    with bench.subject(busy) as (program, inputs):
        *_, call = _ways_to_run(program, inputs).values()
        call()
        watts, each = power.measure(call, 3 * bench.seconds)

    def read(rail: str) -> Reading:
        if rail not in watts:
            raise Skipped(f"powermetrics reports no {rail} power on this machine")
        return Reading(watts[rail], {"mJ per run": watts[rail] * each * 1e3, "ms": each * 1e3})

    for rail in ("ANE", "CPU") if bench.device == "ane" else ("CPU",):
        yield Case("whole machine", rail, partial(read, rail))


LATENCY = Experiment("latency", "How long does one run take?", "percentile", "ms", _latency)
QUEUE = Experiment("queue", "What does a deeper queue gain?", "depth", "runs/s", _queue)
COMPILE = Experiment("compile", "What does the compile cache save?", "step", "ms", _compile)
IDLE = Experiment("idle", "How slow is the first call after a pause?", "pause, s", "ms", _idle)
ENERGY = Experiment("energy", "What power does continuous work draw?", "rail", "W", _energy)
