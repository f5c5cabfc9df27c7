"""Where the time of one run went."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from ._text import escape
from ._writing import write_text


class ProfileEntry(NamedTuple):
    """One timed span. Ops lie inside their segment; the engine does not time single ops."""

    kind: str
    """One of "segment", "op" and "conversion"."""
    device: str
    name: str
    op: str
    """The MIL kind of an op, after fusion."""
    start: float
    """Seconds from the start of the run."""
    duration: float


class Profile:
    """The result of `Program.profile`. It prints as a table."""

    def __init__(self, entries: Iterable[ProfileEntry], *, simulated: bool = False) -> None:
        self.entries = tuple(entries)
        self._simulated = simulated

    @property
    def total(self) -> float:
        """The seconds of the whole run."""
        return sum(entry.duration for entry in self.entries if entry.kind != "op")

    def table(self, limit: int | None = 20) -> str:
        """The time by segment, by kind of op, and of the `limit` slowest ops."""
        stages = [entry for entry in self.entries if entry.kind != "op"]
        ops = sorted((e for e in self.entries if e.kind == "op"), key=lambda e: -e.duration)
        by_kind: dict[str, list[float]] = {}
        for entry in ops:
            by_kind.setdefault(entry.op, []).append(entry.duration)
        kinds = [(f"{op} x{len(times)}", sum(times)) for op, times in by_kind.items()]
        slowest = [(entry.name, entry.duration) for entry in ops[:limit]]
        if rest := ops[len(slowest) :]:
            slowest.append((f"{len(rest)} more", sum(entry.duration for entry in rest)))
        whole = [(f"{e.name} on {self._device_label(e)}", e.duration) for e in stages]
        sections = {
            "stage": [*whole, ("total", self.total)],
            "kind of op": sorted(kinds, key=lambda row: -row[1]),
            "op": slowest,
        }
        total = self.total or 1.0
        return "\n\n".join(
            "\n".join(
                [f"{'ms':>10} {'share':>6}  {title}"]
                + [f"{time * 1e3:10.4f} {time / total:6.1%}  {escape(name)}" for name, time in rows]
            )
            for title, rows in sections.items()
            if rows
        )

    def chrome_trace(self) -> dict[str, Any]:
        """The run in the Trace Event format, which Perfetto and chrome://tracing open."""
        events = [
            {
                "name": entry.name,
                "cat": entry.kind,
                "ph": "X",
                "ts": entry.start * 1e6,
                "dur": entry.duration * 1e6,
                "pid": 0,
                "tid": 0,
                "args": {"device": self._device_label(entry), "op": entry.op},
            }
            for entry in self.entries
        ]
        return {"traceEvents": events, "displayTimeUnit": "ns"}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `chrome_trace()` as JSON."""
        import json

        write_text(path, json.dumps(self.chrome_trace()))

    def _device_label(self, entry: ProfileEntry) -> str:
        return "ane (simulated)" if self._simulated and entry.device == "ane" else entry.device

    def __repr__(self) -> str:
        return self.table()
