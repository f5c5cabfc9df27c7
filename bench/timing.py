"""Times contenders in turns."""

import statistics
import time
from collections.abc import Callable, Mapping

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
