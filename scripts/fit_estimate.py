"""Fits the costs behind `check`'s estimate to timings recorded on engines; see docs/estimate.md.

It writes src/compiler/report/fitted_costs.hpp, for the next build, and prints the cross-validation.
"""

from __future__ import annotations

import argparse
import json
import lzma
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares  # type: ignore[import-untyped]

from aneext import _core

Floats: TypeAlias = NDArray[np.float64]

HEADER = Path(__file__).resolve().parents[1] / "src/compiler/report/fitted_costs.hpp"

# Units a second, in round figures. They start the fit, and hold a term that no timing shows.
GUESSES = {"calls": 1e4, "multiply_adds": 5e12, "spilled_multiply_adds": 5e12}
GUESSED_BYTES = 5e10
# The best published fp16 rate, 18.6 TFLOP/s. The timed programs are too shallow to show the limit.
MOST_MULTIPLY_ADDS = 9.3e12
# What a factor of e costs, beside the 1 of a timing that is missed by as much.
PULL_TO_OTHER_CHIPS = 1.0
PULL_TO_GUESS = 0.05
FOLDS = 10


class Timing(NamedTuple):
    program: str
    family: str
    mil: str
    chip: str
    seconds: float
    terms: dict[str, float]


Costs: TypeAlias = dict[str, Floats]
"""By chip, the seconds for one unit of each term."""


def read_timings(folder: Path) -> list[Timing]:
    with lzma.open(folder / "programs.jsonl.xz") as lines:
        programs = {record["id"]: record for record in map(json.loads, lines)}
    modules = {
        name: _core.parse_without_weights(record["mil"].encode(), name.encode())
        for name, record in programs.items()
    }
    timings = []
    for record in map(json.loads, (folder / "timings.jsonl").read_bytes().splitlines()):
        name, chip = record["program"], record["chip"]
        family, mil = programs[name]["family"], programs[name]["mil"]
        terms = _core.estimate_terms(modules[name], chip)
        timings.append(Timing(name, family, mil, chip, record["ms"] / 1e3, terms))
    return timings


def fit(timings: Sequence[Timing], chips: Sequence[str]) -> Costs:
    """Least squares on logarithms: a miss counts as a ratio, and no cost can reach zero."""
    names = list(timings[0].terms)
    amounts = np.array([list(timing.terms.values()) for timing in timings])
    chip_of = np.array([chips.index(timing.chip) for timing in timings])
    recorded = np.log([timing.seconds for timing in timings])
    shape = (len(chips), len(names))

    guess = np.tile([-np.log(GUESSES.get(name, GUESSED_BYTES)) for name in names], len(chips))
    least = np.full(shape, -np.inf)
    least[:, names.index("multiply_adds")] = -np.log(MOST_MULTIPLY_ADDS)
    # A chip may be faster than the others throughout for nothing; differing in one term costs.
    differences = np.kron(*(np.eye(count) - 1 / count for count in shape))
    pulls = np.vstack([PULL_TO_OTHER_CHIPS * differences, PULL_TO_GUESS * np.eye(guess.size)])

    def parts(logs: Floats) -> Floats:
        return np.asarray(amounts * np.exp(logs.reshape(shape))[chip_of])

    def misses(logs: Floats) -> Floats:
        return np.concatenate([np.log(parts(logs).sum(1)) - recorded, pulls @ (logs - guess)])

    def slopes(logs: Floats) -> Floats:
        seconds, rows = parts(logs), np.zeros((len(timings), *shape))
        rows[np.arange(len(timings)), chip_of] = seconds / seconds.sum(1, keepdims=True)
        return np.vstack([rows.reshape(len(timings), -1), pulls])

    best = least_squares(misses, guess, slopes, bounds=(least.ravel(), np.inf), ftol=1e-12)
    return dict(zip(chips, np.exp(best.x.reshape(shape)), strict=True))


def chips_of(timings: Sequence[Timing]) -> list[str]:
    return sorted({timing.chip for timing in timings})


def ratio(timing: Timing, costs: Costs) -> float:
    """The estimate over the recorded time."""
    return float(costs[timing.chip] @ list(timing.terms.values())) / timing.seconds


def held_out(timings: Sequence[Timing], groups: Sequence[Hashable]) -> Floats:
    """Each timing's ratio, from a fit that saw none of its group. The group None is never out."""
    ratios = np.full(len(timings), np.nan)
    for group in set(groups) - {None}:
        rest = [timing for timing, own in zip(timings, groups, strict=True) if own != group]
        costs = fit(rest, chips_of(timings))
        for index, own in enumerate(groups):
            if own == group:
                ratios[index] = ratio(timings[index], costs)
    return ratios


def by_program(timings: Sequence[Timing]) -> list[int]:
    """Programs that do the same work, such as relu and gelu of one shape, count as one."""
    names = ("multiply_adds", "input_bytes", "output_bytes")
    work = [tuple(timing.terms[name] for name in names) for timing in timings]
    numbers = {amounts: number for number, amounts in enumerate(dict.fromkeys(work))}
    return [numbers[amounts] % FOLDS for amounts in work]


def by_series(timings: Sequence[Timing]) -> list[str]:
    """A series is one program at all its sizes. `by_program` mostly leaves a sibling in the fit."""
    return [re.sub(r"_[a-z]?\d.*", "", timing.program) for timing in timings]


def by_family(timings: Sequence[Timing]) -> list[str]:
    return [timing.family for timing in timings]


def slow_programs(timings: Sequence[Timing]) -> list[bool | None]:
    """Those that took over 10 ms on some chip, to be estimated from the quicker ones."""
    slow = {timing.program for timing in timings if timing.seconds > 0.01}
    return [timing.program in slow or None for timing in timings]


def summary(label: str, ratios: Floats) -> str:
    ratios = ratios[~np.isnan(ratios)]
    within = np.mean(np.abs(np.log2(ratios)) <= 1)
    spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
    return f"| {label} | {ratios.size} | {within:.0%} | {np.median(ratios):.2f} | {spread} |"


def validation(timings: Sequence[Timing]) -> str:
    ratios = held_out(timings, by_program(timings))
    chips = np.array([timing.chip for timing in timings])
    rows = [
        "| Left out of the fit | Timings | Within a factor of two | Median ratio | All ratios |",
        "|---|---:|---:|---:|---:|",
        summary(f"Programs, in {FOLDS} folds", ratios),
        *(summary(f"The same, on {chip}", ratios[chips == chip]) for chip in chips_of(timings)),
        summary("Each series", held_out(timings, by_series(timings))),
        summary("Each family", held_out(timings, by_family(timings))),
        summary("Every program over 10 ms", held_out(timings, slow_programs(timings))),
    ]
    return "\n".join(rows)


def header(timings: Sequence[Timing]) -> str:
    rows = "".join(
        f"    {{Chip::{chip}, {{{', '.join(f'{cost:.2e}' for cost in costs)}}}}},\n"
        for chip, costs in fit(timings, chips_of(timings)).items()
    )
    return f"""\
#pragma once

#include <array>

#include "compiler/report/estimate.hpp"

// scripts/fit_estimate.py writes this file. docs/estimate.md says who recorded the timings.
namespace aneext::compiler {{

struct FittedCosts {{
  Chip chip;
  Terms seconds;  ///< For one unit of each term.
}};

inline constexpr auto kFittedCosts = std::to_array<FittedCosts>({{
{rows}}});

}}  // namespace aneext::compiler
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds timings.jsonl and programs.jsonl.xz")
    parser.add_argument("-o", "--output", type=Path, default=HEADER, help="the header to write")
    arguments = parser.parse_args()
    try:
        timings = read_timings(arguments.folder)
    except OSError as error:
        parser.error(str(error))
    arguments.output.write_text(header(timings), "utf-8")
    print(validation(timings))


if __name__ == "__main__":
    main()
