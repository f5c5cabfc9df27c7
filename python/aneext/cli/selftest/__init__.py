"""`aneext selftest`: evidence from this machine's engine, as one report to attach to an issue."""

from __future__ import annotations

import argparse
import json
import time
from collections import Counter
from pathlib import Path
from typing import Any

from ... import _core
from ..._errors import DeviceError, InputError
from ..._writing import write_text
from .._machine import describe_machine, say_if_simulated
from .._output import Exit, Subparsers, non_negative, print_json, print_line, print_table, progress
from .catalog import all_checks
from .check import Check
from .privacy import anonymize
from .runner import run_in_child

# Of the report. It goes up when a field changes its meaning, or a recorded probe its program.
FORMAT = 1

_STYLES = {"correct": "green", "observed": "", "refused": "yellow", "skipped": "dim"}
_STYLES |= {"same bits": "green", "other bits": "yellow"}


def add_parser(subparsers: Subparsers) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "selftest",
        help="test the engine against the CPU, and write a report",
        description="Run conformance programs on the engine against the CPU, then probe what is "
        "not known about it, each probe in a process of its own, and record the bits that its ops "
        "give. The report has no personal data.",
    )
    parser.add_argument("names", nargs="*", metavar="CHECK", help="run only these (see --list)")
    parser.add_argument("--list", action="store_true", help="list the checks, and run none")
    parser.add_argument(
        "--risky",
        action="store_true",
        help="also run the probes that could hang the engine or restart the Mac; save your work",
    )
    parser.add_argument(
        "--wait",
        type=non_negative,
        default=0,
        metavar="SECONDS",
        help="the time that the probe 'interruption' gives you to put the Mac to sleep and wake it",
    )
    parser.add_argument(
        "--timeout", type=non_negative, default=300, metavar="SECONDS", help="of each check (300)"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("aneext-selftest.json"),
        metavar="FILE",
        help="the report (%(default)s)",
    )
    return parser


def run(arguments: argparse.Namespace) -> Exit:
    checks = _choose(arguments.names)
    if arguments.list:
        return _list(checks, arguments.json)
    report = {"format": FORMAT, **describe_machine()}
    report |= {"selectors": _core.selector_checks(), "checks": []}
    if not report["engine"]["available"]:
        # A framework that loads but cannot be used is evidence too.
        saved = f" ({arguments.output} has the details)" if report["selectors"] else ""
        if saved:
            _save(report, arguments.output)
        raise DeviceError(f"there is no Neural Engine to test: {report['engine']['reason']}{saved}")

    with progress("Starting") as announce:
        for number, check in enumerate(checks, 1):
            announce(f"{number}/{len(checks)}: {check.question}")
            # Saved first, so that the report names the probe even if the machine goes down in it.
            _save({**report, "running": check.name}, arguments.output)
            report["checks"].append(_run_check(check, arguments, last=check is checks[-1]))
    report["passed"] = all(check["passed"] for check in report["checks"])
    _save(report, arguments.output)

    if arguments.json:
        print_json(anonymize(report))
    else:
        _print_report(anonymize(report), arguments.output)
    return Exit.OK if report["passed"] else Exit.FAILED


def _choose(names: list[str]) -> list[Check]:
    checks = all_checks()
    for name in names:
        if name not in checks:
            raise InputError(f"there is no check {name!r}; `aneext selftest --list` names them")
    return [check for name, check in checks.items() if not names or name in names]


def _list(checks: list[Check], as_json: bool) -> Exit:
    if as_json:
        print_json([{"name": c.name, "question": c.question, "risky": c.risky} for c in checks])
    else:
        print_table(
            ("check", "needs", "question"),
            [(c.name, "--risky" * c.risky, c.question) for c in checks],
        )
    return Exit.OK


def _run_check(check: Check, arguments: argparse.Namespace, last: bool) -> dict[str, Any]:
    result = {"name": check.name, "question": check.question, "passed": True}
    if check.risky and not arguments.risky:
        skipped = {"subject": "", "outcome": "skipped", "detail": "needs --risky"}
        return {**result, "observations": [skipped]}
    observations = run_in_child(check.name, arguments.timeout, arguments.wait)
    outcomes = {seen.outcome for seen in observations}
    # A compile that hangs or crashes can take the system's service down. A refusal does not (R45).
    if outcomes & {"crashed", "timed out"} and not last:
        time.sleep(_core.compile_pause())
    # A probe asks an open question, so any answer passes; only giving none fails.
    failures = outcomes - {"correct"} if check.required else outcomes & {"crashed", "timed out"}
    return {**result, "passed": not failures, "observations": [o.to_dict() for o in observations]}


def _save(report: dict[str, Any], path: Path) -> None:
    write_text(path, json.dumps(anonymize(report), indent=2) + "\n")


def _print_report(report: dict[str, Any], path: Path) -> None:
    say_if_simulated(report["simulated"])
    rows = [
        (
            check["name"] if index == 0 else "",
            seen["subject"],
            (seen["outcome"], _STYLES.get(seen["outcome"], "red")),
            seen["detail"],
        )
        for check in report["checks"]
        for index, seen in enumerate(check["observations"])
    ]
    print_table(("check", "subject", "outcome", "detail"), rows)
    bits = Counter(seen["outcome"] for check in report["checks"] for seen in check["observations"])
    if compared := bits["same bits"] + bits["other bits"]:
        whose = (
            "the test double, which is no hardware result," if report["simulated"] else "the engine"
        )
        print_line(
            f"\nThe emulation has the bits of {whose} in {bits['same bits']} of {compared} probes."
        )
    failed = [check["name"] for check in report["checks"] if not check["passed"]]
    verdict = f"Failed: {', '.join(failed)}." if failed else "Passed."
    print_line(f"\n{verdict} The report is in {path}.", "bold red" if failed else "bold green")
