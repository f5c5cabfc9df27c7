"""Runs one check in a child process, so that a crash or a hang is a result like any other."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from .check import Observation

WAIT_VARIABLE = "ANEEXT_SELFTEST_WAIT"
# More would mean an engine that no longer answers.
_MOST_TIMEOUTS = 2


def run_in_child(name: str, timeout: float, wait: float = 0) -> list[Observation]:
    """What the check observed. After a step that ends its process, a new one goes on."""
    observations: list[Observation] = []
    first = 0
    while True:
        lines, ending = _run_from(name, first, timeout, wait)
        subject, ahead = "", []
        for line in map(json.loads, lines):
            if isinstance(line, dict):
                first, (subject, *ahead) = line["step"] + 1, line["ahead"]
            else:
                observations.append(Observation(*line))
        if ending:
            observations.append(ending._replace(subject=subject))
        if not ahead:
            return observations
        if sum(seen.outcome == "timed out" for seen in observations) == _MOST_TIMEOUTS:
            return observations + [Observation(s, "skipped", "after timeouts") for s in ahead]


def _run_from(
    name: str, first: int, timeout: float, wait: float
) -> tuple[list[str], Observation | None]:
    """The lines of a child's log, and how it ended if that was not by itself."""
    with tempfile.TemporaryDirectory(prefix="aneext-selftest-") as folder:
        log, errors = Path(folder, "observations"), Path(folder, "errors")
        log.touch()
        # Folders of its own, so that everything is really compiled, and nothing stays behind.
        environment = {**os.environ, "ANEEXT_CACHE_DIR": folder, "TMPDIR": folder}
        environment[WAIT_VARIABLE] = str(wait)
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        command = [sys.executable, "-m", f"{__package__}.child", name, str(log), str(first)]
        with errors.open("wb") as stderr:
            ending = _run(command, folder, environment, stderr.fileno(), timeout + wait)
        lines = log.read_text("utf-8").split("\n")[:-1]
        output = errors.read_text("utf-8", "replace")
    if os.environ.get("ANEEXT_TRACE", "0") not in ("", "0"):
        sys.stderr.write(output)
    if ending is None:
        return lines, Observation("", "timed out", f"after {timeout + wait:g} s")
    if ending != 0:
        cause = signal.strsignal(-ending) if ending < 0 else f"exit code {ending}"
        last_words = output.strip().rpartition("\n")[2][:500]
        return lines, Observation("", "crashed", f"{cause}. {last_words}".strip())
    return lines, None


def _run(
    command: list[str], folder: str, environment: dict[str, str], output: int, timeout: float
) -> int | None:
    """The exit code, or None on a timeout."""
    child = subprocess.Popen(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
    )
    try:
        return child.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        child.kill()
        # A process that is stuck in the driver does not die, and must not hold the report up.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(5)
