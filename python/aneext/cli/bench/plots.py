"""A plot for each experiment. Our figures are filled and coloured; published ones are hollow."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ..._writing import replacing
from .tables import number

Row = dict[str, Any]

_GREY = "0.3"
_MARKERS = "sD^vP"
_DASHES = ["--", ":", "-.", (0, (8, 2)), (0, (5, 1, 1, 1, 1, 1))]
_STYLE: Any = {
    "text.parse_math": False,  # A model's name is only text.
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def save(report: Row, result: Row, path: Path) -> None:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = draw(report, result)
        with replacing(path) as stream:
            figure.savefig(stream, format="png", dpi=130, bbox_inches="tight", pad_inches=0.2)


def draw(report: Row, result: Row) -> Figure:
    """For a result with at least one value."""
    points = [point for point in result["points"] if point["value"] is not None]
    ours = "Simulated" if report["simulated"] else f"This {report['device_kind']}"
    figure = Figure(figsize=(7.5, 4.2))
    axes = figure.add_subplot()
    if isinstance(points[0]["x"], str):
        figure.set_size_inches(6, 1.2 + 0.42 * (len(points) + len(result["published"])))
        _draw_rows(axes, result, points, ours)
    else:
        _draw_curves(axes, result, points, ours)

    subject = f"{report['model']['name']}: " if report["model"] else ""
    quick = "; quick mode" if report["quick"] else ""
    axes.set_title(subject + result["question"], loc="left", weight="bold", size=11, pad=24)
    axes.annotate(
        f"Measured on: {report['measured_on']}{quick}",
        (0, 1),
        (0, 9),
        xycoords="axes fraction",
        textcoords="offset points",
        color="firebrick" if report["simulated"] else _GREY,
    )
    if report["simulated"]:
        look: Row = {"size": 40, "color": "firebrick", "alpha": 0.12, "rotation": 15}
        axes.text(0.5, 0.5, "SIMULATED", transform=axes.transAxes, ha="center", va="center", **look)
    return figure


def _draw_rows(axes: Axes, result: Row, points: list[Row], ours: str) -> None:
    """Dots, since a bar's length means nothing on a logarithmic axis."""
    series = list(dict.fromkeys(point["series"] for point in points))
    rows: list[tuple[str, float, Row]] = [
        (f"{p['x']}\n{ours}: {p['series']}", p["value"], {"color": f"C{series.index(p['series'])}"})
        for p in points
    ]
    hollow = {"color": _GREY, "marker": "s", "markerfacecolor": "white"}
    rows += [(f"{f['work']}\n{_credit(f)}", f["value"], hollow) for f in result["published"]]
    for place, (_, value, look) in enumerate(rows):
        axes.plot(value, place, **{"marker": "o", "markersize": 7, **look})
        axes.annotate(
            number(value), (value, place), (8, 0), textcoords="offset points", va="center"
        )
    if result["published"]:
        axes.axhspan(len(points) - 0.5, len(rows) - 0.5, color="0.95", zorder=0)
    axes.set_yticks(range(len(rows)), [label for label, _, _ in rows], size=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.set_xlim(low / 1.3, high * 2)
    _label_log_axis(axes.xaxis, result["unit"])
    axes.grid(color="0.88", linewidth=0.6)


def _draw_curves(axes: Axes, result: Row, points: list[Row], ours: str) -> None:
    for name, group in _grouped(points, lambda point: f"{ours}: {point['series']}").items():
        axes.plot([p["x"] for p in group], [p["value"] for p in group], marker="o", label=name)
    markers, dashes = itertools.cycle(_MARKERS), itertools.cycle(_DASHES)
    figures = _grouped(result["published"], lambda f: f"{_credit(f)}: {f['work']}")
    for name, group in figures.items():
        xs, values = [f["x"] for f in group], [f["value"] for f in group]
        look: Row = {"color": _GREY, "linewidth": 0.9, "label": name}
        if len(group) == 1:
            amount = f"{values[0]:g} {result['unit']}" if values[0] else f"at {xs[0]:g}"
            look["label"] += f" ({amount})"
        if xs[0] is None:
            axes.axhline(values[0], linestyle=next(dashes), **look)
        elif values[0] is None:
            axes.axvline(xs[0], linestyle=next(dashes), **look)
        else:
            look |= {"linestyle": ":" if len(group) > 1 else "none", "markerfacecolor": "white"}
            axes.plot(xs, values, marker=next(markers), **look)
    axes.set_xscale("log")
    _label_log_axis(axes.xaxis, result["x"])
    sizes = {row["x"] for row in (*points, *result["published"]) if row["x"] is not None}
    if all(isinstance(size, int) for size in sizes):
        axes.set_xticks(sorted(sizes))
        axes.set_xticks([], minor=True)
    low, high = axes.dataLim.intervaly
    if high > 10 * low:
        axes.set_yscale("log")
        _label_log_axis(axes.yaxis, result["unit"])
    else:
        axes.set_ylim(0, high * 1.1)
        axes.set_ylabel(result["unit"])
    axes.grid(color="0.92", linewidth=0.6)
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.14), frameon=False, handlelength=3.5)


def _credit(figure: Row) -> str:
    return f"Published, {figure['device']}, {figure['source']}"


def _grouped(rows: Iterable[Row], key: Callable[[Row], str]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def _label_log_axis(axis: Axis, label: str) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axis.set_minor_formatter(NullFormatter())
    axis.set_label_text(label)
