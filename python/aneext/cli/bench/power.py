"""Power, from macOS's powermetrics. It needs root, which aneext never asks for."""

from __future__ import annotations

import contextlib
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator

from ..._errors import Error
from .experiment import Skipped

# Not looked up in PATH, since it runs as root.
PROGRAM = "/usr/bin/powermetrics"

_SAMPLERS = "cpu_power,ane_power"
_INTERVAL_MS = 200
# The seconds that it may take beyond its samples.
_GRACE = 15.0
_HEADING = "*** Sampled system activity"
_POWER = re.compile(r"^(CPU|ANE) Power:[ \t]*(\d+(?:[.,]\d+)?)[ \t]*(m?)W[ \t\r]*$", re.MULTILINE)


def require_rights() -> None:
    if not os.access(PROGRAM, os.X_OK):
        raise Skipped("needs macOS's powermetrics")
    if os.geteuid() != 0:
        raise Skipped("powermetrics needs root; run `aneext bench --only energy` as root")


def parse(text: str) -> dict[str, float]:
    """The mean watts of each rail, without the first of several samples, which has the ramp."""
    samples: dict[str, list[float]] = {}
    for sample in text.split(_HEADING):
        # Both samplers may print the engine's rail. The last is its own sampler's.
        for rail, watts in dict(_readings(sample)).items():
            samples.setdefault(rail, []).append(watts)
    return {rail: statistics.mean(watts[1:] or watts) for rail, watts in samples.items()}


def _readings(text: str) -> Iterator[tuple[str, float]]:
    for rail, number, milli in _POWER.findall(text):
        yield rail, float(number.replace(",", ".")) / (1e3 if milli else 1)


def measure(call: Callable[[], object], seconds: float) -> tuple[dict[str, float], float]:
    """The watts of each rail while `call` repeats, and the seconds of one call."""
    count = max(2, round(seconds * 1000 / _INTERVAL_MS))
    command = [PROGRAM, "--samplers", _SAMPLERS, "-i", str(_INTERVAL_MS), "-n", str(count)]
    # A file, since nobody would be reading a pipe.
    with tempfile.TemporaryFile() as log:
        try:
            sampler = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        except OSError as error:
            raise Error(f"cannot start powermetrics: {error}") from None
        try:
            each = _repeat_beside(sampler, call, count * _INTERVAL_MS / 1000 + _GRACE)
        finally:
            sampler.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                sampler.wait(5)
        log.seek(0)
        text = log.read().decode(errors="replace")
    if sampler.returncode != 0:
        last_words = text.strip().rpartition("\n")[2][:200]
        raise Error(f"powermetrics ended with code {sampler.returncode}: {last_words}")
    if not (watts := parse(text)):
        raise Error("powermetrics printed no power")
    return watts, each


def _repeat_beside(
    sampler: subprocess.Popen[bytes], call: Callable[[], object], timeout: float
) -> float:
    start, runs = time.perf_counter(), 0
    while True:
        call()
        runs += 1
        spent = time.perf_counter() - start
        if sampler.poll() is not None:
            return spent / runs
        if spent > timeout:
            raise Error(f"powermetrics did not end within {timeout:g} s")
