"""Models whose shapes depend on values, on the CPU beside ONNX Runtime.

aneext runs these in stages. Every timed call has a new input, so its time includes its compiles.
The detector is a small YOLO with seeded weights and suppression for 80 classes; Piper and Kokoro
turn text into speech. Piper draws its length at random, so the ratio compares the time for each
element of the output.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import peers
from report import Report, Row, parse_args

sys.path.append(str(Path(__file__).parent.parent / "tests/models"))
import staged_models
from staged_models import Staged


def load_both(model: Staged, threads: int) -> list[peers.Runner]:
    return [peers.load_aneext(model.path, threads), peers.load_onnxruntime(model.path, threads)]


def check(name: str, model: Staged) -> None:
    ours, theirs = (run(model.feed(0))[0] for run in load_both(model, 1))
    peers.check_answer(name, ours, theirs, 0.02)


def measure(name: str, model: Staged, threads: int, calls: int) -> Row:
    runners = load_both(model, threads)
    for run in runners:
        run(model.feed(0))
    times: list[list[float]] = [[], []]
    ratios = []
    for seed in range(1, calls + 1):
        feed, sizes = model.feed(seed), []
        for run, seconds in zip(runners, times, strict=True):
            time.sleep(0.05 * (threads > 1))  # The other's threads stop spinning.
            start = time.perf_counter()
            sizes.append(run(feed)[0].size)
            seconds.append(time.perf_counter() - start)
        # Piper draws its length at random, so time is compared for each sample.
        ratios.append(times[1][-1] / sizes[1] / (times[0][-1] / sizes[0]))
    return [name, threads, *map(statistics.median, times), statistics.median(ratios)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--models", nargs="+", default=["Detector", "Piper", "Kokoro"])
    args = parse_args(parser)
    report = Report(args, ["onnxruntime"])
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        detector = partial(staged_models.detector, folder)
        # The model, a form of it whose answer is not random, and how many calls to time.
        cases: dict[str, tuple[Callable[[], Staged], Callable[[], Staged], int]] = {
            "Detector": (detector, detector, 25),
            "Piper": (staged_models.piper, partial(staged_models.piper, noise=0), 25),
            "Kokoro": (
                staged_models.kokoro,
                partial(staged_models.kokoro_without_phases, folder),
                7,
            ),
        }
        for name in args.models:
            model, steady, calls = cases[name]
            check(name, steady())
            rows += [measure(name, model(), threads, calls) for threads in args.threads]
    units = {"Model": "text", "Threads": "count", "aneext": "s", "ONNX Runtime": "s"}
    report.table("Latency", units | {"Times as fast": "ratio"}, rows)
    report.save()


if __name__ == "__main__":
    main()
