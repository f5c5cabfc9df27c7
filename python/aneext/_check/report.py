"""What `check` returns."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .table import render

VERDICTS = ("accepted", "rewritten", "uncertain", "cpu")  # from best to worst


@dataclass(frozen=True)
class Finding:
    """What becomes of one op of the model."""

    op: str
    name: str
    file: str | None
    line: int | None
    verdict: str
    rule: str
    """The rule behind the verdict, such as "R16"."""
    rules: tuple[str, ...]
    """Every rule that applied."""
    message: str
    advice: str
    segment: int

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "rules": list(self.rules)}


@dataclass(frozen=True)
class Segment:
    device: str
    reason: str
    multiply_adds: int
    estimated_seconds: float | None
    """From a cost model, and only for the engine."""
    mil: str = field(repr=False)
    """What Apple's compiler would be given, without the guard's ops; empty for the CPU."""
    guard_seconds: float = 0.0
    """What those would add to `estimated_seconds`."""


@dataclass(frozen=True)
class Divergence:
    """The first op whose values on the engine part from those in fp32."""

    kind: str
    """Either "overflow" or "drift"."""
    finding: Finding


@dataclass(frozen=True, repr=False)
class Report:
    """It prints as a table."""

    chip: str
    findings: tuple[Finding, ...]
    segments: tuple[Segment, ...]
    warnings: tuple[str, ...]
    divergence: Divergence | None
    output_errors: Mapping[str, float] | None
    """With `inputs`: the relative L2 error of each output against fp32."""
    _outcome: tuple[tuple[str, str], ...] = field(default=(), compare=False)

    @property
    def verdict(self) -> str:
        """The worst of any op: "accepted", "rewritten", "uncertain" or "cpu"."""
        verdicts = {finding.verdict for finding in self.findings}
        verdicts.update(segment.device for segment in self.segments if segment.device == "cpu")
        if self.divergence:
            verdicts.add(self.divergence.finding.verdict)
        return max(verdicts, key=VERDICTS.index, default="accepted")

    @property
    def mil(self) -> str:
        """The legalised program of each engine segment, one after another."""
        return "\n".join(segment.mil for segment in self.segments if segment.mil)

    @property
    def engine_share(self) -> float:
        """The fraction of the multiply-adds that the engine does; without any, of the ops."""
        on_engine = [segment.device == "ane" for segment in self.segments]
        work = [segment.multiply_adds for segment in self.segments]
        if any(work):
            return sum(count for count, ane in zip(work, on_engine, strict=True) if ane) / sum(work)
        ops = [on_engine[finding.segment] for finding in self.findings] or on_engine
        return sum(ops) / max(len(ops), 1)

    @property
    def estimated_seconds(self) -> float:
        """Of the engine segments together. It comes from a cost model, and is no measurement."""
        return sum(segment.estimated_seconds or 0 for segment in self.segments)

    @property
    def guard_seconds(self) -> float:
        """What the guard would add to that."""
        return sum(segment.guard_seconds for segment in self.segments)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the MIL, in JSON's types. An infinite error is None."""
        errors = None
        if self.output_errors is not None:
            errors = {k: v if math.isfinite(v) else None for k, v in self.output_errors.items()}
        return {
            "chip": self.chip,
            "verdict": self.verdict,
            "engine_share": self.engine_share,
            "estimated_seconds": self.estimated_seconds,
            "guard_seconds": self.guard_seconds,
            "segments": [
                {key: value for key, value in vars(segment).items() if key != "mil"}
                for segment in self.segments
            ],
            "findings": [finding.to_dict() for finding in self.findings],
            "warnings": list(self.warnings),
            "divergence": self.divergence
            and {"kind": self.divergence.kind, "finding": self.divergence.finding.to_dict()},
            "output_errors": errors,
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def __repr__(self) -> str:
        return render(self)
