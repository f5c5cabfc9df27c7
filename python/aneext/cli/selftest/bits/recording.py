"""Runs a probe on the engine, packs its output for the report, and compares the emulation's.

A recording's `output` is the fp16 bits in C order, each less the one before it modulo 2^16: all low
bytes, then all high ones, compressed with zlib, in URL-safe base64. `operands` is a hash of the
inputs and weights, and `repeats` says whether a second run gave the same bits.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from .... import _core
from ...._errors import Error
from ..check import Observation, Observations
from ..trials import on_engine, simulated
from .draws import Halves
from .probe import Probe


def pack(output: Halves) -> str:
    """Differences of neighbours, low bytes before high ones, in which a smooth curve is tiny."""
    steps = np.diff(output.ravel().view(np.uint16), prepend=np.uint16(0)).astype("<u2")
    planes = steps.view(np.uint8).reshape(-1, 2).T.tobytes()
    # This alphabet has no slash, so nothing in it is taken for a path and hidden.
    return base64.urlsafe_b64encode(zlib.compress(planes, 9)).decode()


def unpack(recording: Mapping[str, Any]) -> Halves:
    planes = zlib.decompress(base64.urlsafe_b64decode(recording["output"]))
    steps = np.frombuffer(planes, np.uint8).reshape(2, -1).T.copy().view("<u2")
    return np.cumsum(steps, dtype=np.uint16).view(np.float16).reshape(recording["shape"])


def compare_bits(probe: Probe, output: Halves, chip: str) -> Observation:
    try:
        emulated = probe.emulate(chip)
    except Error as error:
        return Observation(probe.subject, "observed", f"there is no emulation: {error}")
    distances = np.abs(_ranks(output) - _ranks(emulated))
    if not distances.any():
        return Observation(probe.subject, "same bits", f"all {output.size:,} values")
    counts = f"{np.count_nonzero(distances):,} of {output.size:,} values"
    return Observation(probe.subject, "other bits", f"{counts}, by up to {distances.max():,} steps")


def _ranks(values: Halves) -> Any:
    """Numbers the bit patterns in the order of their values, with -0 one below 0."""
    bits = values.view(np.int16).astype(np.int32)
    return np.where(bits < 0, -1 - (bits & 0x7FFF), bits)


def record(probe: Probe) -> Observations:
    with on_engine(probe.graph(), verbatim=True) as program:
        output = probe.output_of(program)
        repeats = probe.output_of(program).tobytes() == output.tobytes()
    seen = compare_bits(probe, output, _core.engine_status()["rules"])
    remarks = "; a second run differs" * (not repeats) + " (simulated)" * simulated()
    recording = {
        "simulated": simulated(),
        "operands": probe.digest(),
        "repeats": repeats,
        "shape": list(output.shape),
        "output": pack(output),
    }
    yield seen._replace(detail=seen.detail + remarks, recording=recording)
