"""The arguments of the commands that take a model."""

from __future__ import annotations

import argparse
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._program import Program, compile
from ._arrays import read_samples
from ._output import print_line, progress

MODEL_KINDS = "a .mil, .onnx or .pt2 file, an .mlpackage, or a folder with model.mil"


def add_model_arguments(parser: argparse.ArgumentParser, *, optional: bool = False) -> None:
    parser.add_argument(
        "model",
        type=existing_path,
        nargs="?" if optional else None,
        help=MODEL_KINDS,
    )
    parser.add_argument("--function", help="which of the model's functions (default: main)")
    parser.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME=1,3,224,224",
        help="fixes an input's shape, or a dimension's size as in batch=1; repeatable",
    )


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", choices=["auto", "ane", "cpu"], default="auto", help="auto: the engine, if any"
    )
    parser.add_argument(
        "--allow-cpu", action="store_true", help="lets --device ane use the CPU too"
    )
    parser.add_argument("--emulate", metavar="CHIP", help="compute as this chip does, such as M1")
    parser.add_argument("--threads", type=int, help="of the CPU backend")


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"function": arguments.function, "shapes": dict(arguments.shape) or None}


def compile_model(arguments: argparse.Namespace, *, guard: bool) -> Program:
    """For a command that has the model's and the device's arguments."""
    device = {key: getattr(arguments, key) for key in ("device", "allow_cpu", "emulate", "threads")}
    samples = read_samples(arguments)
    with progress(f"Compiling {arguments.model}"):
        return compile(
            arguments.model, samples=samples, guard=guard, **model_options(arguments), **device
        )


def describe_placement(program: Program) -> list[dict[str, Any]]:
    return [{**part._asdict(), "ops": len(part.ops)} for part in program.placement]


def print_placement(placement: Sequence[Mapping[str, Any]]) -> None:
    for part in placement:
        ops = f"{part['ops']} op{'s' * (part['ops'] != 1)}"
        print_line(f"{ops} on {part['device']}: {part['reason']}")


def existing_path(text: str) -> Path:
    """An argparse type."""
    try:
        os.stat(text)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"{text!r}: {error.strerror}") from None
    return Path(text)


def output_folder(text: str) -> Path:
    """An argparse type. `Path` would take an unset shell variable for the current folder."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def output_file(text: str) -> Path:
    """An argparse type, which finds a wrong path before the work is done, not after."""
    path = Path(text)
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is no file name")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {str(path.parent)!r}")
    return path


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, equals, dims = text.rpartition("=")
    sizes = dims.strip("()[] ").replace("x", ",").replace(",", " ").split()
    if not equals or not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=1,128")
    return name, tuple(map(int, sizes))
