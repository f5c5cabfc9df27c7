import pytest

import aneext
from queue_programs import doubling


@pytest.fixture
def program(device):
    with doubling(device) as program:
        yield program


@pytest.fixture
def simulated(double):
    """The program, on the double."""
    with doubling("ane") as program:
        yield program
        double.reset()


@pytest.fixture
def deepest(monkeypatch):
    """Queues hand the engine all that they take."""
    monkeypatch.setenv("ANEEXT_ENGINE_DEPTH", "127")


@pytest.fixture
def metal(double):
    """An MTLSharedEvent of the double's."""
    handle = double.create_event()
    yield handle
    double.signal_event(handle, 2**63)
    double.release_event(handle)


@pytest.fixture
def gate(program):
    """An event for requests to wait on. It opens at the end, lest a failed test hang."""
    event = aneext.Event()
    yield event
    event.signal(2**64 - 1)
