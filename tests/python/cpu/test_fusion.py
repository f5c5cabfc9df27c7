"""Fused ops give NumPy's answers, and what only resembles a pattern is left alone."""

import math

import numpy as np
import pytest

from cpu_programs import assert_close, build, normal, working_ops

ATTENTION = "scaled_dot_product_attention"


class Numpy:
    """The few methods of `Graph` that the spellings below use."""

    erf = staticmethod(np.vectorize(math.erf))
    tanh, sqrt, square, select, tile = np.tanh, np.sqrt, np.square, np.where, np.tile
    select, tile = staticmethod(select), staticmethod(tile)

    def relu(self, x):
        return np.maximum(x, 0)

    def sigmoid(self, x):
        return 1 / (1 + np.exp(-x))

    def rsqrt(self, x, epsilon):
        return (x + epsilon) ** -0.5

    def reduce_mean(self, x, axes, keep_dims):
        return x.mean(tuple(axes), keepdims=keep_dims)

    def softmax(self, x, axis=-1):
        powers = np.exp(x - x.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)

    def linear(self, x, weight, bias=0):
        return x @ weight.T + bias

    def conv(self, x, weight, bias=None):
        y = np.einsum("nchw,oc->nohw", x, weight[:, :, 0, 0])
        return y if bias is None else y + bias[:, None, None]

    def batch_norm(self, x, *channels):
        mean, variance, gamma, beta = (c[:, None, None] for c in channels)
        return (x - mean) / np.sqrt(variance + 1e-5) * gamma + beta


def check(spelling, *arrays, tolerance=2e-5):
    """Compares with NumPy, and gives the ops that ran."""
    program = build(spelling, *arrays)
    with np.errstate(invalid="ignore"):
        expected = spelling(Numpy(), *(a if a.dtype == bool else a.astype(float) for a in arrays))
    actual = program(*arrays)
    if not isinstance(expected, tuple):
        actual, expected = [actual], [expected]
    for one, wanted in zip(actual, expected, strict=True):
        assert_close(one, wanted, tolerance)
    return [op for op in working_ops(program, *arrays) if op != "output"]


SLOPE = math.sqrt(2 / math.pi)
W, B = normal(12, 12, seed=3), normal(12, seed=4)


@pytest.mark.parametrize(
    ("spelling", "fused"),
    [
        (lambda g, x: x * (g.erf(x / 2**0.5) + 1) * 0.5, "gelu"),
        (lambda g, x: (0.5 + 0.5 * g.erf(0.5**0.5 * x)) * x, "gelu"),
        (lambda g, x: 0.5 * x * (1 + g.tanh(SLOPE * (x + 0.044715 * x**3))), "gelu"),
        (lambda g, x: 0.5 * x * (1 + g.tanh(x * SLOPE * (1 + 0.044715 * x * x))), "gelu"),
        (lambda g, x: x * g.sigmoid(1.702 * x), "gelu"),
        (lambda g, x: g.sigmoid(x) * x, "silu"),
        (lambda g, x: x * (g.erf(x / 1.4) + 1) * 0.5, "elementwise_chain"),
        (lambda g, x: x * (g.erf(x / 2**0.5) + 1), "elementwise_chain"),
        (lambda g, x: x * g.sigmoid(x + 1), "elementwise_chain"),
    ],
)
def test_activations(spelling, fused):
    assert check(spelling, normal(7, 12) * 2) == [fused]


def mean(g, x, axis=-1):
    return g.reduce_mean(x, [axis], True)


def layer_norm(g, x, axis=-1):
    centered = x - mean(g, x, axis)
    return centered / g.sqrt(mean(g, centered**2, axis) + 1e-3)


@pytest.mark.parametrize(
    ("spelling", "fused"),
    [
        (lambda g, x: layer_norm(g, x) * B + W[0], ["layer_norm"]),
        (lambda g, x: layer_norm(g, x, 0) * B[:, None], ["layer_norm"]),
        (lambda g, x: layer_norm(g, x, 0) * B, ["layer_norm", "mul"]),
        (lambda g, x: (layer_norm(g, x) + B) * B, ["layer_norm", "mul"]),
        (lambda g, x: x * g.rsqrt(mean(g, x**2) + 0.5, 0.25) * B, ["rms_norm"]),
        (lambda g, x: 1 / g.sqrt(mean(g, x * x) + 0.5) * x, ["rms_norm"]),
        (lambda g, x: x * (mean(g, g.square(x)) + 0.5) ** -0.5, ["rms_norm"]),
    ],
)
def test_norms(spelling, fused):
    assert check(spelling, normal(12, 12) + 1) == fused


@pytest.mark.parametrize(
    "spelling",
    [
        lambda g, x: x * g.sqrt(mean(g, x**2) + 0.5),
        lambda g, x: x / g.sqrt(g.reduce_mean(x**2, [-1], False) + 0.5),
        lambda g, x: (x - mean(g, x)) / g.sqrt(mean(g, x**2)),
    ],
)
def test_what_is_not_a_norm(spelling):
    assert "reduce_mean" in check(spelling, normal(12, 12) + 1)


def test_an_fp16_norm_does_not_overflow():
    x = (normal(3, 12) * 9000).astype(np.float16)
    check(lambda g, x: x * g.rsqrt(mean(g, x**2), 1e-3), x, tolerance=2e-3)


@pytest.mark.parametrize(
    ("spelling", "fused"),
    [
        (lambda g, x: g.relu(x + (g.linear(x, W, B) + B)), ["linear"]),
        (lambda g, x: g.tanh((x.reshape(24, 12) @ W).reshape(2, 12, 12) + B + x), ["matmul"]),
        (lambda g, x: g.sigmoid(x @ x + x), ["matmul"]),
        (lambda g, x: g.relu(g.linear(x, W)) + x, ["linear", "add"]),
        (lambda g, x: g.linear(x, W) + B[:, None], ["linear", "add"]),
        (lambda g, x: g.linear(x[:1], W) + x, ["linear", "add"]),
        (lambda g, x: (x @ W).reshape(2, 24, 6) + B[:6], ["matmul", "add"]),
        (lambda g, x: x @ B + B, ["matmul", "add"]),
        (lambda g, x: (y := g.linear(x, W), g.relu(y)), ["linear", "relu"]),
    ],
)
def test_epilogues(spelling, fused):
    assert check(spelling, normal(2, 12, 12)) == fused


@pytest.mark.parametrize(
    ("dtype", "fused"), [("float32", ["conv"]), ("float16", ["conv", "elementwise_chain"])]
)
def test_batch_norm_folds_only_into_weights_that_lose_nothing(dtype, fused):
    weight = W.astype(dtype)[:, :, None, None]
    bias, *channels = (abs(normal(12, seed=seed, dtype=dtype)) + 0.5 for seed in range(5))

    def block(g, x):
        return g.relu(g.batch_norm(g.conv(x, weight, bias), *channels) * bias[:, None, None] + x)

    x = normal(2, 12, 5, 12, dtype=dtype)
    assert check(block, x, tolerance=2e-5 if dtype == "float32" else 4e-3) == fused


def keys(k):
    return k.transpose(0, 1, 3, 2)


def guarded(g, weights):
    return g.select(weights != weights, 0.0, weights)


def repeated(g, x):
    return g.tile(x[:, :2].reshape(2, 2, 1, 9, 8), [1, 1, 2, 1, 1]).reshape(2, 4, 9, 8)


def cycled(g, x):
    return g.tile(x[:, :2], [1, 2, 1, 1])


SEEN = np.tril(np.ones((9, 9), bool), -1)  # The first query sees nothing.
LOWEST = float(np.finfo(np.float32).min)


def mask(filler):
    return np.where(SEEN, 0, filler).astype(np.float32)


@pytest.mark.parametrize(
    "spelling",
    [
        lambda g, q, k, v: g.softmax(q @ keys(k) / 3) @ v,
        lambda g, q, k, v: g.softmax(mask(LOWEST) + (q * 0.5) @ (keys(k) * 0.7)) @ v,
        lambda g, q, k, v: g.softmax(q @ keys(k) + mask(-np.inf)) @ v,
        lambda g, q, k, v: guarded(g, g.softmax(q @ keys(k) + mask(-np.inf))) @ v,
        lambda g, q, k, v: g.softmax(g.select(SEEN, q @ keys(k) * 0.3, LOWEST) + B[:9]) @ v,
        lambda g, q, k, v: g.softmax(q @ keys(repeated(g, k))) @ repeated(g, v),
        lambda g, q, k, v: g.softmax(q @ keys(k[:, :1])) @ v[:, :1],
        lambda g, q, k, v: g.softmax(q[0] @ k[0].transpose(0, 2, 1)) @ v[0],
        lambda g, q, k, v: (
            g.softmax(q @ k.reshape(8, 9, 8).transpose(0, 2, 1).reshape(2, 4, 8, 9)) @ v
        ),
    ],
)
def test_attention(spelling):
    ops = check(spelling, *(normal(2, 4, 9, 8, seed=seed) for seed in range(3)))
    assert ops in ([ATTENTION], ["elementwise_chain", ATTENTION])  # The chain adds two masks.


@pytest.mark.parametrize(
    "spelling",
    [
        lambda g, q, k, v: g.softmax(g.select(np.arange(9) != 2, q @ keys(k), -np.inf)) @ v,
        lambda g, q, k, v: g.softmax(g.select(np.arange(9) == 2, LOWEST, q @ keys(k)) + B[:9]) @ v,
        lambda g, q, k, v: guarded(g, g.softmax(k @ keys(q))) @ v,
    ],
)
@pytest.mark.parametrize("spoiler", [np.nan, np.inf])
def test_fused_attention_hides_what_its_selects_hide(spelling, spoiler):
    q, k, v = (normal(2, 4, 9, 8, seed=seed) for seed in range(3))
    k[:, :, 2, 0] = spoiler
    assert check(spelling, q, k, v)[-1] == ATTENTION


@pytest.mark.parametrize(
    "spelling",
    [
        lambda g, q, k, v: g.softmax(q @ keys(k), -2) @ v,
        lambda g, q, k, v: g.softmax((q @ keys(k) + mask(-2)) * 0.5) @ v,
        lambda g, q, k, v: g.softmax(g.select(SEEN, q @ keys(k), -2.0)) @ v,
        lambda g, q, k, v: g.softmax(q @ keys(k) * -1) @ v,
        lambda g, q, k, v: g.softmax(q @ keys(cycled(g, k))) @ cycled(g, v),
        lambda g, q, k, v: g.softmax(q @ keys(repeated(g, k))) @ v,
        lambda g, q, k, v: g.softmax(q @ keys(k[:1])) @ v,
        lambda g, q, k, v: g.softmax(q @ k.reshape(2, 4, 8, 9)) @ v,
        lambda g, q, k, v: (p := g.softmax(q @ keys(k)), p @ v),
    ],
)
def test_near_misses_of_attention(spelling):
    check(spelling, *(normal(2, 4, 9, 8, seed=seed) for seed in range(3)))
