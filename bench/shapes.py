"""Calls at shapes that were not seen before, on the CPU in fp32, beside ONNX Runtime.

A program with free dimensions is compiled, on one thread, for each new set of shapes. Here
Whisper-tiny's decoder makes 400 tokens with its cache as inputs and outputs, so every call has a
new length. It is exported by each of PyTorch's two exporters; TorchScript's also has a free batch.

The contenders take turns of 20 tokens, and must choose the same ones. The first turn, in which
aneext packs its weights, is left out. Memory is measured in a fresh process, from the 40th token to
the last. A call holds the cache twice, as its inputs and as its outputs.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import peers
from footprint import resident_bytes
from report import Report, Row, parse_args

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
    check: Callable[[peers.Array, peers.Array], None]
    """Ends the benchmark unless our first output of a call agrees with the peer's."""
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


def whisper_decoder(exporter: str, model: Path) -> Case:
    first = zoo.inputs("whisper-decode")
    growing = [name for name in first if ".decoder." in name]

    def feeds() -> Feeds:
        feed = first
        while True:
            logits, *present = yield feed
            feed = {**feed, **dict(zip(growing, present, strict=True))}
            feed["input_ids"] = logits.argmax(-1)

    def check(ours: peers.Array, theirs: peers.Array) -> None:
        peers.check_answer("aneext", ours, theirs, 1e-3)
        if ours.argmax() != theirs.argmax():
            raise SystemExit("aneext chose another token than ONNX Runtime")

    return Case(f"Whisper-tiny token, {exporter}", model, feeds, check, 400, turn=20)


CASES: dict[str, Callable[[], Case]] = {
    "whisper": lambda: whisper_decoder("torch.export", zoo.onnx("whisper-decode")),
    "whisper-traced": lambda: whisper_decoder("TorchScript", zoo.traced_onnx("whisper-decode")),
}
LOADERS = {"aneext": peers.load_aneext, "ONNX Runtime": peers.load_onnxruntime}


def compare_speed(case: Case, threads: int) -> Row:
    ours, theirs = (Series(case, load(case.model, threads)) for load in LOADERS.values())

    def take_turn(series: Series) -> list[peers.Array]:
        time.sleep(REST_SECONDS)
        return [series.call()[0].copy() for _ in range(case.turn)]

    answers = []
    for _ in range(case.calls // case.turn):
        answers += zip(take_turn(ours), take_turn(theirs), strict=True)
    # Only now, since it sets the threads of NumPy's BLAS spinning.
    for pair in answers:
        case.check(*pair)
    # Each pair of turns has the same shapes. The first has our packing of the weights.
    turns = [np.reshape(series.seconds, (-1, case.turn)).mean(1)[1:] for series in (ours, theirs)]
    ratio = statistics.median(turns[1] / turns[0])
    medians = map(statistics.median, turns)
    return [case.title, threads, *medians, ratio]


def growth_here(name: str, library: str) -> tuple[float, float]:
    """Of the inputs and of the process, in bytes, from a tenth of the calls to the last."""
    case = CASES[name]()
    series = Series(case, LOADERS[library](case.model, 2))

    def sizes_after(calls: int) -> tuple[float, float]:
        for _ in range(calls):
            series.call()
        return sum(x.nbytes for x in series.feed.values()), resident_bytes()

    first, last = sizes_after(case.calls // 10), sizes_after(case.calls - case.calls // 10)
    return last[0] - first[0], last[1] - first[1]


def compare_memory(name: str, case: Case) -> Row:
    growths = []
    for library in LOADERS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            inputs, resident = process.submit(growth_here, name, library).result()
        growths.append(resident)
    return [case.title, inputs, *growths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    options = parse_args(parser)
    report = Report(options, ["onnxruntime"])
    cases = {name: CASES[name]() for name in options.cases}
    rows = [compare_speed(case, threads) for case in cases.values() for threads in options.threads]
    units = {"Case": "text", "Threads": "count", **dict.fromkeys(LOADERS, "s")}
    report.table("Latency", units | {"Times as fast": "ratio"}, rows)
    rows = [compare_memory(name, case) for name, case in cases.items()]
    units = {"Case": "text", "Inputs": "B", **dict.fromkeys(LOADERS, "B")}
    report.table("Growth of resident memory", units, rows)
    report.save()


if __name__ == "__main__":
    main()
