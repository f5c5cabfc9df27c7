"""Models that were written for fp32 keep their answers in fp16."""

import numpy as np
import pytest
import torch

import aneext
from engine_checks import devices, model, normal, on_engine, rules
from random_graphs import assert_close

HUGE = [-np.inf, np.finfo(np.float32).min, -1e9, -65504.0]


def softmax(x):
    return torch.tensor(x).softmax(-1).numpy()


NORMS = {
    "rsqrt": lambda g, x: x * g.rsqrt(g.reduce_mean(x * x, [-1], True) + 1e-5),
    "sqrt": lambda g, x: x / g.sqrt(1e-5 + g.reduce_mean(g.pow(x, 2.0), [-1], True)),
    "pow": lambda g, x: x * g.pow(g.reduce_sum(g.square(x), [-1], True) / x.shape[-1] + 1e-5, -0.5),
}


@pytest.mark.parametrize("form", NORMS)
@pytest.mark.parametrize("width", [64, 20000])
def test_a_hand_built_norm_holds_from_zero_to_the_top_of_fp16(form, width):
    x = normal(6, width) * np.float32([[0], [1e-4], [0.01], [1], [300], [10000]])
    x[3, 0] = 60000
    y, report = on_engine(NORMS[form], x=x)
    assert "R44" in rules(report)
    expected = x / np.sqrt((x.astype(np.float64) ** 2).mean(-1, keepdims=True) + 1e-5)
    for row, wanted in zip(y, expected, strict=True):
        assert_close(row, wanted, 0.003)


def test_a_magnitude_of_two_parts():
    a, b = np.float32([[3e-4, 3, 30000], [4e-4, 4, 40000]])
    y, _ = on_engine(lambda g, a, b: g.sqrt(a * a + b * b), a=a, b=b)
    np.testing.assert_allclose(y, [5e-4, 5, 50000], rtol=0.003)


def test_a_very_wide_layer_norm():
    x = normal(2, 12000) * np.float32([[1], [3000]])
    x[0, 0] = 5000
    y, _ = on_engine(lambda g, x: g.layer_norm(x, axes=[-1]), "M5", x=x)
    for row, wanted in zip(y, torch.layer_norm(torch.tensor(x), [12000]), strict=True):
        assert_close(row, wanted, 0.003)


@pytest.mark.parametrize("huge", HUGE)
@pytest.mark.parametrize("form", ["constant", "fed", "computed", "selected"])
def test_a_mask_stays_finite(form, huge):
    q, keep = normal(6, 8), np.tri(6, dtype=np.float32)
    mask = np.where(keep, 0, huge).astype(np.float32)

    def build(g, q, fed):
        scores = g.matmul(q, q, transpose_y=True)
        if form == "selected":
            return g.softmax(g.select(g.greater(fed, 0.5), scores, np.float32(huge)))
        if form == "computed":
            return g.softmax(scores + (1.0 - fed) * np.float32(huge))
        return g.softmax(scores + (mask if form == "constant" else fed))

    y, report = on_engine(build, q=q, fed=mask if form == "fed" else keep)
    assert "R35" in rules(report)
    assert "inf" not in report.mil.replace("buildInfo", "")
    assert_close(y, softmax(q @ q.T + mask), 0.005)


def test_a_row_that_is_masked_whole_gives_no_nan():
    q, mask = normal(2, 8), np.float32([[0, 0], [HUGE[1], HUGE[1]]])
    y, _ = on_engine(lambda g, q, m: g.softmax(g.matmul(q, q, transpose_y=True) + m), q=q, m=mask)
    assert_close(y.sum(-1), [1, 1])


def test_an_input_that_is_more_than_a_mask_must_fit_fp16():
    q, mask = normal(2, 8), np.float32([[0, HUGE[1]], [0, 0]])

    def build(g, q, m):
        return [g.softmax(g.matmul(q, q, transpose_y=True) + m), g.tanh(m)]

    with pytest.raises(aneext.InputError, match="does not fit"):
        on_engine(build, q=q, m=mask)


def test_large_values_that_are_no_mask_stay_as_they_are():
    x = np.float32([-20000, -20016])
    (shifted, _), _ = on_engine(lambda g, x: [y := x + np.float32(-40000), g.softmax(y)], x=x)
    assert shifted.tolist() == [-60000, -60032]
    y, _ = on_engine(lambda g, x, b: g.softmax(x + b), x=x, b=np.zeros(2, np.float32))
    assert_close(y, softmax(x))


def test_long_attention_keeps_its_small_weights_on_m1():
    scores, values = np.zeros((2, 4000), np.float32), np.ones((4000, 2), np.float32)
    scores[:, 0], values[0] = 10, 0
    y, report = on_engine(lambda g, s, v: g.matmul(g.softmax(s), v), s=scores, v=values)
    assert "R32" in rules(report)
    assert_close(y, softmax(scores) @ values, 0.002)


def test_hand_built_softmax_and_its_logarithms():
    def build(g, x):
        total = g.reduce_sum(exponentials := g.exp(x), [-1], True)
        return [exponentials / total, g.log(total), g.log(g.softmax(x))]

    x = normal(3, 10, scale=15)
    (probabilities, total, logarithms), _ = on_engine(build, x=x)
    assert_close(probabilities, softmax(x), 0.002)
    assert_close(total, torch.tensor(x).logsumexp(-1, True), 0.002)
    assert_close(logarithms, torch.tensor(x).log_softmax(-1), 0.002)


@pytest.mark.parametrize(("factor", "size"), [(1e-7, 30000), (3e6, 0.01)])
def test_a_factor_outside_fp16(factor, size):
    x = np.float32([size, -size / 3]).astype(np.float16).astype(np.float32)
    for build in (lambda g, x: x * factor, lambda g, x: x / (1 / factor)):
        np.testing.assert_allclose(on_engine(build, x=x)[0], x * factor, rtol=0.002)


def test_limits_outside_fp16_saturate():
    x = normal(8)
    y, _ = on_engine(lambda g, x: g.minimum(g.clip(x, 0.0, 3.4e38), 1e9), x=x)
    assert y.tolist() == x.clip(0).tolist()


def test_any_other_constant_outside_fp16_keeps_its_op_on_the_cpu():
    report = aneext.check(model(lambda g, x: x + 1e6, x=normal(4)))
    assert [(finding.verdict, finding.rule) for finding in report.findings] == [("cpu", "R28")]


def test_batch_norm_with_a_variance_outside_fp16():
    x, variance = normal(2, 2, 3, scale=1000), np.float32([1e6, 4e6])
    y, _ = on_engine(lambda g, x: g.batch_norm(x, np.zeros(2, np.float32), variance), x=x)
    assert_close(y, x / np.sqrt(variance)[:, None], 0.002)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_token_ids_never_pass_through_fp16(dtype):
    table, weight = normal(50000, 4), normal(4, 4)
    ids = np.array([[2049, 49999], [4097, 30001]], dtype)

    def build(g, ids):
        as_floats = g.reshape(g.transpose(g.cast(ids, "fp32"), [1, 0]), [4]) - 1.0
        return g.linear(g.gather(table, g.cast(as_floats, "int32")), weight)

    g = model(build, ids=ids)
    assert devices(aneext.check(g, "M1")) == ["cpu", "ane"]
    expected = table[ids.T.ravel().astype(int) - 1] @ weight.T
    assert_close(aneext.compile(g, emulate="M1")(ids), expected, 0.002)


def test_rotary_angles_are_computed_from_exact_positions():
    positions, x = np.int32([[4097], [30001]]), normal(2, 3)
    frequencies = np.float32([[1, 0.1, 0.01]])
    g = model(
        lambda g, p, x: g.relu(x) * g.sin(g.matmul(g.cast(p, "fp32"), frequencies)),
        p=positions,
        x=x,
    )
    y = aneext.compile(g, emulate="M4")(positions, x)
    assert_close(y, x.clip(0) * np.sin(positions * frequencies), 0.003)


def test_bytes_are_converted_at_the_port():
    x = np.arange(256, dtype=np.uint8)
    y, _ = on_engine(lambda g, x: g.cast(x, "fp32") / 255.0, x=x)
    assert_close(y, x / 255, 0.001)
