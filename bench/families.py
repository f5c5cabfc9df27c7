"""Many architectures, and a quantised model, beside ONNX Runtime and OpenVINO on the same files."""

import argparse
import functools
import statistics
import sys
from pathlib import Path

import footprint
import numpy as np
import peers
from timing import duration, interleaved, machine, print_table

sys.path.append(str(Path(__file__).parents[1] / "tests" / "models"))
import full_size

QUANTIZED = "MiniLM, int8"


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
    args = parser.parse_args()
    print(machine(), end="\n\n")
    for threads in args.threads:
        rows, ratios = [], []
        for name in args.models:
            calls, rest = contenders(name, threads), 0.05 * (threads > 1)
            ours, *theirs = interleaved(calls, rounds=args.rounds, turn=0.05, rest=rest).values()
            rows.append([name, *map(duration, (ours, *theirs)), f"{min(theirs) / ours:.2f}"])
            ratios += [min(theirs) / ours] * (name != QUANTIZED)
        if ratios:
            mean = f"{statistics.geometric_mean(ratios):.2f}"
            rows.append([f"Geometric mean of {len(ratios)} in fp32", "", "", "", mean])
        print_table(
            [f"Threads: {threads}", "aneext", "ONNX Runtime", "OpenVINO", "Times as fast"], rows
        )


if __name__ == "__main__":
    main()
