"""The `aneext` command.

Each command is a module with `add_parser(subparsers)`, which returns its parser, and
`run(arguments)`, which returns an `Exit`. Every command gets `--json`.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import _core
from .._devices import is_available
from .._errors import DeviceError, Error, InputError, ParseError
from . import bench, cache, chat, check, classes, config, convert, doctor, inspect, run, selftest
from ._model import MODEL_KINDS
from ._output import Exit, print_error, print_json, without_excerpt

_COMMANDS = [run, chat, bench, check, convert, inspect, doctor, selftest, classes, cache, config]
_BAD_PATHS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
# The library's advice names options as Python spells them.
_FLAGS = {"shapes": "--shape", "function": "--function"}
_ADVICE = re.compile(r"(?<=give |with )(shapes|function)=(?!\S)")


class _Parser(argparse.ArgumentParser):
    """Its errors are reported as any other."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


class _CommandParser(_Parser):
    """Takes options between positional arguments too."""

    _mixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._mixing:  # The intermixed parser calls this one.
            return super().parse_known_args(args, namespace)
        self._mixing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._mixing = False


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    words = sys.argv[1:] if argv is None else argv
    as_json = "--json" in words
    try:
        arguments = _parser().parse_args(words)
        as_json = arguments.json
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
        message = _describe(error)
        print_error("error", message)
        if as_json:
            print_json({"error": type(error).__name__, "message": message})
        return _exit_code(error)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="aneext",
        description="Run neural networks on the Apple Neural Engine, or on the CPU.",
        epilog="Exit codes: 0 success, 1 failure or a problem found, 2 bad usage, 3 no engine.",
    )
    parser.add_argument("--version", action="version", version=f"aneext {_core.version()}")
    subparsers: Any = parser.add_subparsers(
        parser_class=_CommandParser, title="commands", metavar="COMMAND", required=True
    )
    for command in _COMMANDS:
        subparser = command.add_parser(subparsers)
        subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        subparser.set_defaults(run=command.run)
    return parser


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename!r}: {error.strerror}"
    message = _ADVICE.sub(lambda found: _FLAGS[found[1]], without_excerpt(str(error)))
    if isinstance(error, ParseError) and ":1:1: " in message:
        return f"{message} (a model is {MODEL_KINDS})"
    return message or type(error).__name__


def _exit_code(error: BaseException) -> Exit:
    if isinstance(error, DeviceError) and not is_available():
        return Exit.NO_ENGINE
    return Exit.USAGE if isinstance(error, (InputError, *_BAD_PATHS)) else Exit.FAILED
