"""Each reported fault appears with `verbatim=True`, and is cured without."""

import numpy as np
import pytest
import torch

import aneext
from emulated import CHIPS, emulate, half
from one_op import assert_near, assert_same

INF = np.inf


def on(*chips):
    return pytest.mark.parametrize("chip", chips)


def both(build, chip, *inputs):
    """The wrong result and the cured one."""
    return [emulate(build, chip, *inputs, verbatim=verbatim) for verbatim in (True, False)]


def cured_failure(rule, build, chip, *inputs):
    with pytest.raises(
        aneext.CompileError, match=rf"{chip} engine is reported to fail.*\({rule}\)"
    ):
        emulate(build, chip, *inputs, verbatim=True)
    return emulate(build, chip, *inputs, verbatim=False)


def noise(*shape):
    return half(np.random.default_rng(0).standard_normal(shape)).astype(np.float64)


@on(*CHIPS)
@pytest.mark.parametrize(
    "build", [lambda g, x: x, lambda g, x: g.reshape(x, [1, 3])], ids=["bare", "reshaped"]
)
def test_r9_an_output_that_is_an_input(chip, build):
    assert_same(cured_failure("R9", build, chip, [[1, -2, 3]]), [[1, -2, 3]])


@on(*CHIPS)
def test_r19_a_square_before_a_nonlinearity(chip):
    def build(g, x):
        return g.tanh(g.square(x))

    x = noise(2, 65)
    assert_near(cured_failure("R19", build, chip, x), np.tanh(x**2), 3e-3)
    assert_near(emulate(build, chip, x[:, :64], verbatim=True), np.tanh(x[:, :64] ** 2), 3e-3)


@on(*CHIPS)
def test_r19_a_reduction_times_zero(chip):
    assert_same(cured_failure("R19", lambda g, x: g.reduce_sum(x, [1]) * 0, chip, [[1, 2]]), [0])


@on("M1", "M2")
def test_r19_a_wide_scale_between_reshapes(chip):
    x, scale = noise(1, 1024), half(np.linspace(1, 2, 1024))

    def build(g, x):
        return g.reshape(g.reshape(x, [1, 1024, 1, 1]) * scale.reshape(1, -1, 1, 1), [1, 1024])

    assert_near(cured_failure("R19", build, chip, x), x * scale, 1e-3)
    assert_near(emulate(build, "M4", x, verbatim=True), x * scale, 1e-3)


@on("M2", "M5")
def test_r19_a_very_wide_layer_norm(chip):
    x = noise(1, 10240)
    cured = cured_failure("R19", lambda g, x: g.layer_norm(x, [-1]), chip, x)
    assert_near(cured, (x - x.mean()) / x.std(), 5e-3)


@on("M1", "M2", "M4", "M5")
def test_r29_a_product_overflows_before_its_scale(chip):
    wrong, cured = both(lambda g, q, k: g.matmul(q, k) * 0.125, chip, [[128, 128]], [[128], [128]])
    assert_same(wrong, [[INF]])
    assert_same(cured, [[4096]])


@on("M4")
def test_r35_attention_ignores_its_mask(chip):
    mask = half([[0, -INF], [0, 0]])

    def build(g, q, k, v):
        return g.scaled_dot_product_attention(q, k, v, mask)

    alike = np.ones((1, 1, 2, 4))
    wrong, cured = both(build, chip, alike, alike, [[[[2], [10]]]])
    assert_same(wrong.ravel(), [6, 6])
    assert_same(cured.ravel(), [2, 6])


@on(*CHIPS)
def test_r36_log_sum_exp_collapses(chip):
    x = np.repeat([[7.6], [7.65], [100]], 32, 1)
    wrong, cured = both(lambda g, x: g.reduce_log_sum_exp(x, [1]), chip, x)
    assert_near(wrong, [11.066, 0, 0], 1e-3)
    assert_near(cured, [11.066, 11.116, 103.466], 1e-3)


@on("M4", "M5")
def test_r37_softplus_collapses(chip):
    wrong, cured = both(lambda g, x: g.softplus(x), chip, [0, 10.3, 10.5, 50])
    assert_near(wrong, [0.693, 10.3, 0, 0], 1e-3)
    assert_near(cured, [0.693, 10.3, 10.5, 50], 1e-3)


@on("M4", "M5")
def test_r37_breaks_mish(chip):
    wrong, cured = both(lambda g, x: x * g.tanh(g.softplus(x)), chip, [11, 20])
    assert_same(wrong, [0, 0])
    assert_same(cured, [11, 20])


@on("M1", "M3", "M4")
def test_r38_silu_is_off_near_zero(chip):
    wrong, cured = both(lambda g, x: g.silu(x), chip, [0, 0.05])
    right = 0.05 / (1 + np.exp(-0.05))
    assert wrong[0] == half(-0.001704)  # the middle knot of Apple's table
    assert abs(wrong[1] / right - 1) > 0.05
    assert cured[0] == 0
    assert cured[1] / right == pytest.approx(1, abs=0.002)


@on("M5")
@pytest.mark.parametrize("factor", [half(-1.206), half([[-1.206]])], ids=["scalar", "1x1"])
@pytest.mark.parametrize(
    ("kind", "rounded"),
    [("floor", [11, -4, 2, -12]), ("ceil", [12, -3, 3, -11]), ("round", [11, -4, 2, -11])],
)
def test_r39_a_scale_after_rounding_is_dropped(chip, kind, rounded, factor):
    x = [[11.2265625, -3.7, 2.25, -11.226]]
    wrong, cured = both(lambda g, x: getattr(g, kind)(x) * factor, chip, x)
    assert_same(wrong, [rounded])
    assert_near(cured, np.array([rounded]) * -1.206, 1e-3)


@on("M5")
def test_r40_round_is_off_by_one(chip):
    wrong, cured = both(lambda g, x: g.round(x), chip, [1023, 1024, 1025, -2047, 1.25])
    assert_same(wrong, [1023, 1025, 1026, -2048, 1])
    assert_same(cured, [1023, 1024, 1025, -2047, 1])


@on("M5")
def test_r40_ties_go_away_from_zero(chip):
    wrong, cured = both(lambda g, x: g.round(x), chip, [0.5, 1.5, 2.5, -2.5])
    assert_same(wrong, [1, 2, 3, -3])
    assert_same(cured, [0, 2, 2, -2])


SLICES = {
    "by_index": lambda g, x: x[:, 1:],
    "by_size": lambda g, x: g.slice_by_size(x, [0, 1], [2, 3]),
}


@on("M1", "M2", "M3")
@pytest.mark.parametrize("how", SLICES)
def test_r41_a_slice_inside_a_row_overflows(chip, how):
    wrong, cured = both(SLICES[how], chip, [[0, 4094, 4096, -5000]] * 2)
    assert_same(wrong, [[4094, INF, -INF]] * 2)
    assert_same(cured, [[4094, 4096, -5000]] * 2)


@on("M1", "M2", "M3")
def test_r42_joined_slices_give_wrong_elements(chip):
    x = np.arange(12).reshape(2, 6)
    wrong, cured = both(lambda g, x: g.concat([x[:, 4:], x[:, 1:3]], 1), chip, x)
    # The report does not say which elements come back; the emulation loses the offsets.
    assert_same(wrong, [[0, 1, 0, 1], [6, 7, 6, 7]])
    assert_same(cured, [[4, 5, 1, 2], [10, 11, 7, 8]])


def int8_product(g, x):
    weight = g.constexpr_affine_dequantize(np.array([[1, 2]], np.int8), np.int8(0), half(0.5), 0)
    return g.matmul(x, weight, transpose_y=True)


@on("M1", "M2", "M5")
def test_r43_int8_weights_overflow_with_large_activations(chip):
    wrong, cured = both(int8_product, chip, [[4094, 1], [4100, 1]])
    assert_same(wrong, [[2048], [INF]])
    assert_same(cured, [[2048], [half(2051)]])


@on(*CHIPS)
@pytest.mark.parametrize(
    "square", [lambda g, x: x * x, lambda g, x: g.pow(x, 2)], ids=["mul", "pow"]
)
def test_r44_a_hand_built_norm_overflows(chip, square):
    def build(g, x):
        return x * g.rsqrt(g.reduce_mean(square(g, x), [-1], True) + 1e-5)

    wrong, cured = both(build, chip, [[255, 0, 0, 0], [256, 0, 0, 0], [3e4, -3e4, 3e4, 3e4]])
    assert_near(wrong, [[2, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]], 2e-3)
    assert_near(cured, [[2, 0, 0, 0], [2, 0, 0, 0], [1, -1, 1, 1]], 2e-3)


@on(*CHIPS)
def test_r60_a_run_time_kernel_with_a_batch(chip):
    def build(g, x, weight):
        return g.conv(x, weight)

    x, weight = noise(2, 3, 5, 5), noise(4, 3, 2, 2)
    expected = torch.conv2d(torch.from_numpy(x), torch.from_numpy(weight)).numpy()
    assert_near(cured_failure("R60", build, chip, x, weight), expected, 5e-3)
    assert_near(emulate(build, chip, x[:1], weight, verbatim=True), expected[:1], 5e-3)


@pytest.mark.parametrize(
    ("chips", "build", "x", "expected"),
    [
        (["M4", "M5"], SLICES["by_index"], [[0, 5000]], [[5000]]),
        (["M4", "M5"], lambda g, x: g.concat([x[2:], x[1:2]], 0), [1, 2, 3], [3, 2]),
        (["M1", "M2"], lambda g, x: x[1:, :1], [[0, 0], [5000, 0]], [[5000]]),
        (["M1", "M2"], lambda g, x: g.concat([x[2:], x[:2]], 0), [1, 2, 3], [3, 1, 2]),
        (["M1", "M4"], lambda g, x: g.round(x) * 2, [1024, 2.5], [2048, 4]),
        (["M5"], lambda g, x: g.floor(x) * half([2, 2]) + 1, [1.5, 2.5], [3, 5]),
        (["M1", "M2"], lambda g, x: g.softplus(x), [50], [50]),
        (["M4"], int8_product, [[5000, 0]], [[2500]]),
    ],
)
def test_a_fault_needs_its_chip_and_its_trigger(chips, build, x, expected):
    for chip in chips:
        assert_same(emulate(build, chip, x, verbatim=True), expected)
