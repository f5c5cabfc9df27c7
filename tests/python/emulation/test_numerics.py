"""The engines' reported arithmetic, on programs as written."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given

import aneext
from emulated import CHIPS, emulate, half
from one_op import assert_near, assert_same, generators, quick

INF = np.inf
as_written = functools.partial(emulate, verbatim=True)
every_chip = pytest.mark.parametrize("chip", CHIPS)


def dot_by_conv(g, x, weight):
    kernel = weight.reshape(1, -1, 1, 1)
    return g.reshape(g.conv(g.reshape(x, [x.shape[0], -1, 1, 1]), kernel), [-1])


DOTS = {
    "matmul": lambda g, x, weight: g.matmul(x, weight),
    "linear": lambda g, x, weight: g.reshape(g.linear(x, weight[None]), [-1]),
    "conv": dot_by_conv,
}
every_dot = pytest.mark.parametrize("kind", DOTS)


def dot(kind, chip, rows, weight):
    return as_written(lambda g, x: DOTS[kind](g, x, half(weight)), chip, rows)


@every_chip
def test_r28_each_result_is_rounded_but_a_dot_product_only_once(chip):
    assert_same(as_written(lambda g, x: x + 0.75 + 0.75, chip, [2048]), [2048])
    assert_same(dot("matmul", chip, np.ones((1, 16000)), np.ones(16000)), [16000])


@every_chip
@every_dot
def test_r29_dot_products_have_half_the_range(chip, kind):
    rows = [[16376, 16376], [16384, 16384], [-16384, -16384]]
    assert_same(dot(kind, chip, rows, [1, 1]), [32752, INF, -INF])


@every_chip
def test_r29_other_ops_have_the_full_range(chip):
    assert_same(as_written(lambda g, x: x + x, chip, [30000]), [60000])
    assert_same(as_written(lambda g, x: g.reduce_sum(x), chip, [30000, 30000]), 60000)
    assert_same(dot("conv", chip, [[30000]], [2]), [60000])


@every_dot
def test_r29_on_m1_a_partial_sum_overflows_for_good(kind):
    rows = [[20000, 20000, -20000], [20000, -20000, 20000]]
    assert_same(dot(kind, "M1", rows, [1, 1, 1]), [INF, 20000])
    assert_same(dot(kind, "M5", rows, [1, 1, 1]), [20000, 20000])


@quick
@given(generators)
def test_r29_partial_sums_in_any_layout(rng):
    rows, depth, columns = (int(size) for size in rng.integers(2, 5, 3))
    x = rng.integers(-2, 3, (*rng.choice([1, 2], rng.integers(3)), rows, depth)) * 4096.0
    y = rng.integers(-2, 3, (*rng.choice([1, 2], rng.integers(3)), depth, columns)) * 1.0
    sums = np.cumsum(x[..., None] * y[..., None, :, :], -2)
    over = np.abs(sums) >= 32768
    first = np.take_along_axis(sums, over.argmax(-2)[..., None, :], -2)[..., 0, :]
    expected = np.where(over.any(-2), np.copysign(INF, first), x @ y)
    flips = [bool(flag) for flag in rng.integers(2, size=2)]
    x, y = (half(m.swapaxes(-1, -2) if flip else m) for m, flip in zip((x, y), flips, strict=True))
    assert_same(as_written(lambda g, x, y: g.matmul(x, y, *flips), "M1", x, y), expected)
    assert_same(as_written(lambda g, y: g.matmul(x, y, *flips), "M1", y), expected)


@every_chip
def test_r30_sums_of_integers_are_exact_to_2048(chip):
    rows = np.arange(2049) < np.array([[2047], [2049]])
    assert_same(as_written(lambda g, x: g.reduce_sum(x, [1]), chip, rows), [2047, 2050])


@every_chip
@pytest.mark.parametrize(
    ("build", "x", "expected"),
    [
        (lambda g, x: x * 1, [np.nan], [INF]),
        (lambda g, x: g.minimum(x, 3), [np.nan], [3]),
        (lambda g, x: x - x, [INF], [0]),
        (lambda g, x: x * 0, [INF], [0]),
        (lambda g, x: g.sqrt(x), [-4], [0]),
        (lambda g, x: g.log(x), [-4, 0], [0, -45440]),
        (lambda g, x: 1 / x, [-0.0], [INF]),
        (lambda g, x: g.inverse(x, 0), [-0.0], [INF]),
        (lambda g, x: g.softmax(x), [-INF, -INF], [0, 0]),
    ],
)
def test_r31_nan_never_comes_out(chip, build, x, expected):
    assert_same(as_written(build, chip, x), expected)


def test_r31_holds_for_every_elementwise_op():
    special = half([-INF, -65504, -2, -0.0, 0, 0.5, 65504, INF, np.nan])
    tested = 0
    for kind, parameters in aneext._core.op_table().items():
        names = [name for name, required, _ in parameters if required]
        if not set(names) <= {"x", "y", "alpha", "beta"}:
            continue
        g = aneext.Graph()
        operands = {
            name: g.input(name, (1, 9, 9), "float16") if name in "xy" else 0.0 for name in names
        }
        try:
            result = getattr(g, kind)(**operands)
        except aneext.CompileError:
            continue
        if kind in ("identity", "non_zero", "random_categorical", "topk"):
            continue
        g.output("result", result)
        grids = dict(zip("xy", np.meshgrid(special, special), strict=True))
        inputs = {name: grids[name][None] for name in names if name in "xy"}
        program = aneext.compile(g, emulate="M2", verbatim=True)
        assert not np.isnan(program(**inputs)).any(), kind
        tested += 1
    assert tested > 70


@every_dot
def test_r32_m1_flushes_subnormals_in_dot_products(kind):
    tiny = 2.0**-20
    for chip, expected in ("M1", 0), ("M5", 2.0**-10):
        assert_same(dot(kind, chip, [[tiny, 0]], [1024, 1]), [expected])
        # Not its weights: the recorded convolution on M1 needs five subnormal ones.
        assert_same(dot(kind, chip, [[1024, 0]], [tiny, 1]), [2.0**-10])
        assert_same(as_written(lambda g, x: x * 1024, chip, [tiny]), [2.0**-10])


@pytest.mark.parametrize(("kind", "worst"), [("sigmoid", 0.0034), ("tanh", 0.0017)])
def test_r33_activations_are_tables_with_the_reported_errors(kind, worst):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    exact = getattr(torch.nn.functional, kind)(torch.from_numpy(x).double()).numpy()
    error = np.abs(as_written(lambda g, x: getattr(g, kind)(x), "M1", x) - exact).max()
    assert 0.9 * worst < round(error, 4) <= worst


@pytest.mark.parametrize(
    ("build", "exact", "worst"),
    [
        (lambda g, x: g.exp2(x), np.exp2, 0.001),
        (lambda g, x: g.exp(x), np.exp, 0.006),
        (lambda g, x: g.inverse(x, 0), np.reciprocal, 0.0012),
        (lambda g, x: g.sqrt(x), np.sqrt, 0.0012),
        (lambda g, x: g.rsqrt(x, 0), lambda x: x**-0.5, 0.002),
    ],
)
def test_r66_tables_of_one_period_serve_every_magnitude(build, exact, worst):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64))
    normal = (np.abs(expected) >= 2.0**-14) & (np.abs(expected) < 65000)
    error = np.abs(as_written(build, "M4", x[normal]) / expected[normal] - 1).max()
    assert 2.0**-11 < error < worst


@every_chip
def test_r34_exp_and_squares_overflow_but_softmax_does_not(chip):
    assert_same(np.isinf(as_written(lambda g, x: g.exp(x), chip, [11.08, 11.1])), [False, True])
    assert_same(as_written(lambda g, x: x * x, chip, [255, 256]), [65024, INF])
    assert_near(as_written(lambda g, x: g.softmax(x), chip, [1000, 1000]), [0.5, 0.5])


def test_the_rules_hold_inside_blocks():
    def build(g, x):
        return g.while_loop(lambda v: g.reduce_max(v) > 5, lambda v: g.softplus(v + x), [x])[0]

    assert_same(as_written(build, "M4", [6]), [0])
