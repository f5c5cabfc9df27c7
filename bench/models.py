"""Whole models beside ONNX Runtime and OpenVINO, and on a Mac the engine beside Core ML.

Every answer is checked before it is timed. The first run downloads and converts the models.
"""

import argparse
import functools
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import footprint
import peers
import workloads
from timing import Call, duration, interleaved, machine, print_table
from workloads import Form, Workload

import aneext

PARTS = ["latency", "memory", "scaling", "import"]
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}

Saved = list[tuple[Form, Path]]
Row = list[object]


def progress(text: str) -> None:
    print(f"... {text}", file=sys.stderr, flush=True)


def megabytes(size: float) -> str:
    return f"{size / 1e6:.0f} MB"


def measure_roofs(threads: list[int], folder: Path) -> dict[int, float]:
    """Prints both roofs, and gives the FLOP/s by thread count."""
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    flags = ["-std=c++20", "-O2", native, "-ffp-contract=fast", "-pthread"]
    source, tool = Path(__file__).with_name("roofs.cpp"), folder / "roofs"
    subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", tool], check=True)
    roofs = {n: [*map(float, subprocess.check_output([tool, str(n)]).split())] for n in threads}
    print_table(
        ["Threads", "FMA roof, GFLOP/s", "Memory roof, GB/s"],
        [[n, f"{flops:.0f}", f"{bandwidth:.1f}"] for n, (flops, bandwidth) in roofs.items()],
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
            ratio = f"{theirs / ours:.2f}"
            rows.append([workload.title, form.precision, duration(ours), duration(theirs), ratio])
    return rows


def measure_memory(workload: Workload, saved: Saved, args: argparse.Namespace) -> list[Row]:
    threads = max(args.threads)
    onnx = workload.onnx
    theirs = [footprint.measure(peer, onnx.path, onnx.feed, threads) for peer in args.peers]
    rows: list[Row] = []
    for form, path in saved:
        ours = footprint.measure("aneext", path, form.feed, threads)
        cells = [f"{megabytes(f.peak_bytes)}, {duration(f.load_seconds)}" for f in (ours, *theirs)]
        ratios = (
            ours.peak_bytes / theirs[0].peak_bytes,
            ours.load_seconds / theirs[0].load_seconds,
        )
        rows.append([workload.title, form.precision, *cells, *(f"{r:.2f}" for r in ratios)])
    return rows


def compare_models(args: argparse.Namespace, folder: Path) -> None:
    roofs = measure_roofs(args.threads, folder) if "latency" in args.parts else {}
    has_engine = aneext.is_available() and not aneext.devices()[0].simulated
    latency: dict[int, list[Row]] = {threads: [] for threads in roofs}
    large_ratios: dict[tuple[int, str], list[float]] = {}
    engine: list[Row] = []
    memory: list[Row] = []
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
                    ratio, share = min(theirs) / ours, ""
                    if workload.multiply_adds:
                        large_ratios.setdefault((threads, precision), []).append(ratio)
                        share = f"{2 * workload.multiply_adds / ours / roof:.0%}"
                    cells = [*map(duration, (ours, *theirs)), f"{ratio:.2f}", share]
                    latency[threads].append([workload.title, precision, *cells])
            if roofs and has_engine:
                engine += time_on_engine(workload, saved, args.rounds)
            if "memory" in args.parts:
                memory += measure_memory(workload, saved, args)

    sides = ["Weights", "aneext", *(f"{PEERS[peer]}, fp32" for peer in args.peers)]
    for (threads, precision), ratios in large_ratios.items():
        mean = f"{statistics.geometric_mean(ratios):.2f}"
        blank = [""] * (len(sides) - 1)
        latency[threads].append(
            [f"Geometric mean of {len(ratios)} large", precision, *blank, mean, ""]
        )
    for threads, rows in latency.items():
        print_table([f"Latency, threads={threads}", *sides, "Times as fast", "Of FMA roof"], rows)
    if engine:
        print_table(["Latency, engine", "Weights", "aneext", "Core ML", "Times as fast"], engine)
    if memory:
        shares = [f"{what}, of {PEERS[args.peers[0]]}'s" for what in ("Memory", "Load")]
        print_table(["Peak memory, load time", *sides, *shares], memory)


def measure_scaling(args: argparse.Namespace, folder: Path) -> None:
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
    print_table(
        [f"Encoder, threads={threads}", "Latency", "Times", "Memory added", "Times"],
        [
            [name, duration(time), f"{time / first:.1f}", megabytes(size), f"{size / sizes[0]:.1f}"]
            for (name, time), size in zip(times.items(), sizes, strict=True)
        ],
    )


def measure_import() -> None:
    code = (
        "import numpy, time; t = time.perf_counter(); import aneext; print(time.perf_counter() - t)"
    )
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7)]
    print(f"`import aneext` adds {duration(statistics.median(times))} to NumPy's.")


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
    args = parser.parse_args()

    print(machine(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        if {"latency", "memory"} & set(args.parts):
            compare_models(args, Path(folder))
        if "scaling" in args.parts:
            measure_scaling(args, Path(folder))
    if "import" in args.parts:
        measure_import()


if __name__ == "__main__":
    main()
