"""Trained models on the CPU, beside ONNX Runtime and OpenVINO: latency, memory and load time.

The peers run the ONNX model in fp32. aneext runs the same file ("fp32") and the Core ML package
("fp16", or "4-bit" in blocks of 32), each saved as a program first. So only the fp32 rows compare
the same weights. All compute in fp32, and each answer is checked against PyTorch's, or for Silero
against ONNX Runtime's. Texts are padded, and aneext's attention skips part of the padding. Silero's
shapes and sample rate are fixed first, for every contender. The first run downloads the models.

The roofs are the most arithmetic and memory traffic that a small C++ loop gets from the machine. A
model's share of the first can pass 100%, since convolutions are counted as direct ones, and since
the roof is timed only once.

Memory and load time are from the quickest of three fresh Python processes. The peak is the whole
process's, over loading and two runs. On Linux the development build adds about 10 MB to it, with
the libraries of the test double. The scaling table is of a transformer encoder of MiniLM's width,
on 128 tokens.

On a Mac the script also times the engine beside Core ML. That part has never been run.
"""

import argparse
import functools
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import footprint
import peers
import workloads
from report import Report, Row, on_threads, parse_args
from timing import Call, interleaved
from workloads import Form, Workload

import aneext

PARTS = ["latency", "memory", "scaling", "import"]
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}

Saved = list[tuple[Form, Path]]


def progress(text: str) -> None:
    print(f"... {text}", file=sys.stderr, flush=True)


def columns(args: argparse.Namespace, unit: str) -> dict[str, str]:
    libraries = ["aneext", *(PEERS[peer] for peer in args.peers)]
    return {"Model": "text", "Weights": "text", **dict.fromkeys(libraries, unit)}


def measure_roofs(report: Report, threads: list[int], folder: Path) -> dict[int, float]:
    """Reports both roofs, and gives the FLOP/s by thread count."""
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    flags = ["-std=c++20", "-O2", native, "-ffp-contract=fast", "-pthread"]
    source, tool = Path(__file__).with_name("roofs.cpp"), folder / "roofs"
    subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", tool], check=True)
    roofs = {n: [*map(float, subprocess.check_output([tool, str(n)]).split())] for n in threads}
    report.table(
        "The machine's roofs",
        {"Threads": "count", "Multiply-adds": "FLOP/s", "Reading memory": "B/s"},
        [[n, flops * 1e9, bandwidth * 1e9] for n, (flops, bandwidth) in roofs.items()],
    )
    return {n: flops * 1e9 for n, (flops, _) in roofs.items()}


def time_on_cpu(
    workload: Workload, saved: Saved, threads: int, args: argparse.Namespace
) -> dict[str, float]:
    """Seconds by peer, and for aneext by precision."""
    calls = {
        form.precision: form.check(f"aneext on {form.path}", peers.load_aneext(path, threads))
        for form, path in saved
    }
    for peer in args.peers:
        run = footprint.LOADERS[peer](workload.onnx.path, threads)
        calls[peer] = workload.onnx.check(f"{peer} on {workload.onnx.path}", run)
    return interleaved(calls, rounds=args.rounds, turn=0.1, rest=0.05 * (threads > 1))


def time_on_engine(workload: Workload, saved: Saved, rounds: int) -> list[Row]:
    rows: list[Row] = []
    for form, path in saved:
        if form.path.suffix == ".mlpackage":
            calls: dict[str, Call] = {
                "ours": form.check("the engine", peers.load_aneext(path, 1, device="auto")),
                "theirs": form.check("Core ML", peers.load_coreml(form.path)),
            }
            ours, theirs = interleaved(calls, rounds=rounds, turn=0.1).values()
            rows.append([workload.title, form.precision, ours, theirs, theirs / ours])
    return rows


def measure_footprints(
    workload: Workload, saved: Saved, args: argparse.Namespace
) -> Iterator[tuple[Row, Row]]:
    """For each form, its row of peak memory and its row of load times."""
    threads = max(args.threads)
    onnx = workload.onnx
    theirs = [footprint.measure(peer, onnx.path, onnx.feed, threads) for peer in args.peers]
    for form, path in saved:
        used = [footprint.measure("aneext", path, form.feed, threads), *theirs]
        peaks, loads = [f.peak_bytes for f in used], [f.load_seconds for f in used]
        label = [workload.title, form.precision]
        yield [*label, *peaks, peaks[0] / peaks[1]], [*label, *loads, loads[0] / loads[1]]


def compare_models(report: Report, args: argparse.Namespace, folder: Path) -> None:
    roofs = measure_roofs(report, args.threads, folder) if "latency" in args.parts else {}
    has_engine = aneext.is_available() and not aneext.devices()[0].simulated
    latency: dict[int, list[Row]] = {threads: [] for threads in roofs}
    large_ratios: dict[tuple[int, str], list[float]] = {}
    engine: list[Row] = []
    footprints: list[tuple[Row, Row]] = []
    for name in args.models:
        progress(name)
        workload = workloads.load(name, args.silero, folder)
        forms = [f for f in (*workload.packages, workload.onnx) if f.precision in args.weights]
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            saved = [(form, workloads.save(form, Path(scratch, form.precision))) for form in forms]
            for threads, roof in roofs.items():
                times = time_on_cpu(workload, saved, threads, args)
                theirs = [times.pop(peer) for peer in args.peers]
                for precision, ours in times.items():
                    ratio, share = min(theirs) / ours, None
                    if workload.multiply_adds:
                        large_ratios.setdefault((threads, precision), []).append(ratio)
                        share = 2 * workload.multiply_adds / ours / roof
                    cells = [ours, *theirs, ratio, share]
                    latency[threads].append([workload.title, precision, *cells])
            if roofs and has_engine:
                engine += time_on_engine(workload, saved, args.rounds)
            if "memory" in args.parts:
                footprints += measure_footprints(workload, saved, args)

    for (threads, precision), ratios in large_ratios.items():
        label, blank = f"Geometric mean of {len(ratios)} large", [None] * (1 + len(args.peers))
        latency[threads].append([label, precision, *blank, statistics.geometric_mean(ratios), None])
    for threads, rows in latency.items():
        units = columns(args, "s") | {"Times as fast": "ratio", "Of the roof": "fraction"}
        report.table(f"Latency {on_threads(threads)}", units, rows)
    if engine:
        units = {"Model": "text", "Weights": "text", "aneext": "s", "Core ML": "s"}
        report.table("Latency on the engine", units | {"Times as fast": "ratio"}, engine)
    if footprints:
        peaks, loads = zip(*footprints, strict=True)
        ratio_column = {f"Of {PEERS[args.peers[0]]}'s": "ratio"}
        setting = on_threads(max(args.threads))
        report.table(f"Peak memory {setting}", columns(args, "B") | ratio_column, peaks)
        report.table(f"Load time {setting}", columns(args, "s") | ratio_column, loads)


def measure_scaling(report: Report, args: argparse.Namespace, folder: Path) -> None:
    progress("scaling")
    threads = max(args.threads)
    calls: dict[str, Call] = {}
    sizes = []
    for batch, depth in ((1, 2), (10, 2), (1, 20)):
        graph, feed = workloads.encoder(batch, depth)
        program = aneext.compile(graph, device="cpu", threads=threads)
        path = folder / f"encoder-{batch}-{depth}"
        program.save(path)
        calls[f"batch {batch}, {depth} layers"] = functools.partial(program.run, feed)
        used = footprint.measure("aneext", path, feed, threads)
        sizes.append(used.peak_bytes - used.idle_bytes)
    times = interleaved(calls, rounds=args.rounds, turn=0.1)
    first = next(iter(times.values()))
    units = {"Encoder": "text", "Latency": "s", "Times as long": "ratio"}
    report.table(
        f"Scaling {on_threads(threads)}",
        units | {"Memory added": "B", "Times as much": "ratio"},
        [
            [name, time, time / first, size, size / sizes[0]]
            for (name, time), size in zip(times.items(), sizes, strict=True)
        ],
    )


def measure_import(report: Report) -> None:
    code = (
        "import numpy, time; t = time.perf_counter(); import aneext; print(time.perf_counter() - t)"
    )
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7)]
    row = ["`import aneext`", statistics.median(times)]
    report.table("Import", {"Statement": "text", "Added to NumPy's": "s"}, [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, choices in {
        "--models": workloads.NAMES,
        "--parts": PARTS,
        "--peers": list(PEERS),
        "--weights": list(workloads.TOLERANCES),
    }.items():
        parser.add_argument(option, nargs="+", choices=choices, default=choices)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--silero", type=Path, help="Silero VAD 6.0.0 as an fp16 .mlmodelc, to run as well"
    )
    args = parse_args(parser)

    report = Report(args, args.peers)
    with tempfile.TemporaryDirectory() as folder:
        if {"latency", "memory"} & set(args.parts):
            compare_models(report, args, Path(folder))
        if "scaling" in args.parts:
            measure_scaling(report, args, Path(folder))
    if "import" in args.parts:
        measure_import(report)
    report.save()


if __name__ == "__main__":
    main()
