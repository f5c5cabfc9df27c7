"""Reductions, softmax and norms, on operands that lie in any order."""

import numpy as np
import pytest

from cpu_programs import assert_close, assert_same, normal, run

REDUCTIONS = {
    "reduce_sum": np.sum,
    "reduce_mean": np.mean,
    "reduce_max": np.max,
    "reduce_min": np.min,
    "reduce_prod": np.prod,
    "reduce_l1_norm": lambda x, **k: np.sum(abs(x), **k),
    "reduce_l2_norm": lambda x, **k: np.sum(x * x, **k) ** 0.5,
    "reduce_sum_square": lambda x, **k: np.sum(x * x, **k),
    "reduce_log_sum": lambda x, **k: np.log(np.sum(x, **k)),
    "reduce_log_sum_exp": lambda x, **k: np.log(np.sum(np.exp(x), **k)),
}
ORDERS = [(0, 1, 2), (2, 0, 1), (1, 2, 0)]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("kind", REDUCTIONS)
def test_reductions_over_every_set_of_axes(kind, order):
    x = 1 + normal(3, 70, 11) / 50
    cases = [(a, k) for a in [(0,), (1,), (-1,), (0, 1), (0, 2), (0, 1, 2)] for k in (False, True)]
    results = run(lambda g, x: tuple(getattr(g, kind)(x.transpose(order), *c) for c in cases), x)
    for actual, (axes, keep) in zip(results, cases, strict=True):
        expected = REDUCTIONS[kind](x.transpose(order).astype(float), axis=axes, keepdims=keep)
        assert_close(actual, expected, 2e-5)


@pytest.mark.parametrize("kind", ["reduce_sum", "reduce_max", "reduce_min", "reduce_prod"])
def test_integer_reductions_are_exact(kind):
    x = (normal(4, 9) * (70 if kind == "reduce_prod" else 1e7)).astype(np.int32)
    expected = REDUCTIONS[kind](x, axis=0).astype(np.int32)
    assert_same(run(lambda g, x: getattr(g, kind)(x, [0]), x), expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_long_sums_keep_their_precision(axis):
    x = np.moveaxis(np.full((400_000, 2), 0.1, np.float32), 0, axis)
    assert_close(run(lambda g, x: g.reduce_mean(x, [axis]), x, threads=2), [0.1, 0.1], 1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_keep_nan_and_take_the_first_of_equals(axis):
    x = np.round(normal(45, 45))
    x[3, 40] = x[20, 7] = x[20, 9] = np.nan
    results = run(
        lambda g, x: (
            g.reduce_max(x, [axis]),
            g.reduce_min(x, [axis]),
            g.reduce_argmax(x, axis),
            g.reduce_argmin(x, axis),
        ),
        x,
    )
    for actual, reference in zip(results, [np.max, np.min, np.argmax, np.argmin], strict=True):
        np.testing.assert_array_equal(actual, reference(x, axis))


def test_an_empty_axis_sums_to_zero():
    assert_same(run(lambda g, x: g.reduce_sum(x, [1]), normal(2, 0, 3)), np.zeros((2, 3), "f4"))


def test_log_sum_exp_and_softmax_do_not_overflow():
    x = np.array([[1000, 1000, -np.inf], [-np.inf] * 3], np.float32)
    total, shares = run(lambda g, x: (g.reduce_log_sum_exp(x, [1]), g.softmax(x)), x)
    assert_close(total, [1000 + np.log(2), -np.inf])
    assert_close(shares, [[0.5, 0.5, 0], [np.nan] * 3])


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax(axis, order):
    x = normal(5, 130, 37) * 4
    powers = np.exp(x.transpose(order).astype(float))
    actual = run(lambda g, x: g.softmax(x.transpose(order), axis), x, threads=2)
    assert_close(actual, powers / powers.sum(axis, keepdims=True), 1e-6)


def standardized(x, axes):
    x = x.astype(float)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("axes", [(2,), (1,), (0, 2), (1, 2)])
def test_layer_norm_far_from_zero(axes, order):
    x = normal(6, 35, 10) + 300
    shape = x.transpose(order).shape
    gamma, beta = (normal(*(shape[a] for a in axes), seed=s) for s in (1, 2))
    spread = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    expected = standardized(x.transpose(order), axes) * gamma.reshape(spread) + beta.reshape(spread)
    actual = run(lambda g, x: g.layer_norm(x.transpose(order), axes, gamma, beta), x)
    assert_close(actual, expected, 5e-4)


def test_channel_norms():
    x = normal(2, 5, 4, 9)
    mean, variance, gamma, beta = (abs(normal(5, seed=seed)) for seed in range(4))
    fixed, fed, instance, l2, local = run(
        lambda g, x, v: (
            g.batch_norm(x, mean, variance, gamma, beta),
            g.batch_norm(x, mean, v),
            g.instance_norm(x, gamma, beta),
            g.l2_norm(x),
            g.local_response_norm(x, 3, 0.5, 0.75, 2.0),
        ),
        x,
        variance,
    )
    mean, variance, gamma, beta = (a[:, None, None] for a in (mean, variance, gamma, beta))
    assert_close(fed, (x - mean) / np.sqrt(variance + 1e-5))
    assert_close(fixed, fed * gamma + beta)
    assert_close(instance, standardized(x, (2, 3)) * gamma + beta)
    assert_close(l2, x / np.sqrt((x * x).sum((1, 2, 3), keepdims=True) + 1e-6))
    squares = np.pad(x * x, [(0, 0), (1, 1), (0, 0), (0, 0)])
    assert_close(local, x / (2 + 0.5 / 3 * sum(squares[:, i : i + 5] for i in range(3))) ** 0.75)
