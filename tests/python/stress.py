"""The tests that load an engine hard. On a real one, only `make test-stress` runs them.

Its programs and its compiler are shared by the whole machine, and it has been reported to panic it.
"""

import os

import pytest
from double import control

import aneext

# Where their ids start, from this folder.
TESTS = (
    # Thousands of runs, full queues, and many threads
    "cli/test_bench.py",
    "cli/test_manual_commands.py",
    "queue/",
    "runtime/test_calls.py::test_many_threads",
    "runtime/test_examples.py::test_streaming_audio",
    # Closing, forking and exiting in the middle of a run
    "runtime/test_lifetime.py",
    # Hundreds of compiles, and programs at the engine's limits
    "compiler/",
    "train/",
    "transforms/",
)


def is_stress(name, item):
    """Whether the test with this id is listed, and asks for the engine that the machine has."""
    device = getattr(item, "callspec", None) and item.callspec.params.get("device")
    asks = "engine" in item.fixturenames or device == "ane"
    return name.startswith(TESTS) and asks and "double" not in item.fixturenames


def skip_unless_wanted():
    real = not control.is_requested() and aneext.is_available()
    if real and not os.environ.get("ANEEXT_STRESS"):
        pytest.skip("it loads the engine hard; `make test-stress` runs it")
