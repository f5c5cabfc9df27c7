"""A report as plain text."""

from __future__ import annotations

import os
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from .._text import escape

if TYPE_CHECKING:
    from .report import Finding, Report

_WIDTH = 100
_ORDER = ("cpu", "uncertain", "rewritten", "accepted")


def render(report: Report) -> str:
    outcome = _columns(report._outcome)  # noqa: SLF001
    blocks = [outcome, _summary(report), _segments(report), _findings(report), _remarks(report)]
    return "\n\n".join(text for block in blocks if (text := "\n".join(block)))


def _columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Aligned, with the last column wrapped."""
    cells = [[escape(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)][:-1]
    for *first, last in cells:
        start = "".join(cell.ljust(width + 2) for cell, width in zip(first, widths, strict=True))
        for line in textwrap.wrap(last, max(_WIDTH - len(start), 40), break_on_hyphens=False):
            yield start + line
            start = " " * len(start)


def place_of(finding: Finding) -> str:
    if finding.line is None:
        return finding.name if len(finding.name) <= 24 else "..." + finding.name[-21:]
    if finding.file is None or finding.file == "<text>":
        return f"line {finding.line}"
    return f"{os.path.basename(finding.file)}:{finding.line}"


def _summary(report: Report) -> Iterator[str]:
    counts = Counter(finding.verdict for finding in report.findings)
    tally = ", ".join(f"{counts[v]} {'on the CPU' if v == 'cpu' else v}" for v in reversed(_ORDER))
    yield f"{report.chip}: {len(report.findings)} ops; {tally}"
    if any(segment.device == "ane" for segment in report.segments):
        work = "multiply-adds" if any(s.multiply_adds for s in report.segments) else "ops"
        yield (
            f"On the engine: {report.engine_share:.1%} of the {work}, in an estimated "
            f"{report.estimated_seconds * 1e3:.2f} ms (not a measurement)"
        )
        if report.guard_seconds > 0:
            share = report.guard_seconds / report.estimated_seconds
            yield f"The guard adds an estimated {share:.1%}"


def _segments(report: Report) -> Iterator[str]:
    counts = Counter(finding.segment for finding in report.findings)
    rows = [
        (str(index), part.device, str(counts[index]), f"{part.multiply_adds:,}", part.reason)
        for index, part in enumerate(report.segments)
    ]
    return _columns([("segment", "device", "ops", "multiply-adds", "why"), *rows])


def _findings(report: Report) -> Iterator[str]:
    """Ops that fare alike share a row, at the place of the first. Accepted ones have none."""
    groups: dict[tuple[str, str, str, str], list[Finding]] = defaultdict(list)
    for finding in report.findings:
        if finding.verdict != "accepted":
            groups[finding.verdict, finding.op, finding.rule, finding.message].append(finding)
    rows = [
        (
            verdict,
            op if len(alike) == 1 else f"{op} x{len(alike)}",
            place_of(alike[0]),
            rule,
            message,
        )
        for (verdict, op, rule, message), alike in groups.items()
    ]
    rows.sort(key=lambda row: _ORDER.index(row[0]))
    if rows:
        yield from _columns([("verdict", "op", "first at", "rule", "why"), *rows])


def _remarks(report: Report) -> Iterator[str]:
    rows = [("Warning", warning) for warning in report.warnings]
    advice = {finding.rule: finding.advice for finding in report.findings if finding.advice}
    rows += [(f"For {rule}", text) for rule, text in advice.items()]
    if report.divergence:
        first = report.divergence.finding
        at = f" at {place_of(first)}" if place_of(first) else ""
        rows.append((f"First {report.divergence.kind}", f"{first.op}{at}: {first.message}"))
    elif report.output_errors is not None:
        rows.append(("Numerics", "no op overflows or strays from fp32 on these inputs"))
    return _columns(rows)
