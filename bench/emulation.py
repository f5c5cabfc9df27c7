"""Products in the engine's exact arithmetic, beside the same program on the CPU backend.

The inputs are near 1. The larger weights give large sums, which take a slower path in the emulator.
The CPU backend runs the full 3x3 convolution by Winograd's method, which saves three
multiplications in four.
"""

import argparse
from typing import Any

import numpy as np
import peers
from matmul import CASES, Case
from report import Report, Row, on_threads, parse_args
from timing import Call, interleaved

import aneext

# One chip for each way of summing: M1 watches its running sums, and M5 transforms convolutions.
CHIPS = ("M1", "M4", "M5")
DEPTHWISE = Case("3x3 depthwise conv of 144, on 56x56", (1, 144, 56, 56), (144, 1, 3, 3))


def bind(case: Case, size: float, **options: Any) -> tuple[Call, peers.Array]:
    rng = np.random.default_rng(0)
    g = aneext.Graph()
    x = g.input("x", case.x, "float16")
    weight = g.constant((rng.standard_normal(case.weight) * size).astype(np.float16))
    if case.is_conv:
        g.output("y", g.conv(x, weight, pad_type="same", groups=case.x[1] // case.weight[1]))
    else:
        g.output("y", g.matmul(x, weight))
    request = aneext.compile(g, **options).request()
    request.inputs["x"][...] = rng.standard_normal(case.x)
    request.run()
    return request.run, np.array(request.outputs["y"], np.float32)


def measure(case: Case, size: float, threads: int, rounds: int) -> Row:
    calls = {}
    calls["cpu"], expected = bind(case, size, device="cpu", threads=threads)
    for chip in CHIPS:
        calls[chip], actual = bind(case, size, emulate=chip, verbatim=True, threads=threads)
        peers.check_answer(case.name, actual, expected, 2e-3)
    times = interleaved(calls, rounds=rounds)
    return [case.name, times["cpu"], *(times[chip] / times["cpu"] for chip in CHIPS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, nargs="+", default=[1 / 16, 4], help="of the weights")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    args = parse_args(parser)
    report = Report(args)
    for size in args.size:
        report.table(
            f"Times as long as the CPU backend {on_threads(args.threads)}, weights near {size:g}",
            {"Case": "text", "CPU backend": "s", **{f"As {chip}": "ratio" for chip in CHIPS}},
            [measure(case, size, args.threads, args.rounds) for case in (*CASES, DEPTHWISE)],
        )
    report.save()


if __name__ == "__main__":
    main()
