"""`aneext check`: will a model run on the engine, and if not, why?"""

from __future__ import annotations

import argparse

from .._check import check
from .._source import read_source
from .._writing import write_text
from ..graph._builder import Builder
from ._arrays import InputFiles, add_inputs_argument, add_samples_argument, read_samples
from ._model import add_model_arguments, model_options, output_file
from ._output import Exit, Subparsers, print_json, print_lines, progress


def add_parser(subparsers: Subparsers) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "check",
        help="say where each op of a model would run, and why",
        description="Say where each op would run on a chip, and why. It needs no Mac. The exit "
        "code is 1 if, on the given inputs, an op overflows or strays from fp32.",
    )
    add_model_arguments(parser)
    parser.add_argument("--chip", default="M4", help="M1 to M6, or later (default: M4)")
    add_inputs_argument(parser, "--inputs")
    add_samples_argument(parser)
    parser.add_argument(
        "--strict", action="store_true", help="fail if an op is uncertain or on the CPU"
    )
    parser.add_argument(
        "--verbatim", action="store_true", help="judge the MIL as written, without aneext's passes"
    )
    parser.add_argument(
        "--mil", type=output_file, metavar="FILE", help="write the legalised MIL here"
    )
    return parser


def run(arguments: argparse.Namespace) -> Exit:
    files = InputFiles(arguments.inputs)
    with progress(f"Checking {arguments.model}"):
        declared = _input_names(arguments) if files.unnamed else []
        inputs = files.by_name(declared) if arguments.inputs else None
        report = check(
            arguments.model,
            arguments.chip,
            inputs=inputs,
            samples=read_samples(arguments),
            verbatim=arguments.verbatim,
            **model_options(arguments),
        )
    if arguments.mil is not None:
        write_text(arguments.mil, report.mil)
    if arguments.json:
        print_json(report.to_dict())
    else:
        print_lines(str(report).split("\n"))
    doubtful = arguments.strict and report.verdict in ("uncertain", "cpu")
    return Exit.FAILED if report.divergence or doubtful else Exit.OK


def _input_names(arguments: argparse.Namespace) -> list[str]:
    module = read_source(arguments.model, shapes=model_options(arguments)["shapes"]).module
    function = (arguments.function or "").encode(errors="replace").decode()
    return [k for k, port in Builder.from_module(module, function).inputs.items() if port.is_fed]
