"""The arguments of the commands that take a model, and the files of arrays that go with one."""

from __future__ import annotations

import argparse
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError
from .._program import Program, compile
from ._output import print_line, progress

Arrays = dict[str, NDArray[Any]]

MODEL_KINDS = "a .mil or .onnx file, an .mlpackage, or a folder with model.mil"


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
        help="fixes the free dimensions of an input; repeatable",
    )


def add_inputs_argument(parser: argparse.ArgumentParser, *flags: str) -> None:
    parser.add_argument(
        *flags,
        nargs="*",
        action="extend" if flags[0].startswith("-") else "store",
        default=[],
        metavar="INPUT",
        help="an .npz of arrays by name, NAME=FILE.npy, or .npy files in declared order",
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


def compile_model(arguments: argparse.Namespace) -> Program:
    """For a command that has the model's and the device's arguments."""
    device = {key: getattr(arguments, key) for key in ("device", "allow_cpu", "emulate", "threads")}
    with progress(f"Compiling {arguments.model}"):
        return compile(arguments.model, **model_options(arguments), **device)


def describe_placement(program: Program) -> list[dict[str, Any]]:
    return [{**part._asdict(), "ops": len(part.ops)} for part in program.placement]


def print_placement(placement: Sequence[Mapping[str, Any]]) -> None:
    for part in placement:
        ops = f"{part['ops']} op{'s' * (part['ops'] != 1)}"
        print_line(f"{ops} on {part['device']}: {part['reason']}")


def existing_path(text: str) -> Path:
    """An argparse type."""
    try:
        Path(text).stat()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"{text!r}: {error.strerror}") from None
    return Path(text)


def read_inputs(given: Sequence[str], declared: Callable[[], Sequence[str]]) -> Arrays:
    """`declared` gives the model's input names, for the arrays that come without one."""
    arrays: Arrays = {}
    unnamed = []
    for item in given:
        name, named, file = ("", "", item) if Path(item).exists() else item.rpartition("=")
        loaded = _load(file)
        if isinstance(loaded, Mapping) and named:
            raise InputError(f"{file!r} names its own arrays; leave out {name + '='!r}")
        if isinstance(loaded, np.ndarray) and not named:
            unnamed.append(loaded)
            continue
        for key, array in (loaded if isinstance(loaded, Mapping) else {name: loaded}).items():
            if arrays.setdefault(key, array) is not array:
                raise InputError(f"the input {key!r} is given twice")
    free = [name for name in declared() if name not in arrays] if unnamed else []
    if len(unnamed) > len(free):
        raise InputError(f"{len(unnamed)} arrays have no name, but the inputs left are {free}")
    return arrays | dict(zip(free, unnamed, strict=False))


def _load(file: str) -> NDArray[Any] | Arrays:
    try:
        with open(file, "rb") as stream:
            if not stream.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("it is no .npy or .npz file")
            stream.seek(0)
            loaded = np.load(stream, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {file!r}: {error}") from None


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, equals, dims = text.rpartition("=")
    sizes = dims.strip("()[] ").replace("x", ",").replace(",", " ").split()
    if not equals or not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=1,128")
    return name, tuple(map(int, sizes))
