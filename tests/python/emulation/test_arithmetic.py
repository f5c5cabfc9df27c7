"""R64, R65 and R71 in every layout, against the rules written out in NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import given

from emulated import CHIPS, emulate, half
from one_op import assert_same, generators, quick


def exponent(values):
    return np.maximum(np.frexp(values)[1] - 1, -14)


def round_away(values, unit):
    return np.sign(values) * np.floor(np.abs(values) / unit + 0.5) * unit


def to_half(values):
    return round_away(values, 2.0 ** (exponent(values) - 10))


def fixed_sum(x, w, axis):
    x, w = (np.asarray(values, np.float64) for values in (x, w))
    return np.where(exponent(x) + exponent(w) < -16, 0, round_away(x * w, 2.0**-16)).sum(axis)


def operand(rng, *shape):
    """Few bits, for many ties, at sizes from subnormal to a few units."""
    bits = rng.choice([2, 11])
    powers = rng.integers(rng.choice([-20, -9, -2]), 1, shape)
    return half(rng.integers(-(2**bits), 2**bits, shape) * 2.0 ** (powers - bits + 1))


@quick
@given(generators)
def test_r64_matrix_products(rng):
    rows, depth, columns = (rng.choice(sizes) for sizes in ([1, 7, 50], [1, 9, 300], [1, 21, 270]))
    x = operand(rng, *rng.choice([1, 2], rng.integers(2)), rows, depth)
    y = operand(rng, *rng.choice([1, 2], rng.integers(2)), depth, columns)
    expected = to_half(fixed_sum(x[..., None], y[..., None, :, :], -2))
    flips = [bool(flag) for flag in rng.integers(2, size=2)]
    x, y = (m.swapaxes(-1, -2).copy() if flip else m for m, flip in zip((x, y), flips, strict=True))
    for build, *inputs in (
        (lambda g, x, y: g.matmul(x, y, *flips), x, y),
        (lambda g, x: g.matmul(x, y, *flips), x),
        (lambda g, y: g.matmul(x, y, *flips), y),
    ):
        assert_same(emulate(build, "M4", *inputs, verbatim=True), expected)


@quick
@given(generators)
def test_r64_convolutions(rng):
    groups, channels, outputs = (int(rng.choice(n)) for n in ([1, 3], [1, 2, 17], [1, 18]))
    stride, dilation, padding = (int(size) for size in rng.integers(1, 3, 3))
    x = operand(rng, 2, groups * channels, 7, 6)
    weight, bias = operand(rng, groups * outputs, channels, 3, 3), operand(rng, groups * outputs)
    patches = torch.nn.functional.unfold(torch.from_numpy(x).double(), 3, dilation, padding, stride)
    patches = patches.numpy().reshape(2, groups, 1, channels * 9, -1)
    sums = fixed_sum(patches, weight.reshape(groups, outputs, -1, 1), -2)
    expected = to_half(sums.reshape(2, groups * outputs, -1) + bias[:, None])

    def build(g, x):
        steps = {"strides": [stride] * 2, "dilations": [dilation] * 2, "groups": groups}
        return g.conv(x, weight, bias=bias, pad_type="custom", pad=[padding] * 4, **steps)

    assert_same(emulate(build, "M2", x, verbatim=True).reshape(expected.shape), expected)


@pytest.mark.parametrize("channels", [3, 21])
def test_r64_depthwise_convolutions(channels):
    rng = np.random.default_rng(channels)
    x, weight = operand(rng, 1, channels, 200), operand(rng, channels, 1, 3)
    x[0, 0, :3], weight[0] = [20000, 20000, -20000], 1
    windows = np.lib.stride_tricks.sliding_window_view(x, 3, -1)
    flushed = np.where(np.abs(windows) < 2.0**-14, 0, windows)
    for chip, seen, first in ("M4", windows, 20000), ("M1", flushed, np.inf):
        expected = to_half(fixed_sum(seen, weight, -1))
        expected[0, 0, 0] = first
        got = emulate(lambda g, x: g.conv(x, weight, groups=channels), chip, x, verbatim=True)
        assert_same(got, expected)


def test_r64_a_large_sum_keeps_its_last_unit():
    # 1,024.5 is a tie, and in fp32 one unit less would be too.
    rows = [[1024, 0.5, -(2.0**-14)], [1024, 0.5, 0], [30000, -30000, 2.0**-14]]
    got = emulate(lambda g, x: g.matmul(x, half([1, 1, 0.25])), "M4", rows, verbatim=True)
    assert_same(got, [1024, 1025, 2.0**-16])


@quick
@given(generators)
def test_r72_the_transform_is_a_convolution(rng):
    # Even integers make every step of it exact.
    x = 2 * rng.integers(-4, 5, (2, 3, *rng.integers(3, 8, 2)))
    weight, bias = rng.integers(-4, 5, (5, 3, 3, 3)), rng.integers(-4, 5, 5)
    top, bottom, left, right = pad = rng.integers(3, size=4).tolist()
    padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    expected = torch.nn.functional.conv2d(
        *(torch.tensor(a).double() for a in (padded, weight, bias))
    )

    def build(g, x):
        return g.conv(x, half(weight), bias=half(bias), pad_type="custom", pad=pad)

    assert_same(emulate(build, "M5", x, verbatim=True), expected.numpy())


@quick
@given(generators)
def test_r65_ties_round_away_from_zero(rng):
    x, y = operand(rng, 100), operand(rng, 100)
    wide = x.astype(np.float64)
    assert_same(emulate(lambda g, x, y: x + y, "M1", x, y, verbatim=True), to_half(wide + y))
    assert_same(emulate(lambda g, x, y: x * y, "M1", x, y, verbatim=True), to_half(wide * y))


def in_blocks(values, size):
    values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % size)])
    return values.reshape(*values.shape[:-1], -1, size)


def sum_in_threes(values):
    while values.shape[-1] > 1:
        first, second, third = np.moveaxis(in_blocks(values, 3), -1, 0)
        values = to_half(to_half(first + second) + third)
    return values[..., 0]


@pytest.mark.parametrize("chip", CHIPS)
def test_r71_sums_along_any_axis(chip):
    x = half(np.random.default_rng(0).standard_normal((5, 70, 33)))
    for axis in range(3):
        blocks = in_blocks(np.moveaxis(x.astype(np.float64), axis, -1), 32)
        if chip not in ("M1", "M2"):
            blocks = sum_in_threes(in_blocks(blocks, 8))
        sums = sum_in_threes(blocks).sum(-1)
        for kind, count in ("reduce_sum", 1), ("reduce_mean", x.shape[axis]):

            def build(g, x, kind=kind, axis=axis):
                return getattr(g, kind)(g.transpose(x, [2, 1, 0]), [axis])

            assert_same(emulate(build, chip, x.T, verbatim=True), to_half(sums / count))
