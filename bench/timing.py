"""Timing and reporting that the benchmarks share."""

import os
import platform
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

Call = Callable[[], object]


def _seconds_each(call: Call, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def interleaved(
    calls: Mapping[str, Call], *, rounds: int = 7, turn: float = 0.02, rest: float = 0.0
) -> dict[str, float]:
    """Median seconds per call, by name.

    The calls take turns, so that a slow spell of the machine falls on them all. A turn is one call
    that is not timed, then about `turn` seconds of calls. Before each, `rest` seconds let the last
    contender's threads stop spinning.
    """
    repeats = {}
    for name, call in calls.items():
        call()
        repeats[name] = max(1, round(turn / _seconds_each(call, 1)))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(rest)
            call()
            samples[name].append(_seconds_each(call, repeats[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


def duration(seconds: float) -> str:
    """Three figures and a unit, such as "12.3 ms"."""
    for unit, size in (("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.2f} s"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, with every column but the first aligned right."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    for first, *rest in lines:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print("|", " | ".join([first.ljust(widths[0]), *cells]), "|")
    print(flush=True)


def machine() -> str:
    """The processor, its cores and the system."""
    name = platform.machine()
    if platform.system() == "Darwin":
        name = subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True)
    elif platform.system() == "Linux":
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                name = line.partition(":")[2]
    return f"{name.strip()}, {os.cpu_count()} cores, {platform.system()} {platform.machine()}"
