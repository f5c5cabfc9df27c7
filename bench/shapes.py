"""Calls at shapes that were not seen before, on the CPU, beside ONNX Runtime.

To add a case, write a function that gives a `Case`, and list it in `CASES`.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import peers
from timing import duration, machine, print_table

sys.path.append(str(Path(__file__).parent.parent / "tests/models"))
import zoo

Outputs = Sequence[peers.Array]
Feeds = Generator[peers.Feed, Outputs, None]
"""Yields the inputs of each call, and is sent the outputs of the one before."""

# Lets the last contender's threads stop spinning.
REST_SECONDS = 0.05


@dataclass
class Case:
    title: str
    model: Path
    feeds: Callable[[], Feeds]
    """Each contender gets its own series, in which no shapes repeat."""
    check: Callable[[Outputs, Outputs], None]
    """Ends the benchmark unless our outputs of a call agree with the peer's."""
    calls: int
    turn: int = 1
    """How many calls a contender makes in a row."""


class Series:
    """One contender's way through a case."""

    def __init__(self, case: Case, run: peers.Runner) -> None:
        self.run = run
        self.feeds = case.feeds()
        self.feed = next(self.feeds)
        self.seconds: list[float] = []

    def call(self) -> Outputs:
        start = time.perf_counter()
        outputs = self.run(self.feed)
        self.seconds.append(time.perf_counter() - start)
        self.feed = self.feeds.send(outputs)
        return outputs


def whisper_decoder() -> Case:
    first = zoo.inputs("whisper-decode")
    growing = [name for name in first if ".decoder." in name]

    def feeds() -> Feeds:
        feed = first
        while True:
            logits, *present = yield feed
            feed = {**feed, **dict(zip(growing, present, strict=True))}
            feed["input_ids"] = logits.argmax(-1)

    def check(ours: Outputs, theirs: Outputs) -> None:
        peers.check_answer("aneext", ours[0], theirs[0], 1e-3)
        if ours[0].argmax() != theirs[0].argmax():
            raise SystemExit("aneext chose another token than ONNX Runtime")

    return Case("Whisper-tiny, a token", zoo.onnx("whisper-decode"), feeds, check, 400, turn=20)


CASES: dict[str, Callable[[], Case]] = {"whisper": whisper_decoder}


def compare_speed(case: Case, threads: int) -> list[object]:
    ours = Series(case, peers.load_aneext(case.model, threads))
    theirs = Series(case, peers.load_onnxruntime(case.model, threads))

    def take_turn(series: Series) -> list[Outputs]:
        time.sleep(REST_SECONDS)
        return [series.call()[:1] for _ in range(case.turn)]

    for _ in range(case.calls // case.turn):
        for answers in zip(take_turn(ours), take_turn(theirs), strict=True):
            case.check(*answers)
    # The first call packs the weights, which the peer did as it loaded.
    mean, peer = (statistics.mean(series.seconds[1:]) for series in (ours, theirs))
    return [case.title, threads, duration(mean), duration(peer), f"{mean / peer:.2f}"]


def resident_megabytes() -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1024


def watch_memory(case: Case, threads: int) -> list[float]:
    """Resident and input megabytes, after the tenth call and after the last."""
    series = Series(case, peers.load_aneext(case.model, threads))
    figures = []
    for calls in (10, case.calls - 10):
        for _ in range(calls):
            series.call()
        figures += [resident_megabytes(), sum(x.nbytes for x in series.feed.values()) / 2**20]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    options = parser.parse_args()
    print(f"{machine()}; fp32\n")
    cases = [CASES[name]() for name in options.cases]
    rows = [compare_speed(case, threads) for case in cases for threads in options.threads]
    print_table(["New shapes", "Threads", "aneext", "ONNX Runtime", "Times its time"], rows)


if __name__ == "__main__":
    main()
