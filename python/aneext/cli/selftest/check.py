"""What a check of the self-test is, and the list of them."""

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


_CHECKS: dict[str, Check] = {}


def check(
    name: str, question: str, *, required: bool = False, risky: bool = False
) -> Callable[[Probe], Probe]:
    def register(probe: Probe) -> Probe:
        _CHECKS[name] = Check(name, question, probe, required, risky)
        return probe

    return register


def all_checks() -> dict[str, Check]:
    """The required ones first and the risky ones last, so that a crash costs the least."""
    from . import conformance, rule_probes, runtime_probes, speed_probes  # noqa: F401

    def place(check: Check) -> tuple[bool, bool, int]:
        return not check.required, check.risky, int(check.name[1:]) if check.name[0] == "R" else 0

    return {check.name: check for check in sorted(_CHECKS.values(), key=place)}
