"""How long it takes from a PyTorch module to a program, directly and by way of ONNX.

Both ways get the same sample, so both pay for measuring and judging it.
"""

import argparse
import logging
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

from timing import duration, machine, print_table

import aneext

sys.path.append(str(Path(__file__).parent.parent / "tests/models"))
import architectures


def measure(name: str, folder: Path) -> tuple[float, float]:
    module, inputs = architectures.build(name)
    feed = {key: x.numpy() for key, x in inputs.items()}
    start = time.perf_counter()
    aneext.compile(module, samples=[inputs], device="cpu")
    middle = time.perf_counter()
    architectures.write_onnx(module, inputs, folder / f"{name}.onnx")
    aneext.compile(folder / f"{name}.onnx", samples=[feed], device="cpu")
    return middle - start, time.perf_counter() - middle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=[*architectures.ARCHITECTURES])
    names = parser.parse_args().models
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", FutureWarning)
    print(machine(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        measure("vit", Path(folder))  # Each way imports much on its first use.
        times = {name: measure(name, Path(folder)) for name in names}
    rows = [[name, duration(a), duration(b), f"{a / b:.2f}"] for name, (a, b) in times.items()]
    mean = statistics.geometric_mean(a / b for a, b in times.values())
    print_table(
        ["Module to program", "Directly", "By ONNX", "Share"],
        [*rows, ["Geometric mean", "", "", f"{mean:.2f}"]],
    )


if __name__ == "__main__":
    main()
