"""Open questions about the private API and the driver."""

from __future__ import annotations

import os
import time
from typing import Any

import numpy as np

from ..._devices import is_available
from ..._errors import DeviceError
from ...graph import Graph
from .._synthetic import SHAPE, graph, values
from .check import Observation, Observations, check
from .handwritten import AddsWeight
from .runner import WAIT_VARIABLE
from .trials import compare, observe_error, on_engine, simulated, trial


def _doubling() -> Graph:
    return graph(lambda g, x: x * 2)


def _observe_burst(subject: str, result: dict[str, Any], expected: list[float]) -> Observation:
    order = "in order" if result["order"] == sorted(result["order"]) else "out of order"
    detail = f"{len(result['order'])} completed {order}; {result['peak_in_flight']} at once"
    if result["errors"]:
        return Observation(subject, "failed", f"{detail}; {result['errors'][0]}")
    return Observation(
        subject, "correct" if result["first_values"] == expected else "wrong", detail
    )


@check("order", "In what order do requests complete, and are those that share a surface ordered?")
def order() -> Observations:
    model = AddsWeight()
    yield _observe_burst("separate surfaces", model.burst(requests=8, gated=True), [1.0] * 8)
    chain = model.burst(requests=8, chained=True, gated=True)
    yield _observe_burst("each reads the one before", chain, [float(n) for n in range(1, 9)])


@check("ranks", "How do ports of ranks other than 4 map to the engine's axes?")
def ranks() -> Observations:
    for shape in [(7,), (5, 7), (3, 5, 7), (2, 3, 4, 5, 7)]:
        source = graph(lambda g, x: g.relu(x) + values(*x.shape), shape)
        seen = trial(f"shape {shape}", source)
        yield seen
        if seen.outcome in ("correct", "wrong"):
            with on_engine(source, verbatim=True) as program:
                yield Observation("its strides", "observed", str(program.inputs["x"].strides))


@check("overflow", "Does an fp16 overflow ever raise an error?")
def overflow() -> Observations:
    with on_engine(graph(lambda g, x: x * x), verbatim=True) as program:
        result = program(np.full(SHAPE, 1000, np.float16))
    yield Observation("1000 * 1000", "observed", f"no error; the result is {result.flat[0]}")


@check("views", "Do views of a surface stay valid across evaluations?")
def views() -> Observations:
    with on_engine(_doubling(), verbatim=True) as program:
        request = program.request()
        x, y = np.asarray(request.inputs["x"]), np.asarray(request.outputs["y"])
        got, expected = [], []
        for _ in range(100):
            x[...] = values(*SHAPE)
            request.run()
            got.append(y.copy())
            expected.append(x * 2)
    yield compare("100 runs", got, expected)


@check("fork", "Does a fork leave the parent working?")
def fork() -> Observations:
    x = values(*SHAPE)
    with on_engine(_doubling(), verbatim=True) as program:
        child = os.fork()
        if child == 0:
            os._exit(int(is_available()))
        status = os.waitpid(child, 0)[1]
        yield Observation("the child has no engine", "wrong" if status else "correct")
        yield compare("the parent", [program(x)], [x * 2])


@check(
    "depth",
    "What happens with 127 requests in flight, and with 127 to each of 3 programs?",
    risky=True,
)
def depth() -> Observations:
    os.environ["ANEEXT_ENGINE_DEPTH"] = "127"
    model = AddsWeight()
    yield _observe_burst("one program", model.burst(requests=127, gated=True), [1.0] * 127)
    three = model.burst(requests=127, programs=3, gated=True)
    yield _observe_burst("three programs", three, [1.0] * 381)


@check("states", "Do state tensors work?", risky=True)
def states() -> Observations:
    g = Graph()
    total = g.state("total", SHAPE)
    updated = g.read_state(total) + g.input("x", SHAPE, "float16")
    g.write_state(input=total, data=updated)
    g.output("y", updated * 2)
    x = values(*SHAPE)
    with on_engine(g, verbatim=True) as program:
        request = program.request()
        request.inputs["x"][...] = x
        for _ in range(3):
            request.run()
        yield compare("three runs", [request.outputs["y"], request.states["total"]], [x * 6, x * 3])


@check(
    "interruption", "Does a program outlive system sleep, or a restart of the daemon?", risky=True
)
def interruption() -> Observations:
    wait = float(os.environ.get(WAIT_VARIABLE, 0))
    if not wait:
        yield Observation("", "skipped", "needs --wait, and you to put the Mac to sleep meanwhile")
        return
    x = values(*SHAPE)
    with on_engine(_doubling(), verbatim=True) as program:
        clocks = time.time() - time.monotonic()
        time.sleep(wait)
        # The monotonic clock stands still while a Mac sleeps.
        asleep = abs(time.time() - time.monotonic() - clocks)
        yield Observation("time asleep", "observed", f"{asleep:.0f} s")
        try:
            yield compare("the loaded program", [program(x)], [x * 2])
        except DeviceError as error:
            yield observe_error("the loaded program", error)
    yield trial("a new program", _doubling())


@check("R7", "How are rows padded?")
def row_padding() -> Observations:
    for width in (1, 2, 16, 33):
        source = graph(lambda g, x: x * 2, (1, 4, 3, width))
        yield trial(f"width {width}", source)
        with on_engine(source, verbatim=True) as program:
            yield Observation("its strides", "observed", str(program.inputs["x"].strides))


@check("R8", "Do small surfaces, unequal ones and a second input work?")
def surface_sizes() -> Observations:
    wiring = AddsWeight((1, 1, 1, 32)).burst()["wiring"]
    yield Observation("64 bytes of data", "observed", "; ".join(wiring.splitlines()))
    yield trial("unequal inputs", graph(lambda g, a, b: a + b, (1, 64, 16, 64), (1, 1, 1, 64)))


@check("R45", "Does a burst of refusals slow the next compile?", risky=True)
def refusal_burst() -> Observations:
    os.environ["ANEEXT_COMPILE_PAUSE"] = "0"

    def timed(subject: str, factor: int) -> Observation:
        start = time.monotonic()
        on_engine(graph(lambda g, x: x * factor), verbatim=True).close()
        seconds = f"{time.monotonic() - start:.2g} s{' (simulated)' * simulated()}"
        return Observation(subject, "observed", seconds)

    yield timed("the first compile", 2)
    yield timed("a compile before", 3)
    # No project has compiled a cumsum (R16).
    burst = [graph(lambda g, x: g.cumsum(x, axis=3), (1, 1, 1, 32 + n)) for n in range(20)]
    refused = sum(trial("", source).outcome == "refused" for source in burst)
    yield Observation("the burst", "observed", f"{refused} of {len(burst)} programs refused")
    yield timed("a compile after", 4)


@check("R47", "Is the cap on compiles, or on live programs?", risky=True)
def program_cap() -> Observations:
    def numbered(number: int) -> Graph:
        return graph(lambda g, x: x + float(number), (1, 1, 1, 32))

    for number in range(150):
        on_engine(numbered(number), verbatim=True).close()
    yield Observation("150 compiles, each closed", "correct")
    live, ending = [], "no failure"
    try:
        for number in range(300):
            live.append(on_engine(numbered(number), verbatim=True))
    except DeviceError as error:
        ending = f"then code {error.code}: {error.text}"
    for program in live:
        program.close()
    yield Observation("live programs", "observed", f"{len(live)}, {ending}")


@check("R49", "Does work that arrives every 2 s upset the engine?", risky=True)
def sparse_work() -> Observations:
    x, results = values(*SHAPE), []
    with on_engine(_doubling(), verbatim=True) as program:
        for _ in range(30):
            time.sleep(0 if simulated() else 2)
            results.append(program(x))
    yield compare("30 runs", results, [x * 2] * 30)


@check("R58", "Does overwriting the weight file change a compiled program?")
def baked_weights() -> Observations:
    model = AddsWeight()
    model.burst(keep=True)
    model.overwrite_weight(2)
    result = model.burst()
    weights = {1: "the old weights", 2: "the new weights"}.get(result["first_values"][0], "neither")
    how = "from the cache" if result["cache_hit"] else "after a compile"
    yield Observation("a reload", "observed", f"{weights}, {how}")
