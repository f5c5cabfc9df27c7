"""What a call costs, beside ONNX Runtime and OpenVINO.

The program is `y = x + x` on 128 values, so the time is all overhead. Each call is timed alone, one
reading of the clock included. Everything is measured again beside a Python thread that spins.
Whoever gives up the GIL there may wait 5 ms to get it back, and how often that happens varies
widely between runs. aneext keeps the GIL through a CPU program of a few microseconds, and releases
it around any other, and around every run on the engine.

Under `scripts/with-double`, the script also runs the engine's backend against the test double, with
the guard on. Those figures are simulated: they show what aneext adds, and say nothing of the Neural
Engine's own speed. The double computes nothing while single calls are timed. Behind the queue it
takes 100 µs for a request, and idles if the queue's thread waits too long for a core.
"""

import argparse
import asyncio
import contextlib
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from peers import onnxruntime_session
from report import Report, Row, parse_args
from timing import Call

import aneext

SHAPE = (1, 4, 1, 32)
ROUNDS = 5
PERCENTILES = (50, 99, 99.9)
LATENCY_UNITS = {"Call": "text", **{f"p{p}": "s" for p in PERCENTILES}, "Samples": "count"}
LEAST_REQUESTS = 254  # In a round, so that every queue fills.
SERVICE_SECONDS = 100e-6
ENGINE_DEPTHS = (8, 127)

X = np.random.default_rng(0).integers(-99, 99, SHAPE).astype(np.float32)
Y = X + X

Stream = Callable[[int], Sequence[Any]]
"""Queues so many requests, and returns all their results."""


def compile_ours(device: str, dtype: str) -> aneext.Program:
    graph = aneext.Graph()
    x = graph.input("x", SHAPE, dtype)
    graph.output("y", x + x)
    return aneext.compile(graph, device=device)


def onnx_model() -> bytes:
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE) for name in "xy")
    graph = helper.make_graph([helper.make_node("Add", ["x", "x"], ["y"])], "tiny", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def ort_calls() -> dict[str, Call]:
    """The counterparts of `our_calls`, in the same order."""
    session = onnxruntime_session(onnx_model(), 1)
    out = np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cpu", 0, np.float32, SHAPE, out.ctypes.data)
    session.run_with_iobinding(binding)
    feed = {"x": X}
    assert np.array_equal(out, Y) and np.array_equal(session.run(["y"], feed)[0], Y)
    return {
        "ONNX Runtime, bound": lambda out=out: session.run_with_iobinding(binding),  # type: ignore[misc]
        "ONNX Runtime `run`": lambda: session.run(["y"], feed),
    }


def our_calls(program: aneext.Program) -> dict[str, Call]:
    request = program.request()
    request.inputs["x"][...] = X
    request.run()
    assert np.array_equal(request.outputs["y"], Y) and np.array_equal(program(X), Y)
    return {"`request.run()`": lambda: request.run(), "`program(x)`": lambda: program(X)}


def ort_stream() -> Stream:
    session = onnxruntime_session(onnx_model(), 2)  # run_async needs a thread of its own.
    feed = {"x": X}

    def stream(count: int) -> list[Any]:
        results: list[Any] = []
        finished = threading.Event()

        def collect(outputs: list[Any], _data: object, _error: str) -> None:
            results.append(outputs[0])
            if len(results) == count:
                finished.set()

        for _ in range(count):
            session.run_async(["y"], feed, collect, None)
        finished.wait()
        return results

    return stream


def openvino_stream() -> Stream:
    import openvino

    core = openvino.Core()
    # On so small a model, the throughput hint and shallower queues are slower.
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    model = core.compile_model(core.read_model(onnx_model()), "CPU", settings)
    queue = openvino.AsyncInferQueue(model, 127)
    queue.set_callback(lambda request, out: out.append(request.get_output_tensor(0).data.copy()))

    def stream(count: int) -> list[Any]:
        results: list[Any] = []
        for _ in range(count):
            queue.start_async(X, results, share_inputs=True)
        queue.wait_all()
        return results

    return stream


def our_streams(queue: aneext.Queue) -> dict[str, Stream]:
    def futures(count: int) -> list[Any]:
        return [future.result() for future in [queue.submit(X) for _ in range(count)]]

    def callbacks(count: int) -> list[Any]:
        results: list[Any] = []

        def collect(future: Any) -> None:
            results.append(future.result())

        for _ in range(count):
            queue.submit(X).add_done_callback(collect)
        queue.drain()
        return results

    async def tasks(count: int) -> list[Any]:
        work = iter(range(count))
        results: list[Any] = []

        async def worker() -> None:
            for _ in work:
                results.append(await queue.run(X))

        await asyncio.gather(*(worker() for _ in range(min(count, 127))))
        return results

    loop = asyncio.new_event_loop()
    return {
        "`submit`, then `result()`": futures,
        "`submit` with a callback": callbacks,
        "`map`": lambda count: list(queue.map([X] * count)),
        "`await run`, from 127 tasks": lambda count: loop.run_until_complete(tasks(count)),
    }


def time_each(call: Call, seconds: float) -> list[int]:
    """The nanoseconds of each call, one reading of the clock included."""
    clock = time.perf_counter_ns
    samples = []
    end = clock()
    until = end + int(seconds * 1e9)
    while end < until:
        start = clock()
        call()
        end = clock()
        samples.append(end - start)
    return samples


def sample_in_turns(calls: Mapping[str, Call], seconds: float) -> dict[str, list[int]]:
    samples: dict[str, list[int]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            call()
            samples[name] += time_each(call, seconds / ROUNDS)
    return samples


def latency_rows(samples: Mapping[str, Sequence[int]]) -> list[Row]:
    return [
        [name, *np.percentile(times, PERCENTILES) / 1e9, len(times)]
        for name, times in samples.items()
    ]


def rates_in_turns(streams: Mapping[str, Stream], seconds: float) -> dict[str, float]:
    """Median requests a second. Each round's size comes from the rate of the one before."""
    rates: dict[str, list[float]] = {name: [] for name in streams}
    counts = dict.fromkeys(streams, LEAST_REQUESTS)
    for _ in range(1 + ROUNDS):
        for name, stream in streams.items():
            time.sleep(0.01)  # The last contender's threads stop spinning.
            start = time.perf_counter()
            results = stream(counts[name])
            rates[name].append(counts[name] / (time.perf_counter() - start))
            assert len(results) == counts[name] and np.array_equal(results[-1], Y)
            counts[name] = max(LEAST_REQUESTS, int(rates[name][-1] * seconds / ROUNDS))
    return {name: statistics.median(values[1:]) for name, values in rates.items()}


def report_calls(report: Report, program: aneext.Program, seconds: float, setting: str) -> None:
    ours, theirs = our_calls(program), ort_calls()
    samples = sample_in_turns({**ours, **theirs, "An empty call": lambda: None}, seconds)
    ratios = {
        name: statistics.median(samples[peer]) / statistics.median(samples[name])
        for name, peer in zip(ours, theirs, strict=True)
    }
    rows = [[*row, ratios.get(row[0])] for row in latency_rows(samples)]
    report.table(f"One call{setting}", LATENCY_UNITS | {"Times as fast": "ratio"}, rows)


def report_queues(report: Report, program: aneext.Program, seconds: float, setting: str) -> None:
    peers = {
        "ONNX Runtime `run_async`": ort_stream(),
        "OpenVINO `AsyncInferQueue`": openvino_stream(),
    }
    with program.queue() as queue:
        streams = {**our_streams(queue), **peers}
        rates = rates_in_turns(streams, seconds)
        best = max(rates[name] for name in peers)
        report.table(
            f"Queued requests, with their results delivered{setting}",
            {"Queue": "text", "Requests a second": "1/s", "Times as fast": "ratio"},
            [[name, rate, None if name in peers else rate / best] for name, rate in rates.items()],
        )
        alone = {
            name: lambda one=streams[name]: one(1) for name in ["`submit`, then `result()`", *peers]
        }
        rows = latency_rows(sample_in_turns(alone, seconds / 2))
        report.table(f"One queued request, there and back{setting}", LATENCY_UNITS, rows)


def utilization_row(double: Any, program: aneext.Program, depth: int, seconds: float) -> Row:
    with mock.patch.dict(os.environ, ANEEXT_ENGINE_DEPTH=str(depth)), program.queue() as queue:
        stream = our_streams(queue)["`submit`, then `result()`"]
        stream(256)
        busy, start = double.count("busy_nanoseconds"), time.perf_counter_ns()
        count = len(stream(max(256, int(2 * seconds / SERVICE_SECONDS))))
        busy, elapsed = double.count("busy_nanoseconds") - busy, time.perf_counter_ns() - start
    return [depth, busy / count / 1e9, busy / elapsed]


def report_double(report: Report, double: Any, seconds: float, setting: str) -> None:
    with compile_ours("ane", "float16") as program:
        request = program.request()
        request.inputs["x"][...] = X
        # The guard checks this run, and later ones find the peaks that it left.
        request.run()
        double.set(compute=0)
        direct: list[int] = []
        ours: list[int] = []
        for _ in range(ROUNDS):
            direct += double.time_direct_calls(request.run, 20_000)
            ours += time_each(request.run, seconds / ROUNDS)
        rows = latency_rows({"The evaluate selector, from C++": direct, "`request.run()`": ours})
        report.table(f"Simulated engine: one call{setting}", LATENCY_UNITS, rows)

        # Queued results have new memory, in which the guard would find no answer.
        double.set(compute=1, service_seconds=SERVICE_SECONDS)
        report.table(
            f"Simulated engine: kept busy by the queue{setting}",
            {"`ANEEXT_ENGINE_DEPTH`": "count", "A request": "s", "Busy": "fraction"},
            [utilization_row(double, program, depth, seconds) for depth in ENGINE_DEPTHS],
        )
        double.reset()


@contextlib.contextmanager
def busy_python_thread() -> Iterator[None]:
    running = True

    def spin() -> None:
        while running:
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        running = False
        thread.join()


def find_double() -> Any:
    if not aneext.devices()[0].simulated:
        return None
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from double.control import Double

    return Double()


def main() -> None:
    parts = ["calls", "queues", "double"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each figure")
    parser.add_argument("--only", choices=parts, action="append", help="may be repeated")
    arguments = parse_args(parser)
    chosen = arguments.only or parts
    program = compile_ours("cpu", "float32")
    double = find_double()
    if arguments.record and not aneext.is_available():
        parser.error("a full run needs scripts/with-double")

    report = Report(arguments, ["onnxruntime", "openvino"])
    for setting, company in (
        ("", contextlib.nullcontext()),
        (", beside a busy thread", busy_python_thread()),
    ):
        with company:
            if "calls" in chosen:
                report_calls(report, program, arguments.seconds, setting)
            if "queues" in chosen:
                report_queues(report, program, arguments.seconds, setting)
            if "double" in chosen and double is not None:
                report_double(report, double, arguments.seconds, setting)
    report.save()
    if "double" in chosen and double is None:
        print("Run this under scripts/with-double for the simulated figures.")


if __name__ == "__main__":
    main()
