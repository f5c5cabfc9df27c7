"""How long the engine compiler takes, on SmolLM2-135M and on graphs of up to 100,000 ops.

The times are those of `aneext.check` on a model that has been read. They include its report and the
MIL text, and leave out Apple's compiler. Each is the least processor time of several rounds. The
graphs are transformer blocks; lookups between the blocks split them into many small segments.
"""

import argparse
import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from report import Report, Row, parse_args

import aneext
from aneext._source import read_source

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "models"))
import zoo

WIDTH = 32


def best_of(rounds: int, call: Callable[[], object]) -> float:
    """In processor time: everything that is timed runs on one thread."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
        del result
    return min(times)


def smollm2_row(path: Path, chip: str, rounds: int) -> Row:
    packing = best_of(rounds, lambda: aneext.compile(path, device="cpu", threads=1))
    module: Any = read_source(path).module
    legalising = best_of(rounds, lambda: aneext.check(module, chip))
    return [path.suffix, packing, legalising, legalising / packing]


def layers(ops: int, lookups: bool) -> aneext.Graph:
    """Transformer blocks with hand-built norms. Lookups between them make many small segments."""
    g = aneext.Graph()
    x = g.input("x", (1, 8, WIDTH), "float16")
    mask = g.input("mask", (8, 8), "float16")
    order = g.input("order", (8,), "int32")
    weight = g.constant(np.eye(WIDTH, dtype=np.float16))
    for _ in range(ops // 20):
        normed = x * g.rsqrt(g.reduce_mean(x * x, [-1], True) + 1e-5)
        heads = g.transpose(g.reshape(g.linear(normed, weight), [1, 8, 4, 8]), [0, 2, 1, 3])
        scores = g.softmax(g.matmul(heads, heads, transpose_y=True) * 0.35 + mask)
        mixed = g.reshape(g.transpose(g.matmul(scores, heads), [0, 2, 1, 3]), [1, 8, WIDTH])
        x = x + g.linear(g.silu(g.linear(mixed, weight)), weight)
        x = g.gather(x, order, axis=1) if lookups else g.reverse(x, [1])
    g.output("y", x)
    return g


def scaling_row(ops: int, chip: str, rounds: int) -> Row:
    row: list[float] = [ops]
    for lookups in (False, True):
        module: Any = read_source(layers(ops, lookups)).module
        seconds = best_of(rounds, functools.partial(aneext.check, module, chip))
        row.append(seconds / ops)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chip", default="M1")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ops", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--only", choices=["smollm2", "scaling"])
    args = parse_args(parser)
    report = Report(args)
    if args.only != "scaling":
        paths = [zoo.mlpackage("smollm2"), zoo.onnx("smollm2")]
        report.table(
            f"SmolLM2-135M for {args.chip}",
            {"File": "text", "Read and pack for the CPU": "s", "Check": "s", "Ratio": "ratio"},
            [smollm2_row(path, args.chip, args.rounds) for path in paths],
        )
    if args.only != "smollm2":
        report.table(
            f"Time for each op, for {args.chip}",
            {"Ops": "count", "One segment": "s", "With lookups": "s"},
            [scaling_row(ops, args.chip, args.rounds) for ops in args.ops],
        )
    report.save()


if __name__ == "__main__":
    main()
