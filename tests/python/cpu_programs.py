"""Small CPU programs from functions of graph values."""

import numpy as np

import aneext


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def build(function, *arrays, **options):
    """Compiles `function(g, *inputs)`, which gives a value or a tuple, for inputs like `arrays`."""
    g = aneext.Graph()
    results = function(g, *(g.input(f"x{i}", a.shape, a.dtype) for i, a in enumerate(arrays)))
    for i, result in enumerate(results if isinstance(results, tuple) else [results]):
        g.output(f"y{i}", result)
    return aneext.compile(g, **{"device": "cpu", **options})


def run(function, *arrays, **options):
    return build(function, *arrays, **options)(*arrays)


def working_ops(program, *arrays):
    """The kinds of the ops that do any work in a run, after fusion."""
    entries = program.profile(dict(zip(program.inputs, arrays, strict=True))).entries
    return [entry.op for entry in entries if entry.kind == "op"]


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
