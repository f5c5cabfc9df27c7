"""Ops that only move elements, against NumPy and PyTorch."""

import numpy as np
import pytest
import torch
from hypothesis import given

import aneext
from one_op import assert_same, floats, generators, quick, run_op, some_shape


@quick
@given(generators)
def test_depth_and_space(rng):
    n, c, h, w = some_shape(rng, 4, 4)
    b = int(rng.integers(1, 4))
    deep = floats(rng, (n, c * b * b, h, w))
    shuffled = torch.pixel_shuffle(torch.from_numpy(deep), b).numpy()
    assert_same(run_op("pixel_shuffle", {"x": deep}, upscale_factor=b), shuffled)
    assert_same(run_op("pixel_unshuffle", {"x": shuffled}, downscale_factor=b), deep)
    wide = deep.reshape(n, b, b, c, h, w).transpose(0, 3, 4, 1, 5, 2).reshape(n, c, h * b, w * b)
    assert_same(run_op("depth_to_space", {"x": deep}, block_size=b), wide)
    assert_same(run_op("space_to_depth", {"x": wide}, block_size=b), deep)


@quick
@given(generators)
def test_batch_and_space(rng):
    n, c, h, w = (dim + 2 for dim in some_shape(rng, 4, 4))
    block, margins = rng.integers(1, 4, 2), rng.integers(0, 2, (2, 2))
    x = floats(rng, (n, c, *(block * (h, w) - margins.sum(1))))
    padded = np.pad(x, [(0, 0), (0, 0), *margins])
    batch = np.concatenate(
        [padded[..., i :: block[0], j :: block[1]] for i, j in np.ndindex(*block)]
    )
    assert_same(run_op("space_to_batch", {"x": x}, block_shape=block, paddings=margins), batch)
    assert_same(run_op("batch_to_space", {"x": batch}, block_shape=block, crops=margins), x)


@quick
@given(generators)
def test_sliding_windows(rng):
    x = floats(rng, some_shape(rng))
    axis = int(rng.integers(x.ndim))
    size, stride = int(rng.integers(1, x.shape[axis] + 1)), int(rng.integers(1, 4))
    expected = torch.from_numpy(x).unfold(axis, size, stride).movedim(-1, axis + 1).numpy()
    assert_same(run_op("sliding_windows", {"x": x}, axis=axis, size=size, stride=stride), expected)


@quick
@given(generators)
def test_band_part(rng):
    x = floats(rng, some_shape(rng, 2))
    lower, upper = (int(count) for count in rng.integers(-1, 4, 2))
    expected = np.tril(np.triu(x, -lower if lower >= 0 else -9), upper if upper >= 0 else 9)
    assert_same(run_op("band_part", {"x": x}, lower=lower, upper=upper), expected)


@quick
@given(generators)
def test_reverse_sequence(rng):
    x = floats(rng, some_shape(rng, 2))
    batch, sequence = (int(axis) for axis in rng.permutation(x.ndim)[:2])
    lengths = rng.integers(0, x.shape[sequence] + 1, x.shape[batch]).astype(np.int32)
    expected = x.copy()
    for row, length in zip(np.moveaxis(expected, (batch, sequence), (0, 1)), lengths, strict=True):
        row[:length] = row[:length][::-1].copy()
    options = {"seq_axis": sequence, "batch_axis": batch}
    assert_same(run_op("reverse_sequence", {"x": x, "lengths": lengths}, **options), expected)
    with pytest.raises(aneext.InputError, match="out of range"):
        run_op("reverse_sequence", {"x": x, "lengths": lengths + 6}, **options)


def test_views_are_read_where_they_lie():
    x = floats(np.random.default_rng(0), (2, 6, 4, 8))
    g = aneext.Graph()
    view = g.reverse(g.transpose(g.input("x", x.shape), [0, 3, 1, 2]), [2])
    g.output("cropped", g.crop(view, [1, 2], [0, 1]))
    g.output("shuffled", g.pixel_shuffle(view, 2))
    cropped, shuffled = aneext.compile(g, device="cpu")(x)
    moved = x.transpose(0, 3, 1, 2)[:, :, ::-1].copy()
    assert_same(cropped, moved[:, :, 1:-2, :-1])
    assert_same(shuffled, torch.pixel_shuffle(torch.from_numpy(moved), 2).numpy())
