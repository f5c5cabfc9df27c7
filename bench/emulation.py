"""Products in the engine's exact arithmetic, beside the same program on the CPU backend."""

import argparse
from typing import Any

import numpy as np
import peers
from matmul import CASES, Case
from timing import Call, duration, interleaved, machine, print_table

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


def measure(case: Case, size: float, threads: int, rounds: int) -> list[object]:
    calls = {}
    calls["cpu"], expected = bind(case, size, device="cpu", threads=threads)
    for chip in CHIPS:
        calls[chip], actual = bind(case, size, emulate=chip, verbatim=True, threads=threads)
        peers.check_answer(case.name, actual, expected, 2e-3)
    times = interleaved(calls, rounds=rounds)
    return [case.name, duration(times["cpu"]), *(f"{times[c] / times['cpu']:.1f}" for c in CHIPS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1 / 16, help="of weights, beside inputs of 1")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print(machine(), end="\n\n")
    print_table(
        ["Case", "CPU backend", *(f"As {chip}, times as long" for chip in CHIPS)],
        [measure(case, args.size, args.threads, args.rounds) for case in (*CASES, DEPTHWISE)],
    )


if __name__ == "__main__":
    main()
