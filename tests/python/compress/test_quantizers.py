"""The quantisers of one matrix, against the plain ways of doing the same."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aneext._compress import quantizers
from plain_quantizers import q4_0

QUANTIZERS = [quantizers.quantize_int8, quantizers.quantize_int4, quantizers.palettize]


def heavy_tailed(rows, columns, seed=0):
    return np.random.default_rng(seed).standard_t(4, (rows, columns)).astype(np.float32) / 20


def error(found, matrix):
    return np.linalg.norm(found.astype("f8") - matrix) / np.linalg.norm(matrix.astype("f8"))


def test_int4_is_closer_than_q4_0_in_as_many_bytes():
    matrix = heavy_tailed(64, 256)
    levels, scales = quantizers.quantize_int4(matrix)
    assert (levels.min(), levels.max()) == (-8, 7)
    assert levels.size / 2 + scales.nbytes == matrix.size / 32 * 18
    assert error(levels * scales.astype("f4").repeat(32, 1), matrix) < 0.98 * error(
        q4_0(matrix), matrix
    )


def test_int8_is_closer_than_scales_from_the_peaks():
    matrix = heavy_tailed(64, 64)
    steps = np.abs(matrix).max(1, keepdims=True) / 127
    levels, scales = quantizers.quantize_int8(matrix)
    assert error(levels * scales.astype("f4"), matrix) < error(
        np.rint(matrix / steps) * steps, matrix
    )


def test_palettes_are_as_close_as_the_best_of_ten_runs_of_k_means():
    from sklearn.cluster import KMeans

    matrix = heavy_tailed(32, 128)
    runs = [KMeans(16, n_init=10, random_state=0).fit(x[:, None]) for x in matrix.reshape(2, -1)]
    indices, palettes = quantizers.palettize(matrix)
    found = palettes[np.arange(32)[:, None] // 16, indices]
    assert np.square(found - matrix).sum() <= sum(run.inertia_ for run in runs)


def test_sixteen_values_are_kept_exactly():
    rng = np.random.default_rng(0)
    values = np.float16([*rng.normal(0, 0.001, 13), -5, 7, 900])
    matrix = rng.choice(values, (16, 64)).astype(np.float32)
    np.testing.assert_array_equal(quantizers.palettize(matrix).expand(), matrix)


def test_int8_keeps_the_digits_of_a_faint_row():
    matrix = heavy_tailed(4, 64) * np.float32([[1], [1e-6], [1e-20], [1]])
    assert max(map(error, quantizers.quantize_int8(matrix).expand(), matrix)) < 0.02


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("quantize", QUANTIZERS)
@pytest.mark.parametrize("peak", [0, 1e-45, 32768, 65504, np.finfo(np.float32).max])
def test_the_ends_of_each_type_stay_finite(quantize, peak):
    matrix = np.float32(np.linspace(-1, 1, 1024).reshape(16, 64) * peak)
    assert np.abs(quantize(matrix).expand().astype("f8") - matrix).max() <= max(peak / 7, 1.5e-45)


@pytest.mark.parametrize("quantize", QUANTIZERS[1:])
def test_a_shape_that_does_not_divide_is_refused(quantize):
    with pytest.raises(ValueError, match="do not divide"):
        quantize(heavy_tailed(24, 48))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(QUANTIZERS), st.integers(-30, 30), st.sets(st.integers(0, 31), max_size=20))
def test_any_magnitude_is_as_close_and_zeros_stay_zeros(quantize, exponent, empty):
    matrix = heavy_tailed(32, 64, len(empty)) * np.float32(10.0**exponent)
    matrix[sorted(empty)] = 0
    found = quantize(matrix).expand()
    assert not found[sorted(empty)].any()
    assert error(found, matrix) < (0.015 if quantize is quantizers.quantize_int8 else 0.15)
