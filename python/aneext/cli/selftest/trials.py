"""The trial of a small program on the engine against the CPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._errors import DeviceError, Error
from ..._program import Program, compile
from ...graph import Graph
from .._synthetic import inputs_for
from .check import Observation, Observations, Step

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

# Of the relative L2 error. It leaves room for fp16, and for activations from tables (R33).
TOLERANCE = 0.02

_COMPILER = "com.apple.appleneuralengine.compiler"


def simulated() -> bool:
    return bool(_core.engine_status()["simulated"])


def on_engine(source: Graph | str, **options: Any) -> Program:
    """Without `verify` and the guard, which would hide how wrong a result is."""
    return compile(source, device="ane", verify=False, guard=False, cache=False, **options)


def compare(subject: str, got: Sequence[Any], expected: Sequence[Any]) -> Observation:
    errors = []
    for one, other in zip(got, expected, strict=True):
        a, b = np.asarray(one, np.float64), np.asarray(other, np.float64)
        errors.append(np.linalg.norm(a - b) / max(float(np.linalg.norm(b)), 1e-30))
    error = float(np.max(errors))
    outcome = "correct" if error <= TOLERANCE else "wrong"
    return Observation(subject, outcome, f"relative error {error:.2g}")


def observe_error(subject: str, error: Error) -> Observation:
    if isinstance(error, DeviceError) and error.domain == _COMPILER:
        return Observation(subject, "refused", error.text)
    return Observation(subject, "failed", str(error))


def observe(step: Step) -> Observations:
    try:
        yield from step.probe()
    except Error as error:
        yield observe_error(step.subject, error)


def trial(
    subject: str,
    source: Graph | str,
    *,
    verbatim: bool = True,
    weights: Mapping[str, bytes] | None = None,
    scale: float = 1.0,
) -> Observation:
    """Run `source` on random inputs, on the engine and on the CPU."""
    with compile(source, weights=weights, device="cpu") as reference:
        inputs = inputs_for(reference, scale)
        expected = reference.run(inputs)
    try:
        with on_engine(source, weights=weights, verbatim=verbatim) as program:
            got = program.run(inputs)
    except Error as error:
        return observe_error(subject, error)
    return compare(subject, [got[name] for name in expected], list(expected.values()))
