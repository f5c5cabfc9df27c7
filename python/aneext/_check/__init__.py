"""Whether a model will run on the engine, and if not, why."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .. import _core
from .._errors import InputError
from .._program import compile
from .._source import (
    Samples,
    Shapes,
    SourceLike,
    Weights,
    mil_of,
    read_structure,
    read_with_samples,
)
from .outcome import describe_call, describe_repair
from .report import VERDICTS, Divergence, Finding, Report, Segment
from .rules import rules

__all__ = ["check"]


def check(
    source: SourceLike,
    chip: str = "M4",
    *,
    inputs: Mapping[str, Any] | None = None,
    weights: Weights | None = None,
    function: str | None = None,
    shapes: Shapes | None = None,
    tolerance: float = 0.1,
    verbatim: bool = False,
    samples: Samples | None = None,
    cpu_ops: Sequence[str] = (),
    guard: bool = True,
    buckets: Mapping[str, Sequence[int]] | None = None,
) -> Report:
    """Say where each op of a model would run on a chip, and why. It needs no Mac.

    Args:
        source: As for `compile`, or a `Program`. MIL whose weight files are missing is checked
            without them.
        chip: "M1" to "M6", or a later one. Those after M5 are treated as M5.
        inputs: Arrays by name. With them, the model is run op by op as the chip computes, and the
            report says whether the outputs hold, and names the first op that overflows or strays
            from fp32.
        weights: As for `compile`.
        function: As for `compile`.
        shapes: Fixes free dimensions, if neither `inputs` nor the model's default shapes do.
        tolerance: The relative L2 error above which an op counts as straying.
        verbatim: Judges the text as written, which is what `compile(verbatim=True)` hands over.
        samples: As for `compile`. The first fixes free dimensions, if nothing else does.
        cpu_ops: As for `compile`.
        guard: As for `compile`. Its few ops are in no segment's `mil`; `guard_seconds` has
            their cost.
        buckets: As for `compile`, whose errors it raises. Without `inputs`, the largest is judged.
    """
    if not isinstance(tolerance, int | float) or not 0 <= tolerance < float("inf"):
        raise InputError(f"tolerance must be a number from 0 up, not {tolerance!r}")
    if verbatim and shapes:
        raise InputError("shapes changes the program, so it cannot go with verbatim")
    if verbatim and (samples is not None or cpu_ops):
        raise InputError("samples and cpu_ops change the program, so they cannot go with verbatim")
    if verbatim and buckets:
        raise InputError("buckets need free dimensions, so they cannot go with verbatim")
    if inputs is None and samples is None and not weights:
        module, warnings = read_structure(source, shapes)
    else:
        model, samples = read_with_samples(source, samples, weights, shapes)
        module, warnings = model.module, []

    if buckets:
        compile(module, function=function, shapes=shapes, buckets=buckets, device="cpu").close()  # type: ignore[arg-type]
        if inputs is None:
            shapes = {**{name: max(sizes) for name, sizes in buckets.items()}, **(shapes or {})}
    written = mil_of(source) if verbatim else None

    def report_with(given: Samples | None) -> tuple[Report, tuple[bool, str] | None]:
        options = (function, shapes, inputs, tolerance, bool(verbatim), given, cpu_ops, bool(guard))
        rows = _core.check(module, chip, *options)
        return _report(rows, list(warnings), written), rows[-1]

    report, call = report_with(samples)
    if inputs is None or report.output_errors is None:
        return report
    holds, doubt = call or (max(report.output_errors.values(), default=0) <= tolerance, "")
    outcome = list(describe_call(report, holds, doubt, guarded=bool(guard) and not verbatim))
    if (doubt or not holds) and not verbatim:
        # NaN and zeros are inputs, but no samples.
        with suppress(InputError):
            outcome += describe_repair(report, report_with([*(samples or ()), inputs])[0])
    return replace(report, _outcome=tuple(outcome))


def _report(
    rows: _core._CheckRows, warnings: list[str], written: tuple[bytes, bytes] | None
) -> Report:
    chip, treated_as, op_rows, segment_rows, numerics, _ = rows
    if chip != treated_as:
        warnings.append(f"{chip} is treated as {treated_as}: nobody has published its limits")
    first, output_errors = numerics or (None, None)
    if first and first[0] is not None:
        op_rows[first[0]][-1].insert(0, first[2])
    findings = tuple(_finding(*row) for row in op_rows)
    divergence = None
    if first:
        index, overflows, note = first
        # An output can stray with no op of the model to blame.
        finding = _finding("identity", "", "", 0, 0, [note]) if index is None else findings[index]
        divergence = Divergence("overflow" if overflows else "drift", finding)

    segments = []
    for device, reason, multiply_adds, seconds, guard_seconds, text, notes in segment_rows:
        estimate = seconds if device == "ane" else None
        if written and text:
            text = written[0].decode(errors="replace")
        segments.append(Segment(device, reason, multiply_adds, estimate, text, guard_seconds))
        warnings += [f"{message} (R{rule})" for _, rule, message in notes]
    return Report(chip, findings, tuple(segments), tuple(warnings), divergence, output_errors)


def _finding(
    op: str, name: str, file: str, line: int, segment: int, notes: list[tuple[int, int, str]]
) -> Finding:
    verdict, rule, _ = notes[0]
    messages = [
        text if number == rule else f"{text} (R{number})" for _, number, text in notes if text
    ]
    return Finding(
        op=op,
        name=name,
        file=file or None,
        line=line or None,
        verdict=VERDICTS[verdict],
        rule=f"R{rule}",
        rules=tuple(dict.fromkeys(f"R{number}" for _, number, _ in notes)),
        message="; ".join(messages) or "the engine takes it as it is",
        advice=rules()[f"R{rule}"].advice if VERDICTS[verdict] in ("cpu", "uncertain") else "",
        segment=segment,
    )
