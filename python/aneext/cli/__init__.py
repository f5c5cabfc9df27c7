"""The `aneext` command.

Each command is a module with `add_parser(subparsers)`, which returns its parser, and
`run(arguments)`, which returns an `Exit`. Every command gets `--json`.
"""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

from .. import _core
from .._devices import is_available
from .._errors import DeviceError, Error, InputError
from . import bench, cache, check, classes, config, convert, doctor, inspect, run, selftest
from ._output import Exit, print_error, print_json

_COMMANDS = [run, bench, check, convert, inspect, doctor, selftest, classes, cache, config]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_error("warning", message)
            code: int = arguments.run(arguments)
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:
        # The reader has seen enough. Python would complain once more, flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.FAILED
    except (Error, OSError, MemoryError) as error:
        message = str(error) or type(error).__name__
        print_error("error", message)
        if arguments.json:
            print_json({"error": type(error).__name__, "message": message})
        return _exit_code(error)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="aneext",
        description="Run neural networks on the Apple Neural Engine, or on the CPU.",
        epilog="Exit codes: 0 success, 1 failure or a problem found, 2 bad usage, 3 no engine.",
    )
    parser.add_argument("--version", action="version", version=f"aneext {_core.version()}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        subparser = command.add_parser(subparsers)
        subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        subparser.set_defaults(run=command.run)
    return parser


def _exit_code(error: BaseException) -> Exit:
    if isinstance(error, DeviceError) and not is_available():
        return Exit.NO_ENGINE
    return Exit.USAGE if isinstance(error, (InputError, FileNotFoundError)) else Exit.FAILED
