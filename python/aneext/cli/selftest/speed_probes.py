"""The disputed and unconfirmed claims about speed, put to the experiments of `aneext bench`."""

from __future__ import annotations

from functools import partial

from ..._errors import Error
from .._synthetic import relu
from ..bench import scaling, serving
from ..bench.experiment import Bench, Case, Cases, Experiment, Skipped
from ..bench.timing import latency
from .check import Observation, Observations, check
from .trials import observe_error, simulated


def _observe(experiment: Experiment) -> Observations:
    # The double computes on the CPU, and its times mean nothing, so it gets small programs.
    quick = simulated()
    bench = Bench("ane", seconds=0 if quick else 0.2, quick=quick, depths=(8,))
    for case in experiment.cases(bench):
        subject = f"{case.series}; {experiment.x}: {case.x}"
        try:
            found = f"{case.read().value:.4g} {experiment.unit}{' (simulated)' * quick}"
            yield Observation(subject, "observed", found)
        except Skipped as reason:
            yield Observation(subject, "skipped", str(reason))
        except Error as error:
            yield observe_error(subject, error)


def _ports(bench: Bench) -> Cases:
    shape = (1, bench.size(1024), 8, 256)
    yield Case("ports", f"relu over {shape}", partial(latency, bench, relu(*shape)))


@check("queueing", "How much time does the queue save?")
def queueing() -> Observations:
    return _observe(serving.QUEUE)


@check("R52", "Is a 1x1 conv faster than a matmul by constant weights?")
def conv_or_matmul() -> Observations:
    return _observe(scaling.CONV)


@check("R53", "At what size of operand does the speed drop?")
def memory_cliff() -> Observations:
    return _observe(scaling.CLIFF)


@check("R56", "Do int8 weights save time?")
def compressed_weights() -> Observations:
    return _observe(scaling.WEIGHTS)


@check("R62", "How long does a call take, and how much do large ports add?")
def cost_model() -> Observations:
    """R52, R53 and R56 time the estimate's other terms."""
    yield from _observe(scaling.DISPATCH)
    yield from _observe(Experiment("ports", "", "program", "ms", _ports))
