"""`aneext run`: run a model once, on arrays from files."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._devices import devices
from .._errors import InputError
from ._arrays import InputFiles, add_inputs_argument, add_samples_argument, write_arrays
from ._machine import say_if_simulated
from ._model import (
    add_device_arguments,
    add_model_arguments,
    compile_model,
    describe_placement,
    output_file,
    print_placement,
)
from ._output import Exit, Subparsers, print_json, print_line, print_table, progress


def add_parser(subparsers: Subparsers) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "run",
        help="run a model on arrays from .npy or .npz files",
        description="Run a model once, summarise its outputs, and with -o write them.",
    )
    add_model_arguments(parser)
    add_inputs_argument(parser, "inputs")
    parser.add_argument(
        "-o", "--output", type=output_file, help="an .npz, or for one output an .npy"
    )
    add_samples_argument(parser)
    add_device_arguments(parser)
    parser.add_argument(
        "--no-guard", action="store_true", help="give the engine's own answer, even if it is wrong"
    )
    return parser


def run(arguments: argparse.Namespace) -> Exit:
    target = arguments.output
    if target is not None and target.suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"the output {str(target)!r} must end in .npy or .npz")
    files = InputFiles(arguments.inputs)
    with compile_model(arguments, guard=not arguments.no_guard) as program:
        if target is not None and target.suffix.lower() == ".npy" and len(program.outputs) != 1:
            raise InputError(f"the outputs are {list(program.outputs)}; write them to an .npz")
        inputs = files.by_name(program.inputs)
        with progress("Running"):
            outputs = program.run(inputs)
        cpu_runs = program.stats.cpu_runs
        placement = describe_placement(program)
        simulated = program.device == "ane" and devices()[0].simulated
    if target is not None:
        write_arrays(target, outputs)

    summaries = {name: _summarize(array) for name, array in outputs.items()}
    if arguments.json:
        summary = {"placement": placement, "cpu_runs": cpu_runs, "outputs": summaries}
        print_json({"simulated": simulated, **summary})
        return Exit.OK
    say_if_simulated(simulated)
    print_placement(placement)
    if cpu_runs:
        print_line("The CPU answered in the engine's place.")
    rows = [[name, *map(_cell, row.values())] for name, row in summaries.items()]
    print_table(("output", "dtype", "shape", "min", "max", "not finite"), rows)
    return Exit.OK


def _summarize(array: NDArray[Any]) -> dict[str, Any]:
    finite = array[np.isfinite(array)]
    return {
        "dtype": array.dtype.name,
        "shape": array.shape,
        "min": finite.min().item() if finite.size else None,
        "max": finite.max().item() if finite.size else None,
        "not_finite": array.size - finite.size,
    }


def _cell(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else "" if value is None else str(value)
