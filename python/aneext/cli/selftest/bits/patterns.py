"""Operands that take a computation apart.

Each starts with cases in which a single step decides the result, to read a rule from, and ends with
dense ones, to test the rule on.
"""

from __future__ import annotations

import numpy as np

from .draws import Draws, Halves


def every_half() -> Halves:
    """All 65,536 bit patterns in order, which settle a function of one value outright."""
    return np.arange(2**16).astype(np.uint16).view(np.float16).reshape(1, 1, 256, 256)


def along(axis: int, rows: Halves) -> Halves:
    """A tensor of rank 4 in which each of `rows` lies along `axis`."""
    count, length = rows.shape
    if axis == 3:
        return rows.reshape(1, 1, count, length)
    return np.ascontiguousarray(rows.T).reshape(
        (1, length, 1, -1) if axis == 1 else (1, 1, -1, count)
    )


def scattered(draws: Draws, values: Halves, length: int, fill: float = 0) -> Halves:
    """Rows of `fill`, each with one row of `values` at random places."""
    rows = np.full((len(values), length), fill, np.float16)
    np.put_along_axis(rows, draws.places(len(values), length, values.shape[1]), values, 1)
    return rows


def summands(draws: Draws, length: int, count: int = 1024) -> Halves:
    """Rows to be summed."""
    eighth = count // 8
    # A large pair swallows every small term that is added to either before the two cancel. What is
    # left counts the terms outside the smallest partial sum that holds both, which gives the order.
    pair = np.tile(np.array([2**14, -(2**14)], np.float16), (3 * eighth, 1))
    order = scattered(draws, pair, length, 2**-14)
    for row, other in enumerate(range(1, min(length, eighth))):
        order[row] = 2**-14
        order[row, [0, other]] = pair[0]
    # What is left of a third term beside such a pair gives the width of the accumulator.
    width = np.hstack([pair[:eighth], draws.halves(-14, 8, eighth, 1)])
    return np.vstack(
        [
            order,
            scattered(draws, width, length),
            scattered(draws, draws.halves(-1, 0, eighth, 2), length),  # One rounding, often a tie.
            scattered(draws, draws.halves(-2, 0, eighth, 4), length),
            np.abs(draws.halves(-1, 0, eighth, length)),
            draws.halves(-12, 2, eighth, length),
        ]
    )


def scores(draws: Draws, length: int, count: int) -> Halves:
    """Rows for a softmax."""
    quarter, hidden = count // 4, -(2**14)
    # With k equal scores, every exponential is 1 or 0, and the result is the reciprocal of k.
    equal = np.where(np.arange(length) < draws.integers(1, length, quarter, 1), 0, hidden)
    # Far below the largest score, the sum is 1, and the result is the exponential.
    alone = np.full((quarter, length), hidden, np.float16)
    alone[:, 0], alone[:, -1] = 0, -np.abs(draws.halves(-3, 3, quarter))
    dense = draws.halves(-3, 1, quarter, length, bits=4)
    # The same scores, shifted exactly, give the same bits if the largest is subtracted first.
    return np.vstack([equal.astype(np.float16), alone, dense, dense + np.float16(8)])


def features(draws: Draws, length: int, count: int) -> Halves:
    """Rows for a norm. `length` is even."""
    eighth = count // 8
    # With a and -a in turn, the mean is 0 and the variance a², from underflow to overflow.
    signs = np.resize(np.array([1, -1], np.float16), length)
    return np.vstack(
        [
            draws.halves(-14, 14, 3 * eighth, 1) * signs,
            scattered(draws, draws.halves(-4, 4, eighth, 1), length),
            draws.halves(-3, 0, 2 * eighth, length),
            # A large mean shows whether it is subtracted before the squares are taken.
            draws.halves(-3, 0, eighth, length) + np.float16(64),
            draws.halves(4, 9, eighth, length),
        ]
    )


def operands(draws: Draws) -> Halves:
    """One side of an elementwise op: short fractions, which give ties, then ever wider ranges."""
    shape = (16, 64)
    blocks = [draws.halves(0, 1, *shape, bits=5), draws.halves(-2, 2, *shape)]
    blocks += [draws.halves(-15, -6, *shape), draws.halves(-15, 15, *shape)]
    return np.vstack(blocks).reshape(1, 1, 64, 64)


def activations(draws: Draws, length: int = 32, low: int = -3, high: int = 1) -> Halves:
    """256 rows for a product. The first give the weights back, as the engine holds them."""
    return np.vstack(
        [
            np.eye(32, length, dtype=np.float16),
            np.zeros((1, length), np.float16),
            scattered(draws, draws.halves(low, high, 63, 1), length),
            scattered(draws, draws.halves(low, high, 64, 2), length),
            draws.halves(low, high, 96, length),
        ]
    )


def images(draws: Draws, channels: int, side: int = 32) -> Halves:
    """From the top: lone pixels at even and odd places, one dense channel, then all channels.

    A direct convolution gives single products and exact zeros around a lone pixel. One that
    transforms tiles, as Winograd's does, leaves rounding errors that show the tile.
    """
    image = draws.halves(-3, 0, 1, channels, side, side)
    lone = image[0, 0, 1 : side // 2 : 5, 1::5].copy()
    image[:, 1:, : side * 3 // 4] = image[:, 0, : side // 2] = 0
    image[0, 0, 1 : side // 2 : 5, 1::5] = lone
    return image
