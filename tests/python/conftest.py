"""The suite runs once, with an engine: the test double, or on a Mac the real one.

So `device="auto"` means the engine, and a test that means the CPU says `device="cpu"`.
"""

import gc
import signal
from pathlib import Path

import pytest
from double import control

import aneext
import stress


@pytest.hookimpl(tryfirst=True)  # Before `-m` chooses.
def pytest_collection_modifyitems(items):
    here = Path(__file__).parent
    for item in items:
        if item.path.is_relative_to(here):
            name = f"{item.path.relative_to(here).as_posix()}::{item.name}"
            if stress.is_stress(name, item):
                item.add_marker("stress")


def pytest_runtest_setup(item):
    if item.get_closest_marker("stress"):
        stress.skip_unless_wanted()


@pytest.fixture(autouse=True, scope="session")
def _private_settings(tmp_path_factory):
    """Keeps the tests, and the processes that they start, from the user's caches and settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ANEEXT_ENGINE_DEPTH", raising=False)
        patch.setenv("ANEEXT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ANEEXT_DOUBLE_CACHE", str(tmp_path_factory.mktemp("daemon")))
        yield


@pytest.fixture
def ctrl_c():
    """Makes SIGINT raise, which it does not in a suite that a shell started in the background."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def engine():
    """The device "ane". Where the double was asked for, its absence is a failure."""
    if not aneext.is_available():
        reason = aneext.devices()[0].reason
        (pytest.fail if control.is_requested() else pytest.skip)(f"no engine: {reason}")
    return "ane"


@pytest.fixture(params=["cpu", "ane"])
def device(request):
    return request.getfixturevalue("engine") if request.param == "ane" else "cpu"


@pytest.fixture
def double(engine):
    """The double's controls. Faults and settings end with the test, and a misuse fails it."""
    if not control.is_requested():
        pytest.skip("this test needs the test double")
    controls = control.Double()
    # Programs that earlier tests left in cycles would otherwise unload in the middle of this one.
    gc.collect()
    controls.reset()
    controls.take_violations()
    yield controls
    controls.reset()
    assert controls.take_violations() == []
