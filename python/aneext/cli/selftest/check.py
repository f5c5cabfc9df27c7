"""What a check of the self-test is, and how one is registered."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Observation(NamedTuple):
    subject: str
    outcome: str
    """One of correct, wrong, same bits, other bits, refused, failed, observed, skipped, crashed and
    timed out."""
    detail: str = ""
    recording: dict[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value is not None}


Observations = Iterator[Observation]
Probe = Callable[[], Observations]


class Step(NamedTuple):
    """A part of a check that runs even if the one before it fails or crashes."""

    subject: str
    probe: Probe


class Check(NamedTuple):
    name: str
    question: str
    steps: Callable[[], list[Step]]
    required: bool = False
    """Whether aneext is broken unless every observation is "correct"."""
    risky: bool = False


CHECKS: dict[str, Check] = {}


def check(
    name: str, question: str, *, required: bool = False, risky: bool = False
) -> Callable[[Probe], Probe]:
    def register(probe: Probe) -> Probe:
        CHECKS[name] = Check(name, question, lambda: [Step("", probe)], required, risky)
        return probe

    return register
