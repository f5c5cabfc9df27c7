"""A real engine gets the stress tests only when they are asked for."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import stress

HERE = Path(__file__).parent

# Without the double's name, an engine that is available is taken for a real one.
PYTEST_WITH_A_REAL_ENGINE = """
import sys, aneext, pytest
from double import control
aneext.is_available()
control.is_requested = lambda: False
sys.exit(pytest.main(sys.argv[1:]))
"""


@pytest.mark.parametrize("entry", stress.TESTS)
def test_each_entry_names_something(entry):
    path, _, test = entry.partition("::")
    assert (HERE / path).exists()
    assert not test or f"def {test}" in (HERE / path).read_text("utf-8")


@pytest.mark.parametrize(
    ("setting", "options", "outcome"),
    [("", [], "1 passed, 1 skipped"), ("1", ["-m", "stress"], "1 passed, 1 deselected")],
)
def test_the_cpu_always_runs_and_the_engine_when_asked(double, setting, options, outcome):
    test = HERE / "queue/test_submit.py::test_map_raises_in_turn"
    done = subprocess.run(
        [sys.executable, "-c", PYTEST_WITH_A_REAL_ENGINE, "-pno:cacheprovider", test, *options],
        env={**os.environ, "ANEEXT_STRESS": setting, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert outcome in done.stdout, done.stdout + done.stderr
