"""`aneext bench`: how fast a model runs, or what a device can do."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import warnings
from pathlib import Path
from typing import Any

from ..._devices import devices, is_available
from ..._errors import DeviceError, Error, InputError
from ..._extras import require
from ..._writing import write_text
from .._arrays import add_inputs_argument
from .._machine import describe_machine
from .._model import add_device_arguments, add_model_arguments, output_folder
from .._output import Exit, Subparsers, non_negative, print_json, print_line, print_table, progress
from .blas import BLAS
from .experiment import DEPTHS, Bench, Experiment
from .model import open_model
from .published import published
from .scaling import CLIFF, CONV, DEPTH, DISPATCH, INT8, MATMUL, WEIGHTS
from .serving import COMPILE, ENERGY, IDLE, LATENCY, QUEUE
from .tables import print_experiment, print_heading

# The one that could bring the machine down comes last, when the rest is saved.
_OF_A_DEVICE = [
    DISPATCH,
    MATMUL,
    CONV,
    CLIFF,
    DEPTH,
    INT8,
    WEIGHTS,
    BLAS,
    COMPILE,
    QUEUE,
    ENERGY,
    IDLE,
]
_OF_A_MODEL = [LATENCY, QUEUE, ENERGY, IDLE]
_IDLE_RISK = "sparse work has been reported to restart a Mac, so save yours first"


def add_parser(subparsers: Subparsers) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "bench",
        help="measure a model, or characterise a device",
        description="With a model, measure its latency and its throughput by queue depth, on "
        "made-up inputs unless you give some. Without one, run the experiments that characterise "
        "the device. Writes JSON, and plots with published figures beside yours.",
    )
    add_model_arguments(parser, optional=True)
    add_inputs_argument(parser, "--inputs")
    add_device_arguments(parser)
    add = parser.add_argument
    add("--list", action="store_true", help="list the experiments, and run none")
    add("--only", nargs="+", action="extend", default=[], metavar="NAME", help="run only these")
    add("--idle", action="store_true", help=f"also time calls after pauses; {_IDLE_RISK}")
    add(
        "--depths",
        nargs="+",
        type=_depth,
        metavar="N",
        help="of the queue (1 2 4 ... 64 127); the engine gets 8, or ANEEXT_ENGINE_DEPTH",
    )
    add("--seconds", type=non_negative, help="how long to time each point (1)")
    add("--quick", action="store_true", help="small programs and short timings, as a smoke test")
    add("--no-plots", action="store_true", help="write only the JSON")
    add(
        "-o",
        "--output",
        type=output_folder,
        default=Path("aneext-bench"),
        metavar="FOLDER",
        help="for results.json and the plots (%(default)s)",
    )
    return parser


def run(arguments: argparse.Namespace) -> Exit:
    if arguments.list:
        return _list(_OF_A_MODEL if arguments.model else _OF_A_DEVICE, arguments.json)
    experiments = _choose(arguments)
    seconds = 0.005 if arguments.quick else 1.0
    bench = Bench(
        device="cpu" if arguments.device == "cpu" or not is_available() else "ane",
        seconds=seconds if arguments.seconds is None else arguments.seconds,
        quick=arguments.quick,
        threads=arguments.threads,
        depths=sorted(set(arguments.depths or DEPTHS)),
    )
    if arguments.model is None:
        _check_device_arguments(arguments)
        return _measure(experiments, bench, None, arguments)
    with open_model(arguments) as (program, inputs, description):
        bench = dataclasses.replace(bench, device=program.device, model=(program, inputs))
        return _measure(experiments, bench, description, arguments)


def _depth(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= DEPTHS[-1]:
        raise argparse.ArgumentTypeError(f"{text!r} is not a depth from 1 to {DEPTHS[-1]}")
    return int(text)


def _list(experiments: list[Experiment], as_json: bool) -> Exit:
    needs = {IDLE.name: "--idle", ENERGY.name: "root"}
    rows = [(each.name, needs.get(each.name, ""), each.question) for each in experiments]
    if as_json:
        print_json([dict(zip(("name", "needs", "question"), row, strict=True)) for row in rows])
    else:
        print_table(("experiment", "needs", "question"), rows)
    return Exit.OK


def _choose(arguments: argparse.Namespace) -> list[Experiment]:
    known = {each.name: each for each in (_OF_A_MODEL if arguments.model else _OF_A_DEVICE)}
    for name in arguments.only:
        if name not in known:
            case = "with" if arguments.model else "without"
            raise InputError(f"{case} a model the experiments are {', '.join(known)}, not {name!r}")
    if IDLE.name in arguments.only and not arguments.idle:
        raise InputError(f"the experiment 'idle' needs --idle: {_IDLE_RISK}")
    names = arguments.only or known
    return [e for name, e in known.items() if (arguments.idle if e is IDLE else name in names)]


def _check_device_arguments(arguments: argparse.Namespace) -> None:
    for option in ("function", "shape", "inputs", "allow_cpu", "emulate"):
        if getattr(arguments, option):
            raise InputError(f"--{option.replace('_', '-')} needs a model")
    if arguments.threads is not None and arguments.threads < 1:
        raise InputError(f"--threads must be positive, not {arguments.threads}")
    if arguments.device == "ane" and not is_available():
        raise DeviceError(f"there is no Neural Engine to measure: {devices()[0].reason}")


def _describe_device(
    bench: Bench, model: dict[str, Any] | None, emulate: str | None
) -> dict[str, Any]:
    """What ran the work, which need not be what the machine has, or what was asked for."""
    engine, cpu = devices()
    simulated = bench.device == "ane" and engine.simulated
    if bench.device == "cpu":
        isa = cpu.description.partition(",")[0]  # The rest is the default count of threads.
        setup = f"{isa}, threads={bench.threads}" if bench.threads else cpu.description
        emulation = f", emulating the numerics of {emulate}" if emulate else ""
        kind, label = "CPU", f"the CPU ({setup}){emulation}, not a Neural Engine"
    elif simulated:
        kind, label = "test double", "the test double (simulated), not a Neural Engine"
    elif model and any(part["device"] == "cpu" for part in model["placement"]):
        kind, label = "engine and CPU", f"the Neural Engine ({engine.description}) and the CPU"
    else:
        kind, label = "engine", f"the Neural Engine ({engine.description})"
    return {
        "device": bench.device,
        "device_kind": kind,
        "measured_on": label,
        "simulated": simulated,
    }


def _measure(
    experiments: list[Experiment],
    bench: Bench,
    model: dict[str, Any] | None,
    arguments: argparse.Namespace,
) -> Exit:
    report = {
        **_describe_device(bench, model, arguments.emulate),
        "quick": bench.quick,
        "seconds": bench.seconds,
        "threads": bench.threads,
        "load_per_core": os.getloadavg()[0] / (os.cpu_count() or 1),
        "machine": describe_machine(),
        "model": model,
        "experiments": [],
    }
    folder: Path = arguments.output
    folder.mkdir(parents=True, exist_ok=True)
    if not arguments.json:
        print_heading(report)
    for place, experiment in enumerate(experiments, 1):
        # Saved first, so that an interruption loses only this experiment, and the file names it.
        _save({**report, "running": experiment.name}, folder)
        result = _run_experiment(experiment, bench, f"{place}/{len(experiments)}")
        report["experiments"].append(result)
        if not arguments.json:
            print_experiment(result, report["simulated"])
    _save(report, folder)
    if not arguments.no_plots:
        _plot(report, folder)
    if arguments.json:
        print_json(report)
    else:
        print_line(f"\nThe results, with published figures to compare, are in {folder}.")
    failed = any(point["error"] for result in report["experiments"] for point in result["points"])
    return Exit.FAILED if failed else Exit.OK


def _run_experiment(experiment: Experiment, bench: Bench, place: str) -> dict[str, Any]:
    with progress(f"{place} {experiment.name}") as announce:
        points = experiment.run(bench, lambda case: announce(f"{place} {experiment.name}: {case}"))
    return {
        **{key: getattr(experiment, key) for key in ("name", "question", "x", "unit")},
        "points": [dataclasses.asdict(point) for point in points],
        "published": published(experiment.name),
    }


def _save(report: dict[str, Any], folder: Path) -> None:
    write_text(folder / "results.json", json.dumps(report, indent=2) + "\n")


def _plot(report: dict[str, Any], folder: Path) -> None:
    try:
        require("plots", "plotting")
    except Error as error:
        warnings.warn(str(error), stacklevel=1)
        return
    from . import plots

    with progress("Plotting"):
        for result in report["experiments"]:
            path = folder / f"{result['name']}.png"
            if any(point["value"] is not None for point in result["points"]):
                plots.save(report, result, path)
            else:
                path.unlink(missing_ok=True)  # An earlier run's would pass for this one's.
