"""How long it takes from a PyTorch module to a program, directly and by way of ONNX.

The modules are small architectures of `transformers`, with seeded weights. The way by ONNX is
`torch.onnx.export`, and then compiling its file. Both ways get the same sample, and are timed once.
"""

import argparse
import logging
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

from report import Report, parse_args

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
    args = parse_args(parser)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", FutureWarning)
    report = Report(args, ["torch", "onnxscript"])
    with tempfile.TemporaryDirectory() as folder:
        measure("vit", Path(folder))  # Each way imports much on its first use.
        times = {name: measure(name, Path(folder)) for name in args.models}
    rows = [[name, a, b, a / b] for name, (a, b) in times.items()]
    mean = statistics.geometric_mean(a / b for a, b in times.values())
    report.table(
        "From a module to a program",
        {"Model": "text", "Directly": "s", "By ONNX": "s", "Ratio": "ratio"},
        [*rows, ["Geometric mean", None, None, mean]],
    )
    report.save()


if __name__ == "__main__":
    main()
