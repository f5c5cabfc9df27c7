"""The disputed and unconfirmed claims about speed."""

from __future__ import annotations

import statistics
import time
from typing import Any

import numpy as np

from ..._errors import Error
from ...graph import Graph
from .check import Observation, Observations, check
from .trials import graph, inputs_for, kernel, observe_error, on_engine, simulated

_RUNS = 50


def _size(full: int) -> int:
    """The double computes on the CPU, and its times mean nothing, so it gets small programs."""
    return max(full // 32, 1) if simulated() else full


def _observe_time(subject: str, seconds: float) -> Observation:
    label = " (simulated)" if simulated() else ""
    return Observation(subject, "observed", f"{seconds * 1e3:.3g} ms{label}")


def _median_run(source: Graph) -> float:
    with on_engine(source, verbatim=True) as program:
        request = program.request()
        for name, array in inputs_for(program).items():
            request.inputs[name][...] = array
        times = []
        for _ in range(_RUNS):
            start = time.perf_counter()
            request.run()
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def _timed(subject: str, source: Graph) -> Observation:
    try:
        return _observe_time(subject, _median_run(source))
    except Error as error:
        return observe_error(subject, error)


def _projection(channels: int, positions: int, rows: int = 1) -> Graph:
    weight = kernel(channels, channels, 1, 1)
    return graph(lambda g, x: g.conv(x, weight=weight), (1, channels, rows, positions))


@check("queueing", "How much time does the queue save?")
def queueing() -> Observations:
    with on_engine(_projection(_size(256), 64), verbatim=True) as program:
        batches = [inputs_for(program)] * 200
        start = time.perf_counter()
        for batch in batches:
            program.run(batch)
        yield _observe_time("one at a time, each", (time.perf_counter() - start) / len(batches))
        with program.queue(depth=8) as queue:
            start = time.perf_counter()
            count = sum(1 for _ in queue.map(batches))
            yield _observe_time("8 in flight, each", (time.perf_counter() - start) / count)


@check("R52", "Is a 1x1 conv faster than a matmul by constant weights?")
def conv_or_matmul() -> Observations:
    channels, positions = _size(2048), _size(256)
    weight = kernel(channels, channels)
    yield _timed(f"conv, {channels} channels", _projection(channels, positions))
    yield _timed("matmul", graph(lambda g, x: g.matmul(x, weight), (1, 1, positions, channels)))


@check("R53", "At what size of operand does the speed drop?")
def memory_cliff() -> Observations:
    channels, positions = _size(512), _size(1024)
    for rows in (1, 2, 4, 8, 16, 32):
        megabytes = channels * positions * rows * 2 / 2**20
        yield _timed(f"conv over {megabytes:.2g} MiB", _projection(channels, positions, rows))


@check("R56", "Do int8 weights save time?")
def compressed_weights() -> Observations:
    channels = _size(4096)
    data = np.random.default_rng(0).integers(-127, 128, (channels, channels, 1, 1), np.int8)

    def project(g: Graph, x: Any) -> Any:
        weight = g.constexpr_affine_dequantize(
            quantized_data=data,
            zero_point=np.zeros(channels, np.int8),
            scale=np.full(channels, 2**-12, np.float16),
            axis=0,
        )
        return g.conv(x, weight=weight)

    yield _timed(f"fp16, {channels} channels", _projection(channels, 1))
    yield _timed("int8", graph(project, (1, channels, 1, 1)))


@check("R62", "How long do the programs take that the cost model rests on?")
def cost_model() -> Observations:
    channels = _size(256)
    weight = kernel(channels, channels, 3, 3)
    image = graph(lambda g, x: g.conv(x, weight=weight, pad_type="same"), (1, channels, 28, 28))
    yield _timed("floor: a tiny relu", graph(lambda g, x: g.relu(x), (1, 1, 1, 32)))
    yield _timed(f"peak: 3x3 conv, {channels} channels, 28x28", image)
    yield _timed(f"weights: {_size(2048)} channels, one position", _projection(_size(2048), 1))
    ports = (1, _size(1024), 8, 256)
    yield _timed(f"ports: relu over {ports}", graph(lambda g, x: g.relu(x), ports))
