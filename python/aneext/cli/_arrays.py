"""Arrays in `.npy` and `.npz` files."""

from __future__ import annotations

import argparse
import os
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError
from .._kinds import kind_of
from .._writing import replacing

Arrays = dict[str, NDArray[Any]]


def add_inputs_argument(parser: argparse.ArgumentParser, *flags: str) -> None:
    parser.add_argument(
        *flags,
        nargs="*",
        action="extend" if flags[0].startswith("-") else "store",
        default=[],
        metavar="INPUT",
        help="an .npz of arrays by name, NAME=FILE.npy, or .npy files in declared order",
    )


def add_samples_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--samples",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="typical inputs, to suit the model to fp16: each an .npz of named arrays, or an .npy",
    )


def read_samples(arguments: argparse.Namespace) -> list[NDArray[Any] | Arrays] | None:
    files = getattr(arguments, "samples", None)
    return [_load(file) for file in files] if files else None


class InputFiles:
    """The arrays that a command is given. Read them before the model, which can take minutes."""

    def __init__(self, given: Sequence[str]) -> None:
        self._named: Arrays = {}
        self.unnamed: list[NDArray[Any]] = []
        for name, file in map(_split, given):
            loaded = _load(file)
            if isinstance(loaded, dict):
                if name is not None:
                    raise InputError(f"{file!r} names its own arrays; leave out {name + '='!r}")
                self._add(loaded)
            elif name is None:
                self.unnamed.append(loaded)
            else:
                self._add({name: loaded})

    def by_name(self, declared: Iterable[str]) -> Arrays:
        """The arrays without a name take those of `declared` that are left, in order."""
        free = [name for name in declared if name not in self._named]
        if (count := len(self.unnamed)) > len(free):
            raise InputError(f"{count} arrays have no name, but the inputs left are {free}")
        return self._named | dict(zip(free, self.unnamed, strict=False))

    def _add(self, arrays: Arrays) -> None:
        if twice := [name for name in arrays if name in self._named]:
            raise InputError(f"the input {twice[0]!r} is given twice")
        self._named |= arrays


def write_arrays(path: Path, arrays: Arrays) -> None:
    """To an `.npz`, or the only one to an `.npy`."""
    if path.suffix.lower() == ".npy":
        with replacing(path) as stream:
            np.save(stream, next(iter(arrays.values())))
        return
    # np.savez would mistake an array called "file" for its own argument.
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _split(item: str) -> tuple[str | None, str]:
    """The parts of NAME=FILE or FILE. Either may hold "=", so a file that exists decides."""
    named = [(item[:at], item[at + 1 :]) for at, char in enumerate(item) if char == "="]
    readings: list[tuple[str | None, str]] = [(None, item), *named]
    found = [reading for reading in readings if os.path.exists(reading[1])]
    # Failing that, a folder that exists, so that the error names the file that was meant.
    found += [reading for reading in readings if os.path.isdir(os.path.dirname(reading[1]))]
    return (found or named or readings)[0]


def _load(file: str) -> NDArray[Any] | Arrays:
    with open(file, "rb") as stream:
        try:
            if not stream.read(6).startswith((b"\x93NUMPY", b"PK")):
                kind = kind_of(Path(file))
                found = f", but {kind.what}" if kind.is_other_than() else ""
                raise ValueError(f"it is no .npy or .npz file{found}")
            stream.seek(0)
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            arrays = dict(loaded)
            if others := [k for k, v in arrays.items() if not isinstance(v, np.ndarray)]:
                raise ValueError(f"its member {others[0]!r} is no .npy file")
            return arrays
        except Exception as error:  # NumPy and zipfile raise a dozen kinds for a damaged file.
            raise InputError(f"cannot read {file!r}: {error}") from None
