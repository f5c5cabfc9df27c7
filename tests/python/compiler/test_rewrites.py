"""Ops that the engine lacks, against NumPy and PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import aneext
from emulated import CHIPS
from engine_checks import engine_ops, model, normal, on_engine, rules
from random_graphs import assert_close

UNIT = np.linspace(-0.98, 0.98, 99).astype(np.float16).astype(np.float32)


@pytest.mark.parametrize(
    ("kind", "function", "reach"),
    [
        ("sin", np.sin, 40),
        ("cos", np.cos, 40),
        ("tan", np.tan, 1),
        ("asin", np.arcsin, 1),
        ("acos", np.arccos, 1),
        ("sinh", np.sinh, 4),
        ("cosh", np.cosh, 4),
        ("atanh", np.arctanh, 1),
        ("square", np.square, 4),
    ],
)
def test_a_missing_function_is_built_from_others(kind, function, reach):
    x = (UNIT * reach).astype(np.float16).astype(np.float32)
    y, report = on_engine(lambda g, x: getattr(g, kind)(x), x=x)
    assert kind not in engine_ops(report)
    assert_close(y, function(x), 0.003)


def test_sine_is_native_from_m3_and_certain_from_m4():
    reports = [aneext.check(model(lambda g, x: g.sin(x), x=UNIT), chip) for chip in CHIPS]
    assert ["sin" in engine_ops(report) for report in reports] == [False, False, True, True, True]
    verdicts = ["rewritten", "rewritten", "uncertain", "accepted", "accepted"]
    assert [report.verdict for report in reports] == verdicts


def test_gelu_beats_the_engines_table():
    x = UNIT * 4
    y, _ = on_engine(lambda g, x: g.gelu(x), x=x)
    assert np.abs(y - functional.gelu(torch.tensor(x)).numpy())[abs(x) < 1].max() < 0.002
    large, _ = on_engine(lambda g, x: g.gelu(x), x=np.float32([-60000, -300, 300, 60000]))
    assert large.tolist() == [0, 0, 300, 60000]


def test_mod_and_floor_div_follow_numpy_where_the_quotient_rounds_up():
    x = np.float32([7, -7, 7, -7, 2047, 6.5, 1535])
    y = np.float32([3, 3, -3, -3, 1024, 2, 3])
    (rest, quotient), _ = on_engine(lambda g, x, y: [g.mod(x, y), g.floor_div(x, y)], x=x, y=y)
    assert rest.tolist() == np.mod(x, y).tolist()
    assert quotient.tolist() == np.floor_divide(x, y).tolist()


def test_logic_has_bool_ports():
    a, b = np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool)

    def build(g, a, b):
        return [g.logical_and(a, b), g.logical_or(a, b), g.logical_xor(a, b), g.logical_not(a)]

    results, _ = on_engine(build, a=a, b=b)
    assert {result.dtype for result in results} == {np.dtype(bool)}
    np.testing.assert_array_equal(results, [a & b, a | b, a ^ b, ~a])


def test_a_product_keeps_signs_and_zeros():
    x = normal(3, 7) + 0.5
    x[1, 2] = 0
    y, _ = on_engine(lambda g, x: g.reduce_prod(x, axes=[1]), x=x)
    assert_close(y, x.prod(1), 0.003)


def test_lookups_and_sums_reach_the_top_of_fp16():
    x = np.zeros(100, np.float32)
    x[[0, 50]] = 40000, 20000
    order = np.random.default_rng(0).permutation(100).astype(np.int32)
    (sums, picked), _ = on_engine(lambda g, x: [g.cumsum(x), g.gather(x, order)], x=x)
    assert sums.tolist() == x.cumsum().tolist()
    assert picked.tolist() == x[order].tolist()


@pytest.mark.parametrize("chip", ["M1", "M4"])
@pytest.mark.parametrize("factor", [2, 1.5])
def test_bilinear_upsampling(chip, factor):
    x = normal(2, 3, 4, 6)
    y, report = on_engine(lambda g, x: g.upsample_bilinear(x, factor, factor), chip, x=x)
    assert ("upsample_bilinear" in engine_ops(report)) == (chip == "M4" and factor == 2)
    options = {"scale_factor": factor, "mode": "bilinear", "align_corners": True}
    assert_close(y, functional.interpolate(torch.tensor(x), **options), 0.002)


@pytest.mark.parametrize(
    ("image", "kernel", "options"),
    [
        ((1, 3, 28, 28), (4, 3, 14, 14), {"stride": 14}),
        ((2, 3, 64, 64), (4, 3, 32, 32), {"stride": 32}),
        ((1, 1, 1, 640), (6, 1, 1, 256), {"stride": 128}),
        ((1, 1, 1, 900), (6, 1, 1, 400), {"stride": 20}),
        ((1, 4, 1, 50), (4, 1, 1, 31), {"groups": 4, "padding": (0, 15)}),
        ((1, 2, 70, 40), (2, 2, 31, 17), {"dilation": 2, "stride": 3}),
    ],
)
def test_a_large_kernel(image, kernel, options):
    x, weight = normal(*image), normal(*kernel, scale=0.05)
    before, left = options.get("padding", (0, 0))

    def build(g, x):
        return g.conv(
            x,
            weight,
            strides=[options.get("stride", 1)] * 2,
            dilations=[options.get("dilation", 1)] * 2,
            groups=options.get("groups", 1),
            pad_type="custom",
            pad=[before, before, left, left],
        )

    y, report = on_engine(build, x=x)
    assert "R26" in rules(report)
    assert_close(y, functional.conv2d(torch.tensor(x), torch.tensor(weight), **options), 0.003)


@pytest.mark.parametrize("batch", [1, 3])
def test_kernels_that_are_fed_at_run_time(batch):
    x, weight = normal(batch, 4, 7, 6), normal(4, 2, 3, 3, scale=0.2)

    def build(g, x, weight):
        options = {"strides": [2, 2], "groups": 2}
        return [g.conv(x, weight, **options), g.conv_transpose(x, weight, **options)]

    (plain, transposed), report = on_engine(build, x=x, weight=weight)
    assert ("conv" in engine_ops(report)) == (batch == 1)
    operands = torch.tensor(x), torch.tensor(weight)
    assert_close(plain, functional.conv2d(*operands, stride=2, groups=2), 0.003)
    assert_close(transposed, functional.conv_transpose2d(*operands, stride=2, groups=2), 0.003)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_a_short_lstm_is_unrolled(bidirectional):
    torch.manual_seed(0)
    layer = torch.nn.LSTM(5, 4, bias=False, bidirectional=bidirectional).requires_grad_(False)
    x = normal(6, 2, 5)
    start = np.zeros((2, 8 if bidirectional else 4), np.float32)
    weights = {
        name.replace("_l0", "").replace("reverse", "back"): value.numpy()
        .reshape(4, 4, -1)[[0, 1, 3, 2]]
        .reshape(16, -1)
        for name, value in layer.named_parameters()
    }
    direction = "bidirectional" if bidirectional else "forward"
    y, _ = on_engine(
        lambda g, x: g.lstm(x, start, start, **weights, direction=direction, output_sequence=True)[
            0
        ],
        x=x,
    )
    assert_close(y, layer(torch.tensor(x))[0])


def test_a_transformer_block_has_no_transposes_but_at_its_ports():
    def build(g, x):
        def project(x, seed):
            return g.linear(x, normal(64, 64, scale=0.1, seed=seed), normal(64))

        for _ in range(4):
            normed = g.layer_norm(x, axes=[-1], gamma=normal(64))
            heads = [
                g.transpose(g.reshape(project(normed, seed), [1, 24, 4, 16]), [0, 2, 1, 3])
                for seed in range(3)
            ]
            mixed = g.transpose(g.scaled_dot_product_attention(*heads), [0, 2, 1, 3])
            x = x + project(g.reshape(mixed, [1, 24, 64]), 3)
        return x

    x = normal(1, 24, 64)
    y, report = on_engine(build, x=x)
    ops = engine_ops(report)
    assert (ops["conv"], ops["matmul"], ops["linear"], ops["transpose"]) == (16, 8, 0, 3)
    assert "tensor<fp16, [1, 64, 1, 24]>" in report.mil
    assert_close(y, aneext.compile(model(build, x=x), device="cpu")(x))


def test_the_sine_of_a_large_angle_stays_a_sine():
    x = np.linspace(-60000, 60000, 2001).astype(np.float16).astype(np.float32)
    (sine, cosine), _ = on_engine(lambda g, x: [g.sin(x), g.cos(x)], x=x)
    assert_close(sine**2 + cosine**2, np.ones_like(x))
    # In fp16 the largest of these angles lie 32 apart.
    assert_close([sine, cosine], [np.sin(x), np.cos(x)], 0.5)


def test_an_infinite_value_spoils_no_other_in_a_lookup_or_a_sum():
    x = np.arange(100, dtype=np.float32)
    x[3] = -np.inf
    order = np.random.default_rng(0).permutation(100).astype(np.int32)
    (sums, picked), _ = on_engine(lambda g, x: [g.cumsum(x), g.gather(x, order)], x=x)
    assert sums[:3].tolist() == [0, 1, 3]
    assert picked.tolist() == x[order].tolist()


@pytest.mark.parametrize("fed", [False, True])
def test_a_coefficient_adds_no_axes(fed):
    x, alpha = np.float32([1, 2]), np.float32([[2]])

    def build(g, x, given):
        return g.softmax(g.linear_activation(x, given if fed else alpha, 0.0), axis=0)

    y, _ = on_engine(build, x=x, given=alpha)
    assert_close(y, torch.tensor(2 * x).softmax(0), 0.002)


def test_a_scalar_is_dequantized_with_a_vector_of_one_scale():
    y, _ = on_engine(lambda g, x: g.dequantize(x, scale=np.float32([0.5])), x=np.int8(3))
    assert y.tolist() == 1.5


@pytest.mark.parametrize("shape", [(2, 2), (2, 1, 2)])
def test_whole_numbers_reach_the_engine_as_fp16(shape):
    x, weight = np.float32([[1, 2], [3, 4]]), np.int32([1, 2, 3, 4]).reshape(shape)
    low, high = np.int32([0, 12])

    def build(g, x):
        return g.clip(g.matmul(weight, x), g.constant(low), g.constant(high))

    y, report = on_engine(build, x=x)
    assert y.tolist() == (weight @ x).clip(0, 12).tolist()
    assert "fp16(0x1.8p+3)" in report.mil


def test_transposes_do_not_pile_up_past_the_engines_rank():
    def reverse_bits(x, reshape, transpose):
        for bit in range(14):
            x = transpose(reshape(x, [2**bit, -1, 2]), [0, 2, 1])
        return reshape(x, [-1])

    x = normal(2**14)
    y, _ = on_engine(lambda g, x: reverse_bits(x, g.reshape, g.transpose), x=x)
    np.testing.assert_array_equal(y, reverse_bits(x, np.reshape, np.transpose))
