"""The list of the self-test's checks."""

from .check import CHECKS, Check


def all_checks() -> dict[str, Check]:
    """The required ones first and the risky ones last, so that a crash costs the least."""
    from . import conformance, rule_probes, runtime_probes, speed_probes  # noqa: F401
    from .bits import checks  # noqa: F401

    def place(check: Check) -> tuple[bool, bool, int]:
        return not check.required, check.risky, int(check.name[1:]) if check.name[0] == "R" else 0

    return {check.name: check for check in sorted(CHECKS.values(), key=place)}
