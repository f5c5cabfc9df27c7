"""`aneext inspect`: show what a model, weight file or compiled program holds."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._core import IrBytes
from ..._errors import CompileError, Error, InputError, naming
from ..._kinds import kind_of
from .._model import existing_path
from .._output import Exit, Subparsers, print_json, print_lines, progress
from . import blob, e5, hwx, model
from .binary import Binary, Facts

_COMPILED = (".e5", ".hwx")
_SHOWN_ITEMS = 40


def add_parser(subparsers: Subparsers) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "inspect",
        help="show what a model, weight file, HWX container or E5 bundle holds",
        description="Show what MIL, a package, an ONNX file, a weight file, an HWX container or an "
        "E5 bundle holds. Nothing is compiled or run.",
    )
    parser.add_argument("path", nargs="?", type=existing_path, help="a file or a folder")
    parser.add_argument(
        "--e5-cache", action="store_true", help="list the system's cached E5 bundles instead"
    )
    return parser


def run(arguments: argparse.Namespace) -> Exit:
    if arguments.e5_cache == (arguments.path is not None):
        raise InputError("give either a path or --e5-cache")
    with progress("Reading"):
        facts = _describe_cache() if arguments.e5_cache else describe(arguments.path)
    if arguments.json:
        print_json(facts)
    else:
        print_lines(_outline(facts, ""))
    return Exit.OK


def describe(path: Path) -> Facts:
    if model.is_model(path):
        return model.describe(path)
    if path.is_dir():
        files = list(_compiled_files(path))
        if not files:
            return model.describe(path)  # It says why this is no model.
        return {"format": "bundle", "files": {str(f.relative_to(path)): describe(f) for f in files}}
    kind = kind_of(path)
    with naming(path):
        if kind.is_other_than("weights", "hwx"):
            raise CompileError(str(kind))
        content = Binary(memoryview(IrBytes.map(os.fsencode(path))))
        for reader in (hwx, blob, e5):
            if reader.recognizes(content, path.suffix.lower()):
                facts: Facts = reader.describe(content)
                return facts
    raise CompileError(f"{str(path)!r} is no model, weight file, HWX container or E5 bundle")


def _compiled_files(folder: Path) -> Iterator[Path]:
    for parent, _, names in sorted(os.walk(folder)):
        yield from (
            Path(parent, name) for name in sorted(names) if name.lower().endswith(_COMPILED)
        )


def _describe_cache() -> Facts:
    """Each app has a cache of its own, and a sandboxed app has it in its container."""
    library, name = Path.home() / "Library", "com.apple.e5rt.e5bundlecache"
    places = ("Caches", "Caches/*", "Containers/*/Data/Library/Caches/*")
    files: dict[str, Facts] = {}
    for cache in sorted(found for place in places for found in library.glob(f"{place}/{name}")):
        for file in _compiled_files(cache):
            try:
                facts = describe(file)
                files[str(file)] = {k: v for k, v in facts.items() if isinstance(v, int | str)}
            except Error as error:
                files[str(file)] = {"error": str(error)}
    return {"format": "E5 cache", "count": len(files), "files": files}


def _outline(facts: Facts | list[Any], indent: str) -> Iterator[str]:
    items = list(facts.items() if isinstance(facts, dict) else enumerate(facts))
    for key, value in items[:_SHOWN_ITEMS]:
        parts = list(
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
        )
        nested = any(isinstance(part, dict | list) for part in parts)
        if parts and (nested or len(_inline(value)) > 80):
            yield f"{indent}{key}:"
            yield from _outline(value, indent + "  ")
        else:
            yield f"{indent}{key}: {_inline(value)}"
    if len(items) > _SHOWN_ITEMS:
        yield f"{indent}and {len(items) - _SHOWN_ITEMS} more; --json shows them all"


def _inline(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {item}" for key, item in value.items()) or "none"
    return ", ".join(map(str, value)) or "none" if isinstance(value, list) else str(value)
