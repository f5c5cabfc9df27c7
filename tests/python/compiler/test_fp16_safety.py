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
    # A score that is replaced by a number of fp16 needs no rewrite.
    assert ("R35" in rules(report)) == ((form, huge) != ("selected", -65504))
    assert "inf" not in report.mil.replace("buildInfo", "")
    assert_close(y, softmax(q @ q.T + mask), 0.005)


MASK_SPELLINGS = {
    "complement": lambda keep, huge: (1.0 - keep) * -huge,
    "negative complement": lambda keep, huge: (keep - 1.0) * huge,
    "difference": lambda keep, huge: keep * huge - huge,
    "sum": lambda keep, huge: keep * huge + -huge,
}


@pytest.mark.parametrize("huge", [1e5, 1e9])
@pytest.mark.parametrize("spelling", MASK_SPELLINGS)
@pytest.mark.parametrize("scores_are_fed", [False, True])
def test_every_spelling_of_a_mask_masks(scores_are_fed, spelling, huge):
    x, keep = normal(6, 6, scale=0.5), np.tri(6, dtype=np.float32)

    def build(g, x, keep):
        scores = x if scores_are_fed else g.matmul(x, x)
        return g.softmax(scores + MASK_SPELLINGS[spelling](keep, huge))

    g = model(build, x=x, keep=keep)
    expected = softmax(np.where(keep, x if scores_are_fed else x @ x, -np.inf))
    assert_close(aneext.compile(g, emulate="M4", guard=False)(x, keep), expected, 0.005)
    if "complement" in spelling or not scores_are_fed:
        assert devices(aneext.check(g)) == ["ane"]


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
    assert "R64" in rules(report)
    assert_close(y, softmax(scores) @ values, 0.002)


LONG_ATTENTION = {
    "plain": lambda g, s, v: g.matmul(g.softmax(s), v),
    "transposed": lambda g, s, v: g.transpose(
        g.matmul(v, g.softmax(g.transpose(s, [0, 2, 1]), 1), transpose_x=True), [0, 2, 1]
    ),
    "reshaped": lambda g, s, v: g.matmul(g.reshape(g.softmax(g.reshape(s, [6, -1])), s.shape), v),
    "einsum": lambda g, s, v: g.transpose(
        g.einsum(
            [g.transpose(v, [2, 0, 1]), g.softmax(g.transpose(s, [2, 0, 1]), 0)], "chw,whu->chu"
        ),
        [1, 2, 0],
    ),
}


@pytest.mark.parametrize("form", LONG_ATTENTION)
@pytest.mark.parametrize("size", [0.05, 10000])
def test_long_attention_has_values_of_any_size(form, size):
    scores, values = normal(2, 3, 1500), normal(2, 1500, 8, scale=size)
    values[1] = np.abs(values[1]).max()
    y, _ = on_engine(LONG_ATTENTION[form], "M4", s=scores, v=values)
    for got, expected in zip(y, softmax(scores) @ values, strict=True):
        assert relative_error(got, expected) < 0.005


# Each takes the weights, and gives with NumPy what it gives in a graph.
USES_OF_A_SOFTMAX = {
    "with a factor": lambda p, v, fixed: (p @ v) / 64.0,
    "constant values": lambda p, v, fixed: p @ fixed,
    "one constant matrix": lambda p, v, fixed: p @ fixed[0],
    "some rows": lambda p, v, fixed: p[:, :1] @ v,
    "without a sink": lambda p, v, fixed: p[:, :, 1:] @ v[:, 1:],
    "a vector of weights": lambda p, v, fixed: p[0, 0] @ v,
    "a vector of values": lambda p, v, fixed: p @ v[0, :, 0],
}


@pytest.mark.parametrize("use", USES_OF_A_SOFTMAX)
def test_a_long_softmax_keeps_its_small_weights_in_any_product(use):
    scores, values = normal(2, 3, 1500), normal(2, 1500, 8, scale=0.3)
    product = USES_OF_A_SOFTMAX[use]
    y, _ = on_engine(lambda g, s, v: product(g.softmax(s), v, values), s=scores, v=values)
    assert relative_error(y, product(softmax(scores), values, values)) < 0.005


def test_a_long_softmax_keeps_its_small_weights_in_a_layer():
    scores, weight, bias = normal(3, 1500), normal(8, 1500, scale=0.3), normal(8, scale=0.01)
    y, _ = on_engine(lambda g, s: g.linear(g.softmax(s), weight, bias), s=scores)
    assert relative_error(y, softmax(scores) @ weight.T + bias) < 0.005


def test_a_softmax_along_another_axis_is_not_scaled_up():
    scores, values = np.zeros((300, 300), np.float32), np.full((300, 2), 16, np.float32)
    scores[:, 0] = 20
    y, _ = on_engine(lambda g, s, v: g.matmul(g.softmax(s), v, True), s=scores, v=values)
    assert_close(y, softmax(scores).T @ values, 0.002)


@pytest.mark.parametrize("size", [2.0**-14, 1, 20000])
def test_a_product_that_only_copies_or_sums_keeps_small_values(size):
    x = (normal(4, 200) * size).clip(-65000, 65000).astype(np.float16).astype(np.float32)
    order = np.random.default_rng(0).permutation(200).astype(np.int32)
    y, _ = on_engine(lambda g, x: g.gather(x, order, 1), x=x)
    np.testing.assert_array_equal(y, x[:, order])
    y, _ = on_engine(lambda g, x: g.cumsum(x, 1), x=x / 32)
    assert relative_error(y, x.cumsum(1) / 32) < 0.01

    def write(g, cache, rows, at):
        return g.slice_update(g.relu(cache), rows, at, at + np.int32([4, 200]))

    feed = {"cache": np.zeros((9, 200), np.float32), "rows": x, "at": np.int32([3, 0])}
    g = aneext.Graph()
    ports = {name: g.input(name, value.shape, value.dtype) for name, value in feed.items()}
    g.output("y", write(g, **ports))
    program = aneext.compile(g, emulate="M1", guard=False)
    assert program.placement[-1].reason.startswith("emulates")
    np.testing.assert_array_equal(program(**feed)[3:7], x)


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
    assert_close(aneext.compile(g, emulate="M1", guard=False)(ids), expected, 0.002)


def test_rotary_angles_are_computed_from_exact_positions():
    positions, x = np.int32([[4097], [30001]]), normal(2, 3)
    frequencies = np.float32([[1, 0.1, 0.01]])
    g = model(
        lambda g, p, x: g.relu(x) * g.sin(g.matmul(g.cast(p, "fp32"), frequencies)),
        p=positions,
        x=x,
    )
    y = aneext.compile(g, emulate="M4", guard=False)(positions, x)
    assert_close(y, x.clip(0) * np.sin(positions * frequencies), 0.003)


def test_bytes_are_converted_at_the_port():
    x = np.arange(256, dtype=np.uint8)
    y, _ = on_engine(lambda g, x: g.cast(x, "fp32") / 255.0, x=x)
    assert_close(y, x / 255, 0.001)


def test_a_large_factor_of_the_logits_is_no_mask():
    x, bias = np.float32([2**-13, 0]), np.float32([0, 1])
    y, _ = on_engine(lambda g, x: g.softmax(x * 50000.0 + bias), x=x)
    assert_close(y, softmax(x * 50000 + bias), 0.002)


def test_a_shift_of_all_the_logits_is_no_mask():
    y, _ = on_engine(lambda g, x: g.reduce_log_sum_exp(x - 40000.0), x=np.float32([1, 0]))
    assert y == pytest.approx(-40000, abs=32)


def test_a_guard_against_nan_stays_where_no_mask_is_bounded():
    def build(g, x, rows):
        weights = g.softmax(g.gather(x, rows))
        return [g.select(g.not_equal(weights, weights), 0.0, weights), g.relu(x[:1])]

    feed = {"x": np.float32([[1, 1], [-np.inf, -np.inf]]), "rows": np.int32([1, 0])}
    y, _ = aneext.compile(model(build, **feed), emulate="M4", guard=False)(**feed)
    assert y.tolist() == [[0, 0], [0.5, 0.5]]


def test_a_norm_keeps_an_epsilon_that_is_fed():
    feed = {"x": np.float32([1, 0]), "epsilon": np.float32(3)}
    g = model(lambda g, x, epsilon: g.rsqrt(g.reduce_sum(x * x), epsilon), **feed)
    assert aneext.compile(g, emulate="M4", guard=False)(**feed) == 0.5
    assert aneext.check(g).findings[-1].rule == "R3"


def test_a_product_takes_only_one_of_its_factors():
    x, weight = np.float32([0.125, 0.125]), np.full((1, 2), 1024, np.float32)
    y, _ = on_engine(lambda g, x: g.linear(x, weight) / 64.0 / 64.0, x=x)
    assert y.tolist() == [0.0625]


def relative_error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def test_a_factor_stays_behind_a_layer_of_ordinary_weights():
    x, weight = normal(8, 96, scale=0.1), normal(96, 8, scale=0.1)
    y, _ = on_engine(lambda g, x: g.matmul(x, weight) / 64.0, x=x)
    assert relative_error(y, x @ weight / 64) < 0.002


@pytest.mark.parametrize("size", [0.03, 0.3, 10, 200])
def test_a_mean_of_many_products_has_both_range_and_precision(size):
    x = normal(8, 4096, scale=size)
    y, _ = on_engine(lambda g, x: g.matmul(x, x, transpose_y=True) / 4096.0, x=x)
    assert relative_error(y, x @ x.T / 4096) < 0.002


@pytest.mark.parametrize("sizes", [(0.003, 1), (2000, 1), (0.002, 10000), (10000, 0.002)])
@pytest.mark.parametrize("kind", ["matmul", "linear", "conv"])
def test_a_factor_moves_only_as_far_as_the_operands_need(kind, sizes):
    x, weight = normal(6, 512, scale=sizes[0]), normal(4, 512, scale=sizes[1])
    bias = normal(4, scale=sizes[0] * sizes[1])
    builds = {
        "matmul": lambda g, x, w: g.matmul(x, w, False, True) / 100.0 + bias / 100,
        "linear": lambda g, x, w: g.linear(x, weight, bias) / 100.0,
        "conv": lambda g, x, w: (g.conv(x[..., None], weight[..., None], bias) / 100.0)[..., 0],
    }
    y, _ = on_engine(builds[kind], x=x, w=weight)
    assert relative_error(y, (x @ weight.T + bias) / 100) < 0.005


def test_a_tiny_factor_or_divisor_is_no_epsilon():
    y, _ = on_engine(lambda g, x: x * 1e-9, x=np.float32([60000, 1]))
    np.testing.assert_allclose(y, [6e-5, 0], atol=1e-7)
    x = np.float32([1e-6])
    y = aneext.compile(model(lambda g, x: x / 1e-10, x=x), emulate="M1", guard=False)(x)
    np.testing.assert_allclose(y, [1e4], rtol=1e-6)


def test_what_follows_a_constant_outside_fp16_stays_on_the_cpu():
    x, weight = np.float32([1, 2]), np.eye(2, dtype=np.float32)
    g = model(lambda g, x: g.linear((x + 1e6) * 1e-3, weight), x=x)
    assert devices(aneext.check(g)) == ["cpu", "ane"]
    assert aneext.compile(g, emulate="M4", guard=False)(x).tolist() == [1000, 1000]


def test_float_ids_are_compared_exactly():
    def build(g, ids):
        return [g.relu(g.gather(normal(50300, 1), g.cast(ids, "int32"))), g.equal(ids, 50256.0)]

    ids = np.float32([50256, 50257, 50250])
    _, is_padding = aneext.compile(model(build, ids=ids), emulate="M4", guard=False)(ids)
    assert is_padding.tolist() == [True, False, False]


def test_a_position_that_a_float_state_counts_passes_2048():
    g = aneext.Graph()
    state = g.state("position", (1,), "float32")
    position = g.read_state(state)
    g.write_state(state, position + 1.0)
    g.output("y", g.relu(g.gather(normal(3000), g.cast(position, "int32"))))
    request = aneext.compile(g, emulate="M4", guard=False).request()
    request.states["position"][...] = 2048
    request.run()
    assert request.states["position"][0] == 2049


@pytest.mark.parametrize("form", ["select", "gather"])
def test_positions_stay_exact_when_they_are_chosen_from(form):
    def build(g, x, positions, keep, order):
        angles = g.cast(positions, "fp32")
        chosen = g.select(keep, angles, 0.0) if form == "select" else g.gather(angles, order)
        return x * g.sin(chosen)

    feed = {
        "x": np.float32([1, 1]),
        "positions": np.int32([4097, 4099]),
        "keep": np.array([True, True]),
        "order": np.int32([0, 1]),
    }
    y = aneext.compile(model(build, **feed), emulate="M4", guard=False)(**feed)
    assert_close(y, np.sin([4097, 4099]), 0.001)


@pytest.mark.parametrize("epsilon", [1e-12, 1e-8, 1e-7])
@pytest.mark.parametrize("spelled_out", [False, True])
def test_a_layer_norm_keeps_an_epsilon_that_fp16_cannot_hold(spelled_out, epsilon):
    def build(g, x):
        if not spelled_out:
            return g.layer_norm(x, [-1], epsilon=epsilon)
        centered = x - g.reduce_mean(x, [-1], True)
        return centered / g.sqrt(g.reduce_mean(centered * centered, [-1], True) + epsilon)

    x = normal(6, 64) * np.float32([[0], [1e-4], [1e-3], [0.1], [3], [10000]])
    y, _ = on_engine(build, "M4", x=x)
    for row, wanted in zip(y, torch.layer_norm(torch.tensor(x), [64], eps=epsilon), strict=True):
        assert_close(row, wanted, 0.003)


@pytest.mark.parametrize("is_fed", [False, True])
def test_a_mask_after_a_norm_is_not_its_beta(is_fed):
    x, weight, mask = normal(3, 4), normal(4, 4), np.float32([0, 0, -1e9, 0])

    def build(g, x, fed):
        return g.softmax(g.layer_norm(g.linear(x, weight), [-1]) + (fed if is_fed else mask))

    y, _ = on_engine(build, x=x, fed=mask if is_fed else mask * 0)
    assert_close(
        y, softmax(torch.layer_norm(torch.tensor(x @ weight.T), [4]).numpy() + mask), 0.005
    )
