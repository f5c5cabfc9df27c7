"""The bytes that the ops of an engine program write, which are most of a transformer's estimate.

Each architecture has seeded weights, and is compiled with one sample for the test double. Every
op's result in the MIL counts, the guard's included, with its rows padded to 64 bytes (R7).
Constants and reshapes do not. These are counts of text, not of an engine's traffic: Apple's
compiler may fuse ops, and a reshape may copy.

The ratio is to commit 45c4db0, which had no samples and no guard. Plain convolutional networks have
nothing to remove, and HiFi-GAN needs a shuffle (R70) that the baseline lacked. The error is the
emulation's against PyTorch, on an input other than the sample. The larger errors come from the
engine's activation tables.
"""

import argparse
import inspect
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from report import Report, Row, parse_args

sys.path.append(str(Path(__file__).parents[1] / "tests" / "models"))
import full_size

CHIPS = ["M1", "M4"]
ROW_BYTES = 64
ITEM_BYTES = {"fp32": 4, "fp16": 2, "bool": 1, "int8": 1, "uint8": 1}
WRITE_NOTHING = ("const", "reshape", "squeeze", "expand_dims")
RESULT = re.compile(r"tensor<(\w+), \[([\d, ]*)\]> \w+ = (\w+)\(")

Figures = dict[str, float]


def written_bytes(mil: str) -> int:
    """Of every op's result, with each row padded (R7)."""
    total = 0
    for dtype, dims, kind in RESULT.findall(mil):
        if not kind.startswith(WRITE_NOTHING):
            *rows, width = map(int, (dims or "1").split(","))
            total += math.prod(rows) * math.ceil(width * ITEM_BYTES[dtype] / ROW_BYTES) * ROW_BYTES
    return total


def measure(name: str) -> Figures:
    """With the aneext of this Python, on the double's chip."""
    import aneext

    path = full_size.onnx(name)
    if "samples" not in inspect.signature(aneext.compile).parameters:
        # Such a version has no guard, so its report has the whole text. The double refuses some.
        return {"bytes": written_bytes(aneext.check(path, os.environ["ANEEXT_DOUBLE_CHIP"]).mil)}
    options = {"device": "ane", "allow_cpu": True, "verify": False, "threads": 1}
    with aneext.compile(path, samples=[full_size.feed(name, 1)], **options) as program:
        texts = [file.read_text() for file in Path(os.environ["ANEEXT_CACHE_DIR"]).rglob("*.mil")]
        expected, got = full_size.expected(name), program(**full_size.feed(name))
        error = float(np.linalg.norm(got - expected) / np.linalg.norm(expected))
        if len(texts) != 1 or not error <= 0.05 or program.stats.cpu_runs:
            sys.exit(f"{name} has {len(texts)} programs, is {error:.1%} off, and {program.stats}")
    return {"bytes": written_bytes(texts[0]), "error": error}


def measure_with(python: str, name: str, chip: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"ANEEXT_DOUBLE_CHIP": chip, "ANEEXT_CACHE_DIR": f"{folder}/programs"}
        settings["ANEEXT_DOUBLE_CACHE"] = f"{folder}/daemon"
        command = [python, __file__, "--measure", name]
        figures: Figures = json.loads(subprocess.check_output(command, env=os.environ | settings))
    return figures


def baseline_bytes(python: str | None, counts: Path, name: str, chip: str) -> float | None:
    """Counted once, and then read from `counts`."""
    known: dict[str, float] = json.loads(counts.read_text()) if counts.exists() else {}
    key = f"{name} on {chip}"
    if python and key not in known:
        known[key] = measure_with(python, name, chip)["bytes"]
        counts.write_text(json.dumps(known, indent=2) + "\n")
    return known.get(key)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=full_size.MODELS, default=full_size.MODELS)
    parser.add_argument("--chips", nargs="+", default=CHIPS)
    parser.add_argument("--baseline", help="the Python of a development build to compare with")
    parser.add_argument(
        "--counts",
        type=Path,
        default=Path(__file__).with_name("engine_bytes_45c4db0.json"),
        help="the baseline's counts; those that are missing are added",
    )
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parse_args(parser)
    if args.measure:
        return print(json.dumps(measure(args.measure)))
    if "ANEEXT_DOUBLE" not in os.environ:
        return print("engine_bytes: skipped, since it needs scripts/with-double")

    report = Report(args)
    units = {"Model": "text", "Written": "B", "Ratio": "ratio", "Emulated error": "fraction"}
    for chip in args.chips:
        rows: list[Row] = []
        for name in args.models:
            before = baseline_bytes(args.baseline, args.counts, name, chip)
            now = measure_with(sys.executable, name, chip)
            ratio = now["bytes"] / before if before else None
            rows.append([name, now["bytes"], ratio, now["error"]])
        if ratios := [ratio for _, _, ratio, _ in rows if ratio]:
            rows.append(["Geometric mean", None, statistics.geometric_mean(ratios), None])
        report.table(f"For {chip}", units, rows)
    report.save()
    return None


if __name__ == "__main__":
    main()
