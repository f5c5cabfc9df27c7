"""What the engine need not write, it does not. Expected values are PyTorch's, in float64."""

import math
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import aneext
from engine_checks import devices, engine_ops, model, normal, on_engine, rules
from unproven_forms import Text, assert_proven

each_chip = pytest.mark.parametrize("chip", ["M1", "M4"])

WEIGHT, OTHER = normal(64, 64, scale=1 / 8), normal(64, 64, scale=1 / 8, seed=1)
GAMMA, BETA = 1 + normal(64, scale=0.2), normal(64, scale=0.5, seed=1)
X = normal(2, 48, 64)


def wide(*arrays):
    tensors = [torch.from_numpy(np.asarray(array, np.float64)) for array in arrays]
    return tensors if len(tensors) > 1 else tensors[0]


def error_of(got, expected):
    assert got.shape == tuple(expected.shape)
    return np.linalg.norm(got - np.asarray(expected)) / np.linalg.norm(expected)


def sampled(build, chip, x):
    """The program, sampled on other values than `x`, and its ops."""
    program = aneext.compile(model(build, x=x), emulate=chip, samples=[np.flip(x).copy()])
    report = assert_proven(program, chip)
    assert devices(report) == ["ane"]
    return program, engine_ops(report)


def assert_right(program, x, expected, tolerance=0.003):
    assert error_of(program(x), expected) < tolerance
    assert program.stats.cpu_runs == 0


def assert_right_at_any_size(program, x, reference):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", aneext.PrecisionWarning)
        for size in (1 / 3, 3, 1e-2, 1e2, 1e-4, 1e4):
            assert error_of(program(x * np.float32(size)), reference(x * size)) < 0.05, size


def results_of(report):
    return [op for op in Text(report.mil).ops.values() if op.kind not in ("const", "reshape")]


def padded_count(op):
    return math.prod(op.shape[:-1]) * math.ceil(op.shape[-1] / 32) * 32


def normed(x, epsilon=1e-5):
    return F.layer_norm(wide(x), (64,), *wide(GAMMA, BETA), epsilon)


def norm(g, x, epsilon=1e-5):
    return g.layer_norm(x, axes=[-1], gamma=GAMMA, beta=BETA, epsilon=epsilon)


@each_chip
def test_a_bias_goes_with_its_convolution_even_without_samples(chip):
    got, report = on_engine(lambda g, x: g.matmul(x, WEIGHT) + BETA, chip, x=X)
    assert "add" not in engine_ops(report)
    assert error_of(got, wide(X) @ wide(WEIGHT) + wide(BETA)) < 0.002


def test_a_norm_keeps_its_own_scale_only_on_the_last_axis():
    got, report = on_engine(norm, x=X)
    assert set(engine_ops(report)) - {"reshape"} == {"layer_norm"}
    assert error_of(got, normed(X)) < 0.002

    got, report = on_engine(lambda g, x: norm(g, g.linear(x, WEIGHT)), x=X)
    assert set(engine_ops(report)) - {"reshape", "transpose"} == {
        "conv",
        "layer_norm",
        "batch_norm",
    }
    assert not any("gamma" in op.arguments for op in results_of(report) if op.kind == "layer_norm")
    assert error_of(got, normed(X @ WEIGHT.T)) < 0.002


def test_an_instance_norm_is_one_op():
    x = normal(2, 64, 6, 40)
    got, report = on_engine(lambda g, x: g.instance_norm(x, gamma=GAMMA, beta=BETA), x=x)
    assert set(engine_ops(report)) == {"instance_norm"}
    assert error_of(got, F.instance_norm(wide(x), None, None, *wide(GAMMA, BETA))) < 0.002


@each_chip
def test_factors_and_terms_fold_into_the_layers_on_either_side(chip):
    def build(g, x):
        h = norm(g, x)
        first = ((g.matmul(h, WEIGHT) + BETA) * GAMMA).transpose(0, 2, 1) / 3 - BETA[:, None]
        return g.maximum(first, g.linear(h, OTHER, GAMMA).transpose(0, 2, 1))

    def reference(x):
        weight, other, gamma, beta = wide(WEIGHT, OTHER, GAMMA, BETA)
        first = (normed(x) @ weight + beta) * gamma / 3 - beta
        return torch.maximum(first, normed(x) @ other.T + gamma).mT

    program, ops = sampled(build, chip, X)
    assert set(ops) - {"reshape", "transpose"} == {"layer_norm", "conv", "maximum"}
    assert_right(program, X, reference(X))
    assert_right_at_any_size(program, X, reference)


def test_a_factor_along_another_axis_or_with_another_reader_stays():
    rows = 1 + normal(64, 1, scale=0.2)
    x = normal(64, 64)
    program, _ = sampled(lambda g, x: g.linear(g.linear(x, WEIGHT) * rows, OTHER), "M4", x)
    assert_right(program, x, wide(x) @ wide(WEIGHT).T * wide(rows) @ wide(OTHER).T)

    program, _ = sampled(lambda g, x: (h := norm(g, x)) + g.linear(h, WEIGHT), "M4", x)
    assert_right(program, x, normed(x) + normed(x) @ wide(WEIGHT).T)


@pytest.mark.parametrize("factor", [1 / 3, -1 / 3])
def test_only_a_positive_factor_passes_a_relu(factor):
    kernel, x = normal(8, 8, 3, scale=0.5), normal(1, 8, 64)
    program, ops = sampled(lambda g, x: g.conv(g.relu(x * factor), kernel), "M4", x)
    assert ops["mul"] == (factor < 0)
    assert_right(program, x, F.conv1d(F.relu(wide(x) * factor), wide(kernel)))


def test_a_batch_norm_folds_into_its_convolution():
    kernel, x, mean = normal(64, 8, 3, 3, scale=0.2), normal(1, 8, 12, 12), normal(64, seed=2)
    program, ops = sampled(
        lambda g, x: g.batch_norm(g.conv(x, kernel), mean, GAMMA**2, GAMMA, BETA), "M4", x
    )
    assert set(ops) == {"conv"}
    sums = F.conv2d(*wide(x, kernel))
    assert_right(program, x, F.batch_norm(sums, *wide(mean, GAMMA**2, GAMMA, BETA)))


def test_without_samples_a_small_factor_stays_out_of_the_weights():
    got, _ = on_engine(lambda g, x: g.linear(x, WEIGHT) * (GAMMA / 1024), x=X)
    assert error_of(got, wide(X) @ wide(WEIGHT).T * wide(GAMMA) / 1024) < 0.002


def test_a_folded_op_takes_its_layer_along_to_the_cpu():
    g = model(
        lambda g, x: g.linear(g.tanh(g.mul(g.linear(x, WEIGHT), GAMMA, name="m")), OTHER), x=X
    )
    report = aneext.check(g, samples=[X], cpu_ops=["m"])
    assert [finding.verdict == "cpu" for finding in report.findings] == [True, True, False, False]


@each_chip
def test_attention_from_one_projection_needs_no_slice_and_no_factor(chip):
    packed, bias = normal(64, 192, scale=0.03), normal(192, scale=0.03)

    def build(g, x):
        parts = g.split(g.matmul(x, packed) + bias, num_splits=3, axis=-1)
        return g.attention(*(part.reshape(2, 48, 2, 32).transpose(0, 2, 1, 3) for part in parts))

    def reference(x):
        parts = (wide(x) @ wide(packed) + wide(bias)).reshape(2, 48, 3, 2, 32)
        return F.scaled_dot_product_attention(*parts.permute(2, 0, 3, 1, 4))

    program, ops = sampled(build, chip, X)
    assert (ops["conv"], ops["slice_by_size"], ops["add"]) == (3, 0, 0)
    assert ops["mul"] <= 1  # The output must have true values.
    assert_right(program, X, reference(X))
    assert_right_at_any_size(program, X, reference)


@each_chip
def test_a_residual_stream_is_scaled_once_for_all_its_branches(chip):
    weights = [normal(64, 64, scale=0.002, seed=seed) for seed in range(6)]

    def build(g, x):
        for weight in weights:
            x = x + g.linear(norm(g, x), weight)
        return x

    def reference(x):
        for weight in weights:
            x = wide(x) + normed(x) @ wide(weight).T
        return x

    program, ops = sampled(build, chip, X)
    assert (ops["mul"], ops["add"]) == (2, 6)
    assert_right(program, X, reference(X))
    assert_right_at_any_size(program, X, reference)


@pytest.mark.parametrize("size", [4, 0.01])
def test_a_tiny_epsilon_holds_for_quiet_rows_beside_loud_ones(size):
    x = X * np.float32(size)
    program, _ = sampled(lambda g, x: norm(g, x, 1e-12), "M4", x)
    mixed = x.copy()
    mixed.reshape(-1, 64)[::2] *= 1e-3 if size < 1 else 1e-4
    assert error_of(program(mixed), normed(mixed, 1e-12)) < 0.01
    assert_right(program, x, normed(x, 1e-12))
    assert_right_at_any_size(program, x, lambda x: normed(x, 1e-12))


@each_chip
@pytest.mark.parametrize("size", [1e-3, 1, 1e4])
def test_an_rms_norm_writes_its_operand_twice_at_any_size(chip, size):
    x = -np.abs(X) * np.float32(size)
    got, report = on_engine(lambda g, x: g.rms_norm(x, epsilon=1e-8), chip, x=x)
    full = [op.kind for op in results_of(report) if math.prod(op.shape) == x.size]
    assert full == ["input", "real_div", "mul"]
    assert error_of(got, F.rms_norm(wide(x), (64,), eps=1e-8)) < 0.003


@each_chip
@pytest.mark.parametrize(("queries", "keys"), [(1, 512), (20, 20), (100, 4096)])
def test_grouped_heads_repeat_no_key_and_scores_stay_on_the_chip(chip, queries, keys):
    q, k, v = normal(1, 6, queries, 32), normal(1, 2, keys, 32), normal(1, 2, keys, 32, seed=1)
    mask = np.tri(queries, keys, keys // 2, dtype=bool)
    got, report = on_engine(
        lambda g, q, k, v, mask: g.attention(q, k, v, mask), chip, q=q, k=k, v=v, mask=mask
    )
    assert "tile" not in engine_ops(report)
    largest = max(2 * math.prod(op.shape) for op in results_of(report))
    assert largest <= {"M1": 2e6, "M4": 4.72e6}[chip]
    assert ("R53" in rules(report)) == (keys == 4096)
    expected = F.scaled_dot_product_attention(*wide(q, k, v), torch.tensor(mask), enable_gqa=True)
    assert error_of(got, expected) < 0.005


def test_a_constant_bias_is_split_with_its_attention():
    q, k, bias = normal(1, 3, 401, 16), normal(1, 3, 1000, 16), normal(1, 3, 401, 1000)
    got, report = on_engine(lambda g, q, k: g.attention(q, k, k, bias), q=q, k=k)
    assert engine_ops(report)["softmax"] == 2
    assert error_of(got, F.scaled_dot_product_attention(*wide(q, k, k, bias))) < 0.005


def test_slices_inside_rows_share_one_transpose_and_stay_exact():
    x = normal(1, 64, 1, 100, scale=8000)
    got, report = on_engine(lambda g, x: g.maximum(x[..., 3:67], x[..., 30:94]), "M1", x=x)
    assert "R41" in rules(report)
    assert engine_ops(report)["transpose"] == 2
    assert max(map(padded_count, results_of(report))) <= 64 * 128
    np.testing.assert_array_equal(got, np.maximum(x[..., 3:67], x[..., 30:94]))


@each_chip
def test_strided_slices_and_shuffles_write_no_short_rows(chip):
    x = normal(1, 32, 64, 64)
    got, report = on_engine(lambda g, x: g.concat([x[..., ::2], x[..., 1::2]], axis=1), chip, x=x)
    assert max(map(padded_count, results_of(report))) == x.size
    np.testing.assert_array_equal(got, np.concatenate([x[..., ::2], x[..., 1::2]], 1))

    x, kernel = normal(1, 16, 128), normal(16, 64, 8, scale=0.2)
    options = {"strides": [4], "pad_type": "custom", "pad": [2, 2]}
    got, report = on_engine(lambda g, x: g.conv_transpose(x, kernel, BETA, **options), chip, x=x)
    assert set(engine_ops(report)) - {"reshape"} == {"conv", "transpose"}
    assert max(map(padded_count, results_of(report))) == got.size
    assert error_of(got, F.conv_transpose1d(*wide(x, kernel, BETA), 4, 2)) < 0.002


def test_with_samples_a_resize_by_products_needs_no_bands():
    def build(g, x):
        return g.upsample_bilinear(x, 2, 2, align_corners=False)

    def reference(x):
        return F.interpolate(wide(x), scale_factor=2, mode="bilinear")

    x = normal(1, 8, 16, 16)
    program, ops = sampled(build, "M1", x)
    assert (ops["conv"], ops["select"]) == (2, 0)
    assert_right(program, x, reference(x))
    loud = np.full_like(x, 60000)
    bare = aneext.compile(model(build, x=x), emulate="M1", samples=[x], guard=False)
    assert error_of(bare(loud), reference(loud)) < 0.002
    assert_right_at_any_size(program, x, reference)


def test_a_large_bias_stays_out_of_the_sums():
    x, weight = np.full((40, 8), 30, np.float32), np.full((8, 8), 120, np.float32)
    bias = np.arange(8, dtype=np.float32) * 1200
    got, _ = on_engine(lambda g, x: g.matmul(x, weight) + bias, x=x)
    assert error_of(got, wide(x @ weight + bias)) < 0.002


def test_a_range_is_not_reused_where_another_shape_folds_otherwise():
    g = aneext.Graph()
    x = g.input("x", (4, "length", 64))
    joined = g.concat([g.linear(x, WEIGHT), x[:, 1:]], axis=1)
    g.output("y", g.tanh(g.linear(g.maximum(joined * 1e-6, 0.0), WEIGHT * np.float32(1e6))))
    program = aneext.compile(g, emulate="M4", samples=[normal(4, 1, 64)], guard=False)
    longer = normal(4, 2, 64)
    assert error_of(program(longer), wide(aneext.compile(g, device="cpu")(longer))) < 0.01
