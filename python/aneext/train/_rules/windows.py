"""Convolution and pooling, from slices, pads, products and plain convolutions."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ... import _core
from ...graph._value import Value, builder_of
from .node import Gradients, Node, rule
from .shaping import dims, resized, shaped, spread, sum_to, swapped, where


class _Axis(NamedTuple):
    """Tap k of window o lies at `o * stride + k * dilation - before` of the input."""

    input: int
    windows: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def span(self) -> int:
        """From the first tap of the first window to the last tap of the last."""
        return (self.windows - 1) * self.stride + self.reach


def _axes(n: Node) -> list[_Axis]:
    return [_Axis(*row) for row in _core.window_axes(n.op)]


def _covered(x: Value, axes: Sequence[_Axis], fill: float = 0) -> Value:
    """`x`, padded or cropped to just what the windows cover."""
    return resized(x, [(a.before, a.span - a.before - a.input) for a in axes], fill)


def _taps(covered: Value, axes: Sequence[_Axis]) -> Iterator[tuple[Sequence[int], Value]]:
    """Each tap's offsets, and what it reads in every window."""
    for offsets in itertools.product(*(range(0, a.reach, a.dilation) for a in axes)):
        parts = [
            slice(offset, offset + a.span - a.reach + 1, a.stride)
            for offset, a in zip(offsets, axes, strict=True)
        ]
        yield offsets, covered[(..., *parts)]


def _weight_gradient(x: Value, dy: Value, axes: Sequence[_Axis], groups: int) -> Value:
    g, (batch, channels, *_), outputs = builder_of(x), dims(x), dims(dy)[1]
    windows = math.prod(a.windows for a in axes)
    taps = [tap.reshape(batch, channels, 1, windows) for _, tap in _taps(_covered(x, axes), axes)]
    patches = g.concat(taps, axis=2).reshape(batch, groups, -1, windows)
    products = g.matmul(dy.reshape(batch, groups, -1, windows), patches, transpose_y=True)
    shape = [outputs, channels // groups, *(a.kernel for a in axes)]
    return shaped(sum_to(products, dims(products)[1:]), shape)


def _input_gradient(weight: Value, dy: Value, axes: Sequence[_Axis], groups: int) -> Value:
    g, (outputs, inputs, *kernel) = builder_of(dy), dims(weight)
    taps = g.reverse(weight.reshape(groups, outputs // groups, inputs, -1), axes=[3])
    flipped = swapped(taps, 1, 2).reshape(groups * inputs, outputs // groups, *kernel)
    for index, a in enumerate(axes, 2):
        dy = spread(dy, index, a.input + a.reach - 1, a.reach - 1 - a.before, a.stride)
    return g.conv(dy, flipped, dilations=[a.dilation for a in axes], groups=groups)


def _bias_gradient(dy: Value) -> Value:
    return sum_to(dy, [dims(dy)[1], *[1] * (dy.ndim - 2)]).reshape(-1)


@rule("conv")
def _conv(n: Node, dy: Value) -> Gradients:
    axes, groups = _axes(n), n.setting("groups")
    return {
        "x": _input_gradient(n["weight"], dy, axes, groups),
        "weight": _weight_gradient(n["x"], dy, axes, groups),
        "bias": _bias_gradient(dy),
    }


@rule("conv_transpose")
def _conv_transpose(n: Node, dy: Value) -> Gradients:
    axes = [a._replace(input=a.windows, windows=a.input) for a in _axes(n)]
    settings = {name: n[name] for name in ("strides", "dilations", "groups")}
    return {
        "x": n.g.conv(_covered(dy, axes), n["weight"], **settings),
        "weight": _weight_gradient(dy, n["x"], axes, n.setting("groups")),
        "bias": _bias_gradient(dy),
    }


def _uncovered(gradient: Value, axes: Sequence[_Axis]) -> Value:
    return resized(gradient, [(-a.before, a.input + a.before - a.span) for a in axes])


@rule("avg_pool")
def _avg_pool(n: Node, dy: Value) -> Gradients:
    axes = _axes(n)
    for index, a in enumerate(axes, 2):
        starts = np.arange(a.windows) * a.stride - a.before
        inside = n.setting("exclude_padding_from_average")
        ends = (0, a.input) if inside else (-a.before, a.input + a.after)
        counts = np.maximum(np.clip(starts + a.kernel, *ends) - np.clip(starts, *ends), 1)
        share = dy * (1 / counts).reshape(-1, *[1] * (dy.ndim - index - 1))
        placed = (spread(share, index, a.span, tap, a.stride) for tap in range(a.kernel))
        dy = functools.reduce(operator.add, placed)
    return {"x": _uncovered(dy, axes)}


def _to_first_maximum(window: Value, y: Value, dy: Value) -> Value:
    """For a pool of one window, in a few ops however many taps it has."""
    rows = dims(window)[:2]
    hits = shaped(window == y, [*rows, math.prod(dims(window)[2:])])
    first = hits & (builder_of(window).cumsum(hits.astype(dy.dtype), axis=2) == 1)
    return shaped(where(first, shaped(dy, [*rows, 1])), dims(window))


@rule("max_pool")
def _max_pool(n: Node, dy: Value) -> Gradients:
    axes, parts = _axes(n), []
    covered = _covered(n["x"], axes, -math.inf)
    # Going tap by tap costs the square of a global pool's size, but needs no `cumsum`.
    if all(a.windows == 1 for a in axes) and math.prod(a.kernel for a in axes) > 16:
        return {"x": _uncovered(_to_first_maximum(covered, n.y, dy), axes)}
    for offsets, tap in _taps(covered, axes):
        # The first of several equal taps takes the whole gradient.
        part = where(tap == n.y, dy)
        dy = dy - part
        for index, (offset, a) in enumerate(zip(offsets, axes, strict=True), 2):
            part = spread(part, index, a.span, offset, a.stride)
        parts.append(part)
    return {"x": _uncovered(functools.reduce(operator.add, parts), axes)}
