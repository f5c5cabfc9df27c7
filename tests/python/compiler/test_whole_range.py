"""Rewrites over the whole range of fp16, where an absolute tolerance would hide small results."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import aneext
from engine_checks import devices, model, on_engine

EVERY = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
EVERY = EVERY[~np.isnan(EVERY)]
FINITE = EVERY[np.isfinite(EVERY)].reshape(62, 1024)
# Shuffled, so that each value has neighbours of every size.
MIXED = np.random.default_rng(0).permutation(np.resize(EVERY, 1 << 16))
each_chip = pytest.mark.parametrize("chip", ["M1", "M4"])


@each_chip
@pytest.mark.parametrize(
    ("kind", "function", "reach", "tolerance"),
    [
        ("softplus", lambda x: np.logaddexp(x, 0), np.inf, 0.008),
        # One step of fp16 in the largest arguments moves these by 0.8%.
        ("sinh", np.sinh, 11.77, 0.01),
        ("cosh", np.cosh, 11.77, 0.01),
        ("asin", np.arcsin, 1, 0.008),
        ("acos", np.arccos, 1, 0.008),
        ("atanh", np.arctanh, 1, 0.004),
        ("tan", np.tan, 3, 0.008),
    ],
)
def test_a_function_keeps_its_relative_accuracy(kind, function, reach, tolerance, chip):
    x = np.where(abs(FINITE) <= reach, FINITE, 0)
    y, _ = on_engine(lambda g, x: getattr(g, kind)(x), chip, x=x)
    with np.errstate(divide="ignore"):
        expected = function(x.astype(np.float64))
    np.testing.assert_allclose(y, expected, rtol=tolerance, atol=2**-21)


@each_chip
@pytest.mark.parametrize("factor", [2, 1.5])
def test_nearest_upsampling_copies_every_value(chip, factor):
    x = MIXED.reshape(1, 64, 32, 32)
    y, _ = on_engine(lambda g, x: g.upsample_nearest_neighbor(x, factor, factor), chip, x=x)
    expected = functional.interpolate(torch.tensor(x).float(), scale_factor=factor)
    np.testing.assert_array_equal(y, expected)


@each_chip
def test_a_gather_by_product_copies_every_value(chip):
    x = MIXED.reshape(256, 256)
    order = np.random.default_rng(0).permutation(256).astype(np.int32)
    y, _ = on_engine(lambda g, x: g.gather(x, order), chip, x=x)
    np.testing.assert_array_equal(y, x[order])


@each_chip
def test_bilinear_upsampling_keeps_each_size_and_spoils_no_neighbour(chip):
    sizes = 2.0 ** np.arange(-14, 16).reshape(1, -1, 1, 1)
    x = (np.random.default_rng(0).uniform(1, 1.99, (1, 30, 8, 8)) * sizes).astype(np.float16)

    def upsampled(image):
        options = {"scale_factor": 1.5, "mode": "bilinear", "align_corners": True}
        return functional.interpolate(torch.tensor(image).double(), **options).numpy()

    x[..., 0, 0] = -np.inf
    y, _ = on_engine(lambda g, x: g.upsample_bilinear(x, 1.5, 1.5), chip, x=x)
    expected = np.where(upsampled(np.isinf(x)) > 0, -np.inf, upsampled(np.nan_to_num(x)))
    np.testing.assert_allclose(y, expected, rtol=0.004)


@each_chip
def test_a_running_sum_is_not_spoiled_by_what_comes_later(chip):
    x = np.float16([[1e-6, 3e-5, 0.01, 7, 50000, np.inf, -9, 1]])
    y, _ = on_engine(lambda g, x: g.cumsum(x, axis=1), chip, x=x)
    np.testing.assert_allclose(y, x.astype(np.float64).cumsum(1), rtol=0.001)


@each_chip
def test_rows_written_at_a_run_time_position_keep_every_value(chip):
    def build(g, x, rows, at):
        updated = g.slice_update(x, rows, at, at + np.int32(rows.shape))
        # The CPU alone would write an output that nothing reads.
        return g.maximum(updated, updated)

    rows = MIXED.reshape(256, 256)
    inputs = {"x": np.ones((300, 256), np.float16), "rows": rows, "at": np.int32([7, 0])}
    g = model(build, **inputs)
    assert devices(aneext.check(g, chip)) == ["cpu", "ane"]
    expected = inputs["x"].copy()
    expected[7:263] = rows
    np.testing.assert_array_equal(aneext.compile(g, emulate=chip, guard=False)(**inputs), expected)
