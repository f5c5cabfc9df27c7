"""The report as text."""

from __future__ import annotations

from typing import Any

from .._machine import say_if_simulated
from .._model import print_placement
from .._output import Cell, print_line, print_table


def number(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"


def print_heading(report: dict[str, Any]) -> None:
    say_if_simulated(report["simulated"])
    print_line(f"Measured on: {report['measured_on']}", "bold")
    if report["quick"]:
        print_line("Quick mode: too short to compare with anything.", "yellow")
    if report["load_per_core"] > 0.7:
        print_line("The machine is busy, which will distort the times.", "yellow")
    if model := report["model"]:
        print_placement(model["placement"])
        if made_up := [name for name, port in model["inputs"].items() if port["made_up"]]:
            print_line(f"Made-up inputs: {', '.join(made_up)}")


def print_experiment(result: dict[str, Any], simulated: bool) -> None:
    print_line(f"\n{result['name']}: {result['question']}", "bold")
    points = result["points"]
    if not any(point["series"] for point in points):
        print_table(("",), [(_remark(point),) for point in points])
        return
    details = list(dict.fromkeys(key for point in points for key in point["details"]))
    rows = [
        (
            point["series"],
            number(point["x"]),
            number(point["value"]),
            *(number(point["details"].get(key)) for key in details),
            _remark(point),
        )
        for point in points
    ]
    print_table(("", result["x"], result["unit"] + " (simulated)" * simulated, *details, ""), rows)


def _remark(point: dict[str, Any]) -> Cell:
    if point["error"]:
        return f"failed: {point['error']}", "red"
    return (f"skipped: {point['skipped']}", "dim") if point["skipped"] else ""
