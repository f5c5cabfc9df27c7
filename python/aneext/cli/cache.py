"""`aneext cache`: list, trim or clear the compile cache."""

from __future__ import annotations

import argparse
import datetime
import os
from typing import Any

from .. import _core
from .._errors import InputError
from ._output import (
    Exit,
    Subparsers,
    format_bytes,
    non_negative,
    print_json,
    print_line,
    print_table,
)


def add_parser(subparsers: Subparsers) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "cache",
        help="list, trim or clear the compile cache",
        description="List, trim or clear the compile cache. Programs in use are never removed.",
    )
    parser.add_argument("action", nargs="?", choices=["list", "trim", "clear"], default="list")
    parser.add_argument(
        "--mb", type=non_negative, help="the size to trim to (default: ANEEXT_CACHE_MB)"
    )
    return parser


def run(arguments: argparse.Namespace) -> Exit:
    if arguments.mb is not None and arguments.action != "trim":
        raise InputError("--mb goes with trim only")
    before = cache = describe_cache()
    target = 0 if arguments.action == "clear" else before["limit_bytes"]
    if arguments.mb is not None:
        target = int(arguments.mb * 1e6)
    if arguments.action != "list":
        _core.trim_cache(_core.cache_root(), target)
        cache = describe_cache()
        cache["removed"] = len(before["programs"]) - len(cache["programs"])

    removable = any(not program["in_use"] for program in cache["programs"])
    if arguments.action != "list" and cache["bytes"] > target and removable:
        raise PermissionError(f"some programs in {cache['folder']} could not be removed")
    if arguments.json:
        print_json(cache)
    else:
        _print_cache(cache)
    return Exit.OK


def describe_cache() -> dict[str, Any]:
    root = _core.cache_root()
    programs = [
        {
            "key": os.fsdecode(os.path.basename(folder)),
            "state": state,
            "bytes": size,
            "last_used": _local_time(last_used),
            "in_use": in_use,
        }
        for folder, state, size, last_used, in_use in reversed(_core.list_cache(root))
    ]
    return {
        "folder": os.fsdecode(root),
        "bytes": sum(program["bytes"] for program in programs),
        "limit_bytes": _core.cache_limit(),
        "programs": programs,
    }


def summarize_cache(cache: dict[str, Any]) -> str:
    count = len(cache["programs"])
    size = f"{format_bytes(cache['bytes'])} of {format_bytes(cache['limit_bytes'])}"
    return f"{count} program{'s' * (count != 1)}, {size}, in {cache['folder']}"


def _local_time(nanoseconds: int) -> str:
    time = datetime.datetime.fromtimestamp(nanoseconds // 10**9)
    return time.astimezone().isoformat()


def _print_cache(cache: dict[str, Any]) -> None:
    if "removed" in cache:
        print_line(f"Removed {cache['removed']}.")
    if cache["programs"]:
        rows = [
            (
                program["key"],
                program["state"] + ", in use" * program["in_use"],
                format_bytes(program["bytes"]),
                program["last_used"][:16].replace("T", " "),
            )
            for program in cache["programs"]
        ]
        print_table(("key", "state", "size", "last used"), rows)
    print_line(summarize_cache(cache))
