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
def gate(program):
    """An event for requests to wait on. It opens at the end, lest a failed test hang."""
    event = aneext.Event()
    yield event
    event.signal(2**64 - 1)
