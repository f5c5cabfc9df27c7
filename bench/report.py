"""A benchmark's results: tables of numbers with units, printed as Markdown and saved as JSON."""

import argparse
import importlib.metadata
import json
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

VERSION = 1
RESULTS = Path(__file__).with_name("results")

Row = Sequence[Any]
"""A value for each column, or None where there is none."""


class Table(TypedDict):
    title: str
    units: dict[str, str]
    """By column, in the columns' order. Each is a key of `FORMATS`."""
    rows: list[dict[str, Any]]


def _three_figures(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _duration(seconds: float) -> str:
    for unit, size in (("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{_three_figures(seconds / size)} {unit}"
    return f"{_three_figures(seconds)} s"


FORMATS: dict[str, Callable[[Any], str]] = {
    "text": str,
    "count": "{:,.0f}".format,
    "ratio": lambda value: f"{value:.2f}" if value < 10 else f"{value:.1f}",
    "fraction": lambda value: f"{_three_figures(100 * value)}%",
    "nats": "{:.5f}".format,
    "s": _duration,
    "1/s": _three_figures,
    "B": lambda value: f"{_three_figures(value / 1e6)} MB",
    "B/s": lambda value: f"{_three_figures(value / 1e9)} GB/s",
    "FLOP/s": lambda value: f"{_three_figures(value / 1e9)} GFLOP/s",
}


def make_table(title: str, units: Mapping[str, str], rows: Iterable[Row]) -> Table:
    def plain(value: Any, unit: str) -> str | float:
        if unit == "text":
            return str(value)
        return int(value) if unit in ("count", "B") else float(f"{value:.6g}")

    def by_column(row: Row) -> dict[str, Any]:
        cells = zip(units, row, strict=True)
        return {name: plain(value, units[name]) for name, value in cells if value is not None}

    return {"title": title, "units": dict(units), "rows": [by_column(row) for row in rows]}


def markdown(table: Table) -> str:
    units = table["units"]
    lines = [list(units)]
    for row in table["rows"]:
        lines.append([FORMATS[units[name]](row[name]) if name in row else "" for name in units])
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    columns = [(n, unit == "text") for n, unit in zip(widths, units.values(), strict=True)]
    lines.insert(1, ["-" * n if left else "-" * (n - 1) + ":" for n, left in columns])
    text = f"**{table['title']}**\n\n"
    for line in lines:
        cells = zip(line, columns, strict=True)
        padded = (cell.ljust(n) if left else cell.rjust(n) for cell, (n, left) in cells)
        text += f"| {' | '.join(padded)} |\n"
    return text


def on_threads(count: int) -> str:
    return f"on {count} thread{'s' * (count != 1)}"


def machine() -> str:
    """The processor, its cores and the system."""
    name = platform.machine()
    if platform.system() == "Darwin":
        name = subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True)
    elif platform.system() == "Linux":
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                name = line.partition(":")[2]
    return f"{name.strip()}, {os.cpu_count()} cores, {platform.system()} {platform.machine()}"


def parse_args(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds the options that say where the results go. `output` is that file, or None."""
    record = RESULTS / f"{Path(sys.argv[0]).stem}.json"
    parser.add_argument("--output", type=Path, help="save the results in this JSON file")
    parser.add_argument(
        "--record", action="store_true", help=f"run in full, and replace results/{record.name}"
    )
    args = parser.parse_args()
    if args.record:
        if len(sys.argv) > 2:
            parser.error("--record takes no other option; --output FILE saves a partial run")
        args.output = record
    return args


class Report:
    """Prints each table as it comes. A run that fails before `save` writes nothing."""

    def __init__(self, args: argparse.Namespace, peers: Iterable[str] = ()) -> None:
        """`peers` are the names of the packages that aneext is compared with."""
        self._output: Path | None = args.output
        wrapper = ["scripts/with-double"] if "ANEEXT_DOUBLE" in os.environ else []
        script = f"bench/{Path(sys.argv[0]).name}"
        options = [] if args.record else sys.argv[1:]
        versions = {name: importlib.metadata.version(name) for name in ("aneext", *peers)}
        self._results: dict[str, Any] = {
            "version": VERSION,
            "command": shlex.join([*wrapper, "python", script, *options]),
            "machine": machine(),
            "software": {"Python": platform.python_version(), **versions},
            "tables": [],
        }
        print(self._results["machine"], end="\n\n", flush=True)

    def table(self, title: str, units: Mapping[str, str], rows: Iterable[Row]) -> None:
        self._results["tables"].append(make_table(title, units, rows))
        print(markdown(self._results["tables"][-1]), flush=True)

    def save(self) -> None:
        if self._output:
            text = json.dumps(self._results, indent=1, allow_nan=False)
            self._output.write_text(text + "\n", encoding="utf-8")
