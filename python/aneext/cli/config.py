"""`aneext config`: where a C++ build finds the library."""

from __future__ import annotations

import argparse
from pathlib import Path

from .. import _core
from ._output import Exit, Subparsers, print_json, print_table

_FOLDERS = {"cmake-dir": "lib/cmake/aneext", "include-dir": "include", "library-dir": "lib"}


def add_parser(subparsers: Subparsers) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "config",
        help="print where the C++ library, its headers and its CMake package are",
        description='For C++ builds: cmake -Daneext_DIR="$(aneext config --cmake-dir)"',
    )
    group = parser.add_mutually_exclusive_group()
    for name in _FOLDERS:
        group.add_argument(
            f"--{name}", dest="only", action="store_const", const=name, help="print only this"
        )
    return parser


def run(arguments: argparse.Namespace) -> Exit:
    root = Path(_core.__file__).parent
    folders = {k: str(root / v) for k, v in _FOLDERS.items() if arguments.only in (None, k)}
    if arguments.json:
        print_json({name.replace("-", "_"): folder for name, folder in folders.items()})
    elif arguments.only:
        print(folders[arguments.only])
    else:
        print_table(("", ""), folders.items())
    return Exit.OK
