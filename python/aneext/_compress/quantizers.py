"""Quantisers of one matrix, whose rows are its channels. They know nothing of graphs.

Each takes finite floats, and chooses its scales or palettes by the error that they leave. Those are
fp16 where that holds them, and otherwise fp32.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BLOCK = 32  # Weights to a scale, for int4: 4.5 bits each.
GROUP = 16  # Rows to a palette, which the CPU multiplies by together.

_LEAST_NORMAL = 2.0**-14
_CHUNK = 1 << 16  # Elements to work on at once, so that they stay in the cache.
_ENTRIES = 16
_CUTS = 96  # The borders between entries that are searched in full. Lloyd's steps then refine them.
_LLOYD_STEPS = 12


class Scaled(NamedTuple):
    """Whole numbers, and a scale for each block of a row."""

    levels: Array  # int8 (rows, columns)
    scales: Array  # (rows, blocks)

    def expand(self) -> Array:
        blocks = self.levels.reshape(*self.scales.shape, -1) * self.scales[..., None].astype("f4")
        return np.reshape(blocks, self.levels.shape)


class Palettized(NamedTuple):
    """Indices into a palette for each group of rows."""

    indices: Array  # uint8 (rows, columns)
    palettes: Array  # (groups, 16)

    def expand(self) -> Array:
        indices = self.indices.reshape(len(self.palettes), -1)
        entries = np.take_along_axis(self.palettes.astype("f4"), indices, 1)
        return entries.reshape(self.indices.shape)


def suits_float16(values: Array, room: float = 2) -> bool:
    """Whether fp16 holds `room` times the largest, and the digits of those not far below it."""
    peak = max(float(values.max()), -float(values.min()))
    return peak == 0 or 16 * _LEAST_NORMAL <= peak <= 65504 / room


def quantize_int8(matrix: Array) -> Scaled:
    """A positive scale for each row, and levels from -127 to 127."""
    peaks = np.maximum(matrix.max(1), -matrix.min(1)).astype(np.float32)
    # A row's scale costs next to nothing, so even a faint row keeps its digits.
    is_half = suits_float16(matrix) and not ((peaks > 0) & (peaks < 127 * _LEAST_NORMAL)).any()

    def fit(rows: Array) -> tuple[Array, Array]:
        steps = (127, 126, 126.5, 127.5, 128, 129, 130)
        return _fit_scales(rows, np.abs(rows).max(0), steps, (-127, 127), is_half)

    levels, scales = _by_columns(fit, matrix)
    scales[scales == 0] = 1  # Other readers of MIL divide by a scale.
    return Scaled(levels, scales[:, None])


def column_gains(matrix: Array) -> Array | None:
    """Factors from 1/16 to 1 by which to divide the columns, if that clearly helps int8.

    A few large columns would set the scale of every row. The product's input takes the factors.
    """
    squares = np.square(matrix, dtype=np.float64)
    sizes = np.sqrt(squares.mean(0))
    usual = np.median(sizes)
    if not 0 < 1.5 * usual < sizes.max() < 1e30:
        return None
    ratios = np.clip(sizes / usual, 1, 16)
    # A rounding error is in proportion to the peak of its row, times the factor of its column.
    after = (squares / np.square(ratios)).max(1).sum() * np.square(ratios).mean()
    return (ratios / ratios.max()).astype("f2") if after < 0.6 * squares.max(1).sum() else None


def quantize_int4(matrix: Array, block: int = BLOCK) -> Scaled:
    """Levels from -8 to 7, and a scale of either sign for each `block` weights of a row."""
    is_half = suits_float16(matrix)

    def fit(blocks: Array) -> tuple[Array, Array]:
        # The largest weight goes to the negative end, which has one level more.
        high, low = blocks.max(0), blocks.min(0)
        extremes = -np.where(high > -low, high, low)
        steps = (8, 7, 7.25, 7.5, 7.75, 8.25, 8.5, 8.75, 9, -7, -7.4)
        return _fit_scales(blocks, extremes, steps, (-8, 7), is_half)

    if matrix.shape[1] % block:
        raise ValueError(f"rows of {matrix.shape[1]} do not divide into blocks of {block}")
    levels, scales = _by_columns(fit, matrix.reshape(-1, block))
    return Scaled(levels.reshape(matrix.shape), scales.reshape(len(matrix), -1))


def palettize(matrix: Array, group: int = GROUP) -> Palettized:
    """16 values for each `group` rows, by k-means. A row of zeros stays zeros."""
    if len(matrix) % group:
        raise ValueError(f"{len(matrix)} rows do not divide into groups of {group}")
    values = matrix.reshape(len(matrix) // group, -1)
    needs_zero = np.count_nonzero(matrix, 1).reshape(-1, group).min(1) == 0
    palettes = np.empty((len(values), _ENTRIES), "f2" if suits_float16(matrix) else "f4")
    indices = np.zeros(values.shape, np.uint8)
    step = max(4 * _CHUNK // max(values.shape[1], _CUTS**2), 1)
    for first in range(0, len(values), step):
        part = slice(first, first + step)
        chunk = values[part].astype(np.float32)
        palettes[part] = _cluster(np.sort(chunk), needs_zero[part])
        halves = palettes[part].astype(np.float32) / 2
        for border in (halves[:, :-1] + halves[:, 1:]).T:
            indices[part] += chunk > border[:, None]
    return Palettized(indices.reshape(matrix.shape), palettes)


def _by_columns(fit: Callable[[Array], tuple[Array, Array]], rows: Array) -> tuple[Array, Array]:
    """Gives `fit` the rows as columns, a few at a time: NumPy is slow to reduce short rows."""
    step = max(_CHUNK // rows.shape[1], 16)
    levels, scales = np.empty(rows.shape, np.int8), []
    for first in range(0, len(rows), step):
        found, scale = fit(np.ascontiguousarray(rows[first : first + step].T, np.float32))
        levels[first : first + step] = found.T
        scales.append(scale)
    return levels, np.concatenate(scales)


def _fit_scales(
    columns: Array, extremes: Array, steps: Iterable[float], limits: tuple[int, int], is_half: bool
) -> tuple[Array, Array]:
    """The levels and the scale of each column: the best of those near each `extremes / step`."""

    def rounded(x: Array) -> Array:
        return np.clip(np.rint(x, out=x), *limits, out=x)

    unit = columns / np.where(extremes == 0, 1, extremes)  # No square of these can overflow.
    # A large weight counts for more: a model minds its error more than that of a small one.
    importance = np.abs(unit)
    importance += np.sqrt(np.square(unit).mean(0))
    best, best_gain = np.zeros((2, len(extremes)), np.float32)
    for step in steps:
        levels = rounded(unit * np.float32(step))
        weighted = importance * levels
        along, norm = np.einsum("ij,ij->j", weighted, unit), np.einsum("ij,ij->j", weighted, levels)
        scale = along / np.maximum(norm, 1e-9)  # By least squares, for these levels.
        gain = along * scale
        best, best_gain = np.where(gain > best_gain, scale, best), np.maximum(gain, best_gain)
    # The lowest level times the scale must stay finite.
    most = np.finfo(np.float32).max / -limits[0] * np.float32(1 - 2**-20)
    scales = np.clip(best * extremes, -most, most).astype("f2" if is_half else "f4")
    return rounded(columns / np.where(scales == 0, np.inf, scales).astype(np.float32)), scales


def _cluster(ordered: Array, needs_zero: Array) -> Array:
    """The ascending palette of each row of sorted values, by k-means."""
    groups, count = ordered.shape
    rows = np.arange(groups)[:, None]
    sums = np.zeros((groups, count + 1))
    np.cumsum(ordered, 1, np.float64, sums[:, 1:])

    # The best entries are as dense as the cube root of the values' density, and so are the cuts.
    gaps = np.diff(ordered.astype(np.float64), prepend=ordered[:, :1])
    spread = np.cumsum(np.square(np.cbrt(gaps)), 1)
    cuts = _count_up_to(spread, spread[:, -1:] * np.linspace(0, 1, _CUTS))
    cuts[:, 0] = 0
    edges = np.take_along_axis(cuts, _best_runs(cuts, sums[rows, cuts]), 1)

    entries: Array = ordered[rows, np.minimum(edges[:, :-1], count - 1)].astype(np.float64)
    pinned = np.flatnonzero(needs_zero)
    for _ in range(_LLOYD_STEPS):
        sizes = np.diff(edges)
        entries = np.where(sizes > 0, np.diff(sums[rows, edges]) / np.maximum(sizes, 1), entries)
        entries[pinned, np.abs(entries[pinned]).argmin(1)] = 0
        entries.sort()
        edges[:, 1:-1] = _count_up_to(ordered, (entries[:, :-1] + entries[:, 1:]) / 2)
    for group in np.flatnonzero(np.count_nonzero(gaps, 1) < _ENTRIES):
        distinct = np.unique(ordered[group])
        entries[group] = np.pad(distinct, (0, _ENTRIES - len(distinct)), "edge")
    return entries


def _best_runs(counts: Array, sums: Array) -> Array:
    """Which cuts part each row into the 16 runs of least squared error, by dynamic programming.

    `counts` and `sums` are of the values before each cut.
    """
    sizes = counts[:, :, None] - counts[:, None]
    # [group, end, start]: how much a run's mean takes off the sum of its squares.
    gains = np.square(sums[:, :, None] - sums[:, None]) / np.maximum(sizes, 1)
    gains[sizes < 0] = -np.inf
    best = [gains[:, :, 0]]
    for _ in range(_ENTRIES - 2):
        best.append((gains + best[-1][:, None]).max(2))
    groups = np.arange(len(counts))
    chosen = [np.full(len(counts), _CUTS - 1)]
    for before in reversed(best):
        chosen.append((gains[groups, chosen[-1]] + before).argmax(1))
    return np.stack([np.zeros_like(groups), *reversed(chosen)], 1)


def _count_up_to(ordered: Array, limits: Array) -> Array:
    """`searchsorted(side="right")` for each row."""
    count = ordered.shape[1]
    before = np.arange(len(ordered))[:, None] * count - 1
    found = np.zeros(limits.shape, np.intp)
    for bit in reversed(range(count.bit_length())):
        tried = np.minimum(found + (1 << bit), count)
        found = np.where(ordered.take(before + tried) <= limits, tried, found)
    return found
