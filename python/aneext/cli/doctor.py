"""`aneext doctor`: what this machine has, what is wrong, and what to do about it."""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .. import _core
from .._errors import InputError
from ._machine import describe_machine, say_if_simulated
from ._output import Exit, Subparsers, format_bytes, print_json, print_line, print_table, progress
from .cache import describe_cache, summarize_cache
from .selftest.runner import run_in_child

_REPORT = (
    "Upgrade aneext; if that does not help, attach the report of `aneext selftest` to an issue."
)
_CORRECT_VARIABLE = "Correct the variable, or unset it."
_STYLES = {"ok": "green", "warning": "yellow", "problem": "red"}
_WITHOUT_FEATURE = {
    "folder route": "Programs take the in-memory route, and are compiled again in every process.",
    "in-memory route": "There is no fallback if the folder route fails.",
    "in-memory purge": "Apple's cache keeps in-memory programs until its daily clean-up.",
    "shared events": "Events work, but the host waits for them, not the engine.",
    "statistics": "stats.engine_time is None.",
    "device information": "The chip and a virtual machine may go unrecognised.",
}


class Finding(NamedTuple):
    subject: str
    status: str
    detail: str
    advice: str = ""


def add_parser(subparsers: Subparsers) -> argparse.ArgumentParser:
    return subparsers.add_parser(
        "doctor",
        help="check this machine's engine, and say what to do about each problem",
        description="Check the chip, the OS, the private framework, each selector and the cache, "
        "and run one small program on the engine.",
    )


def run(arguments: argparse.Namespace) -> Exit:
    machine, selectors = describe_machine(), _core.selector_checks()
    findings = [*_examine_machine(machine, selectors), *_examine_selectors(selectors)]
    if machine["engine"]["available"]:
        with progress("Running a small program"):
            findings.append(_try_engine())
    findings.append(_examine_cache())

    if arguments.json:
        listed = [finding._asdict() for finding in findings]
        print_json({**machine, "selectors": selectors, "findings": listed})
    else:
        _print_findings(machine, selectors, findings)
    if not machine["engine"]["available"]:
        return Exit.NO_ENGINE
    return Exit.FAILED if any(finding.status == "problem" for finding in findings) else Exit.OK


def _examine_machine(machine: dict[str, Any], selectors: list[dict[str, Any]]) -> Iterator[Finding]:
    engine = machine["engine"]
    yield Finding("aneext", "ok", f"{machine['aneext']}, Python {machine['python']}")
    build = f" ({engine['os_build']})" if engine["os_build"] else ""
    system = f"{machine['os']}{build}, {machine['architecture']}"
    if machine["os"].startswith("macOS 26") and "Ultra" in engine["name"]:
        advice = "Sparse work is reported to have panicked an M3 Ultra here; macOS 27 ended that."
        yield Finding("system", "warning", system, advice)
    else:
        yield Finding("system", "ok", system)
    yield Finding("CPU", "ok", machine["cpu"])
    if selectors:
        yield Finding("framework", "ok", "loaded")
        yield Finding("virtual machine", "ok", "yes" if engine["virtual_machine"] else "no")
    if not engine["available"]:
        yield Finding("engine", "problem", f"none: {engine['reason']}", _remedy(machine, selectors))
        return
    chip = f"{engine['name']}, {engine['cores'] or 'an unknown number of'} cores"
    if "treated as" in engine["name"]:
        advice = (
            "No limits are published for this chip, so aneext applies an earlier one's. "
            "The report of `aneext selftest` would help to settle them."
        )
        yield Finding("engine", "warning", chip, advice)
    elif engine["rules"] in engine["name"].split():
        yield Finding("engine", "ok", chip)
    else:
        advice = (
            f"aneext does not know this chip, and uses the {engine['rules']}'s rules. {_REPORT}"
        )
        yield Finding("engine", "warning", chip, advice)


def _remedy(machine: dict[str, Any], selectors: list[dict[str, Any]]) -> str:
    reason = machine["engine"]["reason"]
    if machine["engine"]["virtual_machine"]:
        return "Run on the host. Hosted CI Macs are virtual machines too."
    if "or later" in reason:
        return "Update macOS."
    if "Intel" in reason:
        return "On Apple silicon, install an arm64 Python: this one runs under Rosetta."
    if selectors or machine["os"].startswith("macOS"):
        return _REPORT
    return (
        'Models run on the CPU here. `aneext check` and emulate="M4" show what an engine would do.'
    )


def _examine_selectors(selectors: list[dict[str, Any]]) -> Iterator[Finding]:
    wrong = [check for check in selectors if not check["ok"]]
    if selectors and not wrong:
        yield Finding("selectors", "ok", f"all {len(selectors)} as expected")
    for check in wrong:
        found = f"is {check['found']}, not {check['expected']}" if check["found"] else "is missing"
        loss = _WITHOUT_FEATURE.get(check["feature"], "The engine cannot be used.")
        essential = check["feature"] in ("requests", "folder route")
        status = "problem" if essential else "warning"
        yield Finding("selector", status, f"{check['method']} {found}", f"{loss} {_REPORT}")


def _try_engine() -> Finding:
    observations = run_in_child("evaluation", timeout=60)
    for seen in observations:
        if seen.outcome != "correct":
            advice = f'device="cpu" works meanwhile. {_REPORT}'
            if "no room" in seen.detail:
                advice = "Quit other applications that use the engine, or restart the Mac."
            elif seen.detail.startswith("ANEEXT_"):
                advice = _CORRECT_VARIABLE
            return Finding("evaluation", "problem", f"{seen.outcome}: {seen.detail}", advice)
    return Finding("evaluation", "ok", "a small program gives the right answer")


def _examine_cache() -> Finding:
    try:
        cache = describe_cache()
    except InputError as error:
        return Finding("cache", "problem", str(error), _CORRECT_VARIABLE)
    folder = Path(cache["folder"], "programs")
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    move = "Set ANEEXT_CACHE_DIR to another folder."
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        detail = f"{cache['folder']} cannot be written: {error.strerror}"
        return Finding("cache", "problem", detail, f"Every process compiles again. {move}")
    free = shutil.disk_usage(nearest).free
    if free < 1e9:
        advice = f"Only {format_bytes(free)} are free. Run `aneext cache clear`. {move}"
        return Finding("cache", "warning", summarize_cache(cache), advice)
    return Finding("cache", "ok", summarize_cache(cache))


def _print_findings(
    machine: dict[str, Any], selectors: list[dict[str, Any]], findings: list[Finding]
) -> None:
    say_if_simulated(machine["simulated"])
    if selectors:
        marks = {True: ("ok", "green"), False: ("differs", "red")}
        rows = [(check["feature"], marks[check["ok"]], check["method"]) for check in selectors]
        print_table(("needed for", "status", "selector"), rows)
        print_line()
    print_table(
        ("", "", ""), [(f.subject, (f.status, _STYLES[f.status]), f.detail) for f in findings]
    )
    for finding in findings:
        if finding.advice:
            print_line(f"\n{finding.subject}: {finding.advice}")
