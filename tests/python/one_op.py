"""Runs a single op on the CPU."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import aneext

quick = settings(derandomize=True, deadline=None, database=None, max_examples=40)
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def compile_op(kind, inputs, **constants):
    g = aneext.Graph()
    values = {name: g.input(name, array.shape, array.dtype) for name, array in inputs.items()}
    results = getattr(g, kind)(**values, **constants)
    for index, result in enumerate(results if isinstance(results, tuple) else [results]):
        g.output(f"y{index}", result)
    return aneext.compile(g, device="cpu")


def run_op(kind, inputs, **constants):
    """`inputs` are fed at run time, so nothing is folded."""
    return compile_op(kind, inputs, **constants)(**inputs)


def floats(rng, shape):
    return rng.standard_normal(shape).astype(np.float32)


def some_shape(rng, least_rank=1, most_rank=4):
    return [int(dim) for dim in rng.integers(1, 6, rng.integers(least_rank, most_rank + 1))]


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    assert np.shape(actual) == np.shape(expected)


def assert_near(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, equal_nan=False)
