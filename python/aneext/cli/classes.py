"""`aneext classes`: the private framework's classes, and what an OS update changed in them."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from .. import _core
from .._errors import DeviceError, InputError
from .._writing import write_text
from ._machine import say_if_simulated
from ._output import Exit, Subparsers, print_json, print_line, print_table

# Class -> selector, after its "+" or "-" -> type encoding.
Classes = dict[str, dict[str, str]]


def add_parser(subparsers: Subparsers) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "classes",
        help="list the private framework's classes and methods",
        description="List the classes, methods and type encodings of Apple's private framework. "
        "Exits with 1 if a method that aneext uses is not as expected, or --diff finds a change.",
    )
    parser.add_argument("name", nargs="?", default="", help="only classes with this in their name")
    parser.add_argument("--save", metavar="FILE", type=Path, help="write the listing to a file")
    parser.add_argument(
        "--diff", metavar="FILE", type=Path, help="show what has changed since a saved listing"
    )
    return parser


def run(arguments: argparse.Namespace) -> Exit:
    saved = _read_listing(arguments.diff) if arguments.diff else None
    engine, classes = _core.engine_status(), _core.framework_classes()
    if not classes:
        raise DeviceError(f"there is no Neural Engine framework to list: {engine['reason']}")
    listing = {"simulated": engine["simulated"], "os_build": engine["os_build"], "classes": classes}
    if arguments.save:
        write_text(arguments.save, json.dumps(listing, indent=2) + "\n")

    result = {**listing, "classes": _matching(classes, arguments.name)}
    result["unexpected"] = [check for check in _core.selector_checks() if not check["ok"]]
    if saved is not None:
        before, now = _matching(saved, arguments.name), result.pop("classes")
        if not before and not now:
            raise InputError(f"no class has {arguments.name!r} in its name")
        result["changes"] = _changes(before, now)
    if arguments.json:
        print_json(result)
    else:
        _print_listing(result)
    return Exit.FAILED if result["unexpected"] or result.get("changes") else Exit.OK


def _matching(classes: Classes, part: str) -> Classes:
    return {name: methods for name, methods in classes.items() if part.lower() in name.lower()}


def _read_listing(path: Path) -> Classes:
    try:
        classes: Classes = json.loads(path.read_text("utf-8-sig"))["classes"]
        if all(isinstance(e, str) for methods in classes.values() for e in methods.values()):
            return classes
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise InputError(f"{path} is not a listing from `aneext classes --save`")


def _changes(before: Classes, now: Classes) -> list[dict[str, str]]:
    old, new = _flatten(before), _flatten(now)
    return [
        {
            "change": "added" if name not in old else "removed" if name not in new else "changed",
            "name": name,
            "before": old.get(name, ""),
            "now": new.get(name, ""),
        }
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]


def _flatten(classes: Classes) -> dict[str, str]:
    flat = {}
    for name, methods in classes.items():
        flat[name] = "class"
        for selector, encoding in methods.items():
            flat[f"{selector[:1]}[{name} {selector[1:]}]"] = encoding
    return flat


def _print_listing(result: dict[str, Any]) -> None:
    say_if_simulated(result["simulated"])
    for name, methods in result.get("classes", {}).items():
        print_line(name, "bold")
        for selector, encoding in methods.items():
            print_line(f"  {selector}  {encoding}")
    if result.get("changes"):
        print_table(list(result["changes"][0]), [list(row.values()) for row in result["changes"]])
    elif "changes" in result:
        print_line("Nothing has changed.")
    elif not result["classes"]:
        print_line("No class has such a name.")
    for check in result["unexpected"]:
        found = check["found"] or "missing"
        print_line(f"aneext expects {check['method']} as {check['expected']}; it is {found}", "red")
