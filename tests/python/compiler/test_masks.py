"""A mask acts on the engine as it does in fp32, and nothing else is taken for one."""

import numpy as np
import pytest
import torch

import aneext
from engine_checks import devices, engine_ops, model, normal, on_engine

LOWEST = np.finfo(np.float32).min
KEEP = np.tri(4, dtype=np.float32)
EYE = np.eye(4, dtype=np.float32)


def softmax(x):
    return torch.tensor(np.float32(x)).softmax(-1).nan_to_num().numpy()


def additive(keep, low):
    return np.where(keep, 0, low).astype(np.float32)


def guarded(g, weights):
    return g.select(weights != weights, 0.0, weights)


# Each takes the scores, the flags, the mask as a term, its low value, and the flags as an array.
SPELLINGS = {
    "fed": lambda g, s, keep, mask, low, fixed: s + mask,
    "constant": lambda g, s, keep, mask, low, fixed: additive(fixed, low) + s,
    "twice": lambda g, s, keep, mask, low, fixed: s + mask * 0.25 + additive(fixed, low / 4),
    "filled": lambda g, s, keep, mask, low, fixed: g.select(keep > 0.5, s, low),
    "chosen": lambda g, s, keep, mask, low, fixed: s + g.select(keep < 0.5, low, 0.0),
    "complement": lambda g, s, keep, mask, low, fixed: s + (1.0 - keep) * low,
    "subtracted": lambda g, s, keep, mask, low, fixed: s - (1.0 - keep) * -low,
    "difference": lambda g, s, keep, mask, low, fixed: s + (keep * -low + low),
    "gated": lambda g, s, keep, mask, low, fixed: s + np.full((4, 4), low) * (1.0 - keep),
    "floored": lambda g, s, keep, mask, low, fixed: g.maximum(s + mask, LOWEST),
    "transposed": lambda g, s, keep, mask, low, fixed: g.transpose(
        g.transpose(s, [0, 2, 1]) + g.transpose(mask, [1, 0]), [0, 2, 1]
    ),
    "reshaped": lambda g, s, keep, mask, low, fixed: g.reshape(
        g.reshape(s, [1, 1, 4, 4]) + mask, [1, 4, 4]
    ),
}


def weights_on_engine(spelling, scores, keep, low, attends, guard=lambda g, weights: weights):
    def build(g, q, k, v, flags, mask):
        logits = SPELLINGS[spelling](g, q @ k, flags, mask, np.float32(low), keep)
        weights = guard(g, g.softmax(logits))
        return weights @ v if attends else weights

    feed = {"q": scores[None], "k": EYE[None], "v": EYE[None]}
    return on_engine(build, "M4", **feed, flags=keep, mask=additive(keep, low))[0][0]


@pytest.mark.parametrize("attends", [False, True])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_hidden_key_gets_no_weight_whatever_its_score(spelling, attends):
    scores = np.where(KEEP, normal(4, 4), 30000).astype(np.float32)
    scores[0, 0] = -30000
    y = weights_on_engine(spelling, scores, KEEP, -1e9, attends)
    assert (y[KEEP == 0] == 0).all()
    np.testing.assert_allclose(y, softmax(scores + additive(KEEP, -np.inf)), atol=3e-3)


@pytest.mark.parametrize("attends", [False, True])
@pytest.mark.parametrize("low", [-20000, -1e5, LOWEST])
@pytest.mark.parametrize("spelling", ["fed", "constant", "complement", "chosen"])
def test_a_row_that_is_low_throughout_gives_what_fp32_gives(spelling, low, attends):
    """That is the softmax of the scores, until the mask is so low that they are rounded away."""
    scores, keep = normal(4, 4), np.tri(4, k=-1, dtype=np.float32)
    y = weights_on_engine(spelling, scores, keep, low, attends, guarded)
    np.testing.assert_allclose(y, softmax(scores + additive(keep, low)), atol=5e-3)


@pytest.mark.parametrize("is_fed", [False, True])
def test_a_row_that_is_low_throughout_keeps_its_bias(is_fed):
    def build(g, x, fed, mask):
        return g.softmax(x @ EYE + ((fed if is_fed else bias) + mask))

    x, bias, mask = normal(4, 4), normal(4, 4, seed=1), additive(np.tri(4, k=-1), -20000)
    y, _ = on_engine(build, x=x, fed=bias, mask=mask)
    np.testing.assert_allclose(y, softmax(x + bias + mask), atol=3e-3)


@pytest.mark.parametrize("width", [4, 40])
def test_only_a_row_of_minus_infinity_is_zeros(width):
    low = np.float32([[-np.inf] * 4, [-1e9] * 4, [-np.inf, -1e9] * 2, [-20000, -20016] * 2])
    mask, x, w = np.tile(low, width // 4), normal(4, 4, scale=0.5), normal(4, width, scale=0.5)
    y, _ = on_engine(lambda g, x, m: guarded(g, g.softmax(x @ w + m)), x=x, m=mask)
    np.testing.assert_allclose(y, softmax(x @ w + mask), atol=3e-3)


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"emulate": "M4", "guard": False}])
def test_two_finite_masks_can_add_up_to_minus_infinity(options):
    x, mask = normal(4, 4), additive(np.tri(4, k=-1), LOWEST)
    g = model(lambda g, x: guarded(g, g.softmax(x @ EYE + mask + mask)), x=x)
    expected = softmax(x + np.where(mask, -np.inf, 0))
    np.testing.assert_allclose(aneext.compile(g, **options)(x), expected, atol=3e-3)


@pytest.mark.parametrize("mask", [KEEP > 0, additive(KEEP, -np.inf)])
def test_scores_that_no_product_bounds_are_hidden_too(mask):
    x = np.where(KEEP, -60000, 60000).astype(np.float32)
    y, _ = on_engine(lambda g, x, mask: g.masked_softmax(x, mask), x=x, mask=mask)
    np.testing.assert_allclose(y, KEEP / KEEP.sum(-1, keepdims=True), atol=1e-3)


def test_masks_that_cancel_are_computed_whole():
    x, rest = normal(4, 4), np.where(EYE, 0, -1e9).astype(np.float32)
    g = model(lambda g, x, keep: g.softmax(x @ EYE + (keep * 1e9 + rest)), x=x, keep=KEEP)
    keep = KEEP - EYE
    y = aneext.compile(g, emulate="M4", guard=False)(x, keep)
    np.testing.assert_allclose(y, softmax(x + (keep * np.float32(1e9) + rest)), atol=3e-3)


def test_a_low_term_of_a_log_sum_exp_is_not_cut_off():
    x, alpha = normal(4, 4), normal(4, 4, scale=10) - np.float32(15000)
    y, _ = on_engine(lambda g, x, a: g.reduce_log_sum_exp(x @ EYE + a, [1]), x=x, a=alpha)
    np.testing.assert_allclose(y, np.logaddexp.reduce(x + alpha, 1), rtol=1e-3)


@pytest.mark.parametrize("factor", [50000, -50000, 1e5, -1e6])
def test_a_large_factor_beside_scores_keeps_its_value(factor):
    x, tiny = normal(4, 4), EYE * np.float32(2**-14 if abs(factor) < 1e6 else 2**-19)
    y, _ = on_engine(lambda g, x, t: g.softmax(t * float(factor) + x @ EYE), x=x, t=tiny)
    np.testing.assert_allclose(y, softmax(tiny * factor + x), atol=3e-3)


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_a_mask_is_prepared_once_and_costs_one_pass_over_the_scores(dtype):
    def build(layers):
        def stack(g, x, mask):
            for _ in range(layers):
                x = g.attention(x, x, x, mask)
            return x

        report = aneext.check(model(stack, x=normal(1, 3, 5, 8), mask=np.ones((1, 5), dtype)))
        assert devices(report) == ["ane"]
        lines = [line for line in report.mil.splitlines() if "[1, 3, 5, 5]>" in line.split("=")[0]]
        return len(lines), engine_ops(report)["reduce_min"]

    assert build(3) == (3 * len(["matmul", "mask", "softmax"]), 1)


MINUS_INFINITY = np.float16(-np.inf)


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"emulate": "M1", "guard": False}])
@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("attends", [False, True])
def test_zero_times_the_infinite_factor_of_a_mask_is_zero(attends, is_fed, options):
    def build(g, x, keep):
        mask = (1.0 - (keep if is_fed else g.constant(KEEP, "float16"))) * MINUS_INFINITY
        weights = g.softmax(g.matmul(x, x, False, True) + g.reshape(mask, [1, 4, 4]))
        return weights @ x if attends else weights

    x = normal(1, 4, 4, scale=0.5)
    feed = {"x": x.astype(np.float16), "keep": KEEP.astype(np.float16)}
    expected = softmax(x @ x.swapaxes(1, 2) + additive(KEEP, -np.inf))
    y = aneext.compile(model(build, **feed), **options)(**feed)
    np.testing.assert_allclose(y, expected @ x if attends else expected, atol=3e-3)


@pytest.mark.parametrize(
    ("dtype", "build"),
    [
        (np.float16, lambda g, x: x * MINUS_INFINITY),
        (np.float16, lambda g, x: g.softmax(g.tanh(x * MINUS_INFINITY))),
        (np.float32, lambda g, x: g.softmax(x * np.float32(-np.inf))),
    ],
)
def test_zero_times_any_other_infinity_is_nan(dtype, build):
    x = np.zeros(2, dtype)
    assert np.isnan(aneext.compile(model(build, x=x), device="cpu")(x)).all()
