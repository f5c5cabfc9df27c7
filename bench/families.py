"""Vision, audio and text architectures on the CPU, beside ONNX Runtime and OpenVINO.

Each model has its published width and seeded weights; the deep audio and text ones have fewer
layers. All three libraries run the same ONNX file in fp32, and each answer is checked before it is
timed. The int8 row is `model_quantized.onnx` from `Xenova/all-MiniLM-L6-v2`.
"""

import argparse
import functools
import statistics
import sys
from pathlib import Path

import footprint
import numpy as np
import peers
from report import Report, Row, on_threads, parse_args
from timing import interleaved

sys.path.append(str(Path(__file__).parents[1] / "tests" / "models"))
import full_size

QUANTIZED = "MiniLM, int8"
LIBRARIES = {"aneext": "s", "ONNX Runtime": "s", "OpenVINO": "s"}


def contenders(name: str, threads: int) -> dict[str, functools.partial[object]]:
    """Each has given the right answer."""
    if name == QUANTIZED:
        from huggingface_hub import hf_hub_download

        path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
        feed = full_size.feed("MiniLM") | {"token_type_ids": np.zeros((1, 128), np.int64)}
        # It rounds its activations, so a last bit's difference in one layer grows.
        expected, tolerance = peers.load_onnxruntime(path, 1)(feed)[0], 0.15
    else:
        path, feed = full_size.onnx(name), full_size.feed(name)
        expected, tolerance = full_size.expected(name), 1e-3
    runs = {library: load(path, threads) for library, load in footprint.LOADERS.items()}
    for library, run in runs.items():
        peers.check_answer(f"{library} on {name}", run(feed)[0], expected, tolerance)
    return {library: functools.partial(run, feed) for library, run in runs.items()}


def main() -> None:
    names = [*full_size.MODELS, QUANTIZED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    args = parse_args(parser)
    report = Report(args, ["onnxruntime", "openvino"])
    for threads in args.threads:
        rows: list[Row] = []
        for name in args.models:
            calls, rest = contenders(name, threads), 0.05 * (threads > 1)
            ours, *theirs = interleaved(calls, rounds=args.rounds, turn=0.05, rest=rest).values()
            rows.append([name, ours, *theirs, min(theirs) / ours])
        if ratios := [row[-1] for row in rows if row[0] != QUANTIZED]:
            mean = statistics.geometric_mean(ratios)
            rows.append(["Geometric mean in fp32", None, None, None, mean])
        units = {"Model": "text", **LIBRARIES, "Times as fast": "ratio"}
        report.table(f"Latency {on_threads(threads)}", units, rows)
    report.save()


if __name__ == "__main__":
    main()
