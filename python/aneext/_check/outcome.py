"""What becomes of a model's outputs on the inputs that `check` was given."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from .report import Finding, Report
from .table import place_of

_RESCALED = "scaled by a power of two"  # In the message of each op that samples rescale.
_SHOWN = 3


def largest_error(report: Report) -> str:
    errors = (report.output_errors or {}).items()
    name, error = max(errors, key=lambda item: item[1], default=("", 0))
    return f'the largest relative error is {error:.2g}, in "{name}"'


def describe_call(
    report: Report, holds: bool, doubt: str, *, guarded: bool
) -> Iterator[tuple[str, str]]:
    """Rows for the table. `doubt` says why inputs like these may not hold."""
    yield "Outputs hold" if holds else "Outputs stray", largest_error(report)
    if doubt:
        yield "At risk", doubt
    if not holds and guarded:
        yield (
            "A call",
            "gets the CPU's answer, and a PrecisionWarning",
        )
    elif not holds:
        yield "A call", "gives that answer with no warning, since nothing guards it"
    elif doubt and guarded:
        yield "A call", "gets the engine's answer, and the model is planned again"


def describe_repair(before: Report, after: Report) -> Iterator[tuple[str, str]]:
    """Rows for the table. `after` is the report with the inputs among the samples."""
    rescaled = [finding for finding in after.findings if _RESCALED in finding.message]
    # After a random op, two reports need not list the same ops.
    there_before = Counter(map(_identity, _on_cpu(before)))
    moved = []
    for finding in _on_cpu(after):
        there_before[_identity(finding)] -= 1
        if there_before[_identity(finding)] < 0:
            moved.append(finding)
    yield "As a sample", f"with these inputs among the samples, {largest_error(after)}"
    if rescaled:
        yield "Rescaled", _listed(rescaled)
    if moved:
        reasons = dict.fromkeys(after.segments[finding.segment].reason for finding in moved)
        yield "To the CPU", f"{_listed(moved)}, because of {'; '.join(list(reasons)[:_SHOWN])}"


def _on_cpu(report: Report) -> list[Finding]:
    return [f for f in report.findings if report.segments[f.segment].device == "cpu"]


def _identity(finding: Finding) -> tuple[str, str, int | None]:
    return finding.op, finding.name, finding.line


def _listed(findings: list[Finding]) -> str:
    names = [f"{f.op} at {place_of(f)}" if place_of(f) else f.op for f in findings[:_SHOWN]]
    more = f" and {len(findings) - _SHOWN} more" if len(findings) > _SHOWN else ""
    return ", ".join(names) + more
