"""What a check of the self-test is, and how one is registered."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple


class Observation(NamedTuple):
    subject: str
    outcome: str
    """One of correct, wrong, refused, failed, observed, skipped, crashed and timed out."""
    detail: str = ""


Observations = Iterator[Observation]
Probe = Callable[[], Observations]


class Check(NamedTuple):
    name: str
    question: str
    probe: Probe
    required: bool = False
    """Whether aneext is broken unless every observation is "correct"."""
    risky: bool = False


CHECKS: dict[str, Check] = {}


def check(
    name: str, question: str, *, required: bool = False, risky: bool = False
) -> Callable[[Probe], Probe]:
    def register(probe: Probe) -> Probe:
        CHECKS[name] = Check(name, question, probe, required, risky)
        return probe

    return register
