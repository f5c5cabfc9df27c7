"""Norms of rows whose mean is far larger than their spread."""

import numpy as np
import pytest

import aneext

NORMS = {
    "layer_norm": lambda g, x: g.layer_norm(x, [2, 3]),
    "instance_norm": lambda g, x: g.instance_norm(x),
}


def normalized(kind, x):
    g = aneext.Graph()
    g.output("y", NORMS[kind](g, g.input("x", x.shape)))
    return aneext.compile(g, device="cpu")(x)


@pytest.mark.parametrize("kind", NORMS)
@pytest.mark.parametrize("size", [27, 300])
def test_a_level_row_becomes_zeros(kind, size):
    x = np.tile(np.float32([123.675, -1000.1, 12345.678]).reshape(1, 3, 1, 1), (size, size))
    np.testing.assert_array_equal(normalized(kind, x), 0)


@pytest.mark.parametrize("kind", NORMS)
def test_a_faint_mark_on_a_level_row(kind):
    x = np.full((1, 1, 300, 300), 123.675, np.float32)
    x[..., :30, :] += 0.125
    exact = x.astype(np.float64)
    expected = (exact - exact.mean()) / np.sqrt(exact.var() + 1e-5)
    # The mean is still an fp32, so it can be half a unit in the last place away.
    bound = np.spacing(x.max()) / exact.std()
    np.testing.assert_allclose(normalized(kind, x), expected, rtol=0, atol=bound)
