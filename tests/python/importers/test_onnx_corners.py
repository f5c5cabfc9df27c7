"""Ops at the edges of their definitions, where a rounding or an empty axis decides the answer."""

import itertools
import math

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import aneext
from onnx_models import check, normal, one_node, onnx_runtime, parse, save

F = np.float32


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize(
    "form",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"],
)
def test_nearest_resize_at_ties(form, rounding, tmp_path):
    options = f'<nearest_mode = "{rounding}", coordinate_transformation_mode = "{form}">'
    graph = f"""(float[n] x, int64[1] size, float[1] scale) => (a, b) {{
        a = Resize {options} (x, , , size)
        b = Resize {options} (x, , scale) }}"""
    pairs = [(20, 6), (3, 1), (21, 7), (7, 18), (14, 9), (13, 22), (100, 15), (11, 13), (14, 4)]
    feeds = [
        {"x": np.arange(n, dtype=F), "size": np.array([m]), "scale": F([m]) / F(n)}
        for n, m in pairs
    ]
    check(parse(graph), tmp_path, *feeds)


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"emulate": "M4"}])
@pytest.mark.parametrize(
    ("size", "attributes"),
    [
        ((1, 1), "pads = [1, 0, 0, 0], output_padding = [1, 1]"),
        ((1, 3), "pads = [2, 1, 0, 1], output_padding = [2, 0]"),
        ((2, 2), "pads = [4, 2, 1, 0], output_padding = [2, 2]"),
        ((2, 1), "output_shape = [6, 2]"),
        ((1, 2), 'auto_pad = "SAME_LOWER", output_padding = [2, 2]'),
    ],
)
def test_a_conv_transpose_that_reaches_past_its_products(size, attributes, options, tmp_path):
    feed = {"x": normal(1, 2, *size)}
    node = f"y = ConvTranspose <strides = [3, 3], {attributes}> (x, w, b)"
    model = one_node(node, feed, w=normal(2, 3, 1, 1), b=normal(3))
    y, (expected,) = (
        aneext.compile(save(model, tmp_path), **options)(**feed),
        onnx_runtime(model, feed),
    )
    assert y.shape == expected.shape
    np.testing.assert_allclose(y, expected, atol=1e-5 if "device" in options else 5e-3)


@pytest.fixture
def float_range(tmp_path):
    model = parse("(float a, float b, float c) => (y) { y = Range(a, b, c) }")
    return aneext.compile(save(model, tmp_path), device="cpu")


def test_a_range_with_computed_bounds_is_counted_in_float64(float_range):
    for start, step, count in itertools.product(range(-20, 21, 3), [-7, -1, 1, 3], range(-1, 9)):
        bounds = [F(n / 10) for n in (start, start + count * step, step)]
        y, expected = float_range(*bounds), np.arange(*map(float, bounds))
        assert y.shape == expected.shape, bounds
        np.testing.assert_allclose(y, expected, atol=1e-6)


@pytest.mark.parametrize("bounds", [(0, 1, 0), (0, math.inf, 1), (0, math.nan, 1), (0, 1, 1e-20)])
def test_a_range_without_an_end_raises(float_range, bounds):
    with pytest.raises(aneext.Error, match="is too long"):
        float_range(*map(F, bounds))


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(("base", "exponent"), [(1000, F(1.4458)), (-1, np.int32(2049))])
def test_the_exponent_of_an_fp16_power_is_not_rounded(base, exponent, is_constant, tmp_path):
    feed, other = {"x": np.float16([base])}, {"p": np.array(exponent)}
    feed, weights = (feed, other) if is_constant else (feed | other, {})
    model = one_node("y = Pow(x, p)", feed, **weights)
    y = aneext.compile(save(model, tmp_path), device="cpu")(**feed)
    assert y == np.float16(base ** float(exponent))


def test_the_root_of_an_fp16_norm_is_not_rounded(tmp_path):
    feed = {"x": np.float16([[[60000]]])}
    for node in ("GlobalLpPool <p = 3>", "LpPool <p = 3, kernel_shape = [1]>"):
        program = aneext.compile(save(one_node(f"y = {node} (x)", feed), tmp_path), device="cpu")
        assert program(**feed) == 60000


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(
    ("node", "inputs"),
    [
        ("Shrink <bias = 1.5, lambd = 2.0> (x)", {"x": np.int8([-128, -3, 2, 3, 127])}),
        ("Shrink <bias = 1.5> (x)", {"x": np.int32([-(2**20), 0, 7])}),
        ("ReduceL2(x, axes)", {"x": np.int32([[3, 4], [1, 1]]), "axes": np.array([1])}),
        ("Mul(x, x)", {"x": np.uint16([65535, 50000])}),
        ("ReduceL2(x)", {"x": np.array(-4)}),
        ("ReduceMin(x)", {"x": np.int8([])}),
        ("ReduceMax(x)", {"x": np.uint8([])}),
        ("Hardmax <axis = 0> (x)", {"x": F([])}),
        ("Hardmax <axis = 0> (x)", {"x": F([-np.inf, -np.inf])}),
        (
            'ScatterElements <reduction = "add"> (x, at, u)',
            {"x": np.bool_([0, 1, 0]), "at": np.array([0, 0, 1]), "u": np.bool_([1, 1, 0])},
        ),
        (
            "InstanceNormalization(x, a, b)",
            {"x": normal(2, 3, 2, 1, 2, 2), "a": normal(3), "b": normal(3, seed=1)},
        ),
        (
            "BatchNormalization(x, a, a, a, v)",
            {"x": normal(2, 3, 2, 1, 2, 2), "a": normal(3), "v": F([1, 2, 3])},
        ),
    ],
)
def test_rare_types_ranks_and_empty_tensors(node, inputs, free, tmp_path):
    check(one_node(f"y = {node}", inputs, free), tmp_path, inputs)


@pytest.mark.parametrize(
    ("op", "shape", "axes"),
    [
        ("Unsqueeze", (2, 4, 0, 0), [2, 5]),
        ("ReduceSum", (2, 0, 0, 3), [3]),
        ("CumSum", (0, 0, 4), 2),
    ],
)
def test_a_computed_shape_may_hold_several_zeros(op, shape, axes, tmp_path):
    feed = {"x": normal(*shape), "axes": np.array(axes)}
    check(one_node(f"y = {op}(x, axes)", feed), tmp_path, feed)


@pytest.mark.parametrize("side", ["UPPER", "LOWER"])
@pytest.mark.parametrize("op", ["AveragePool", "LpPool"])
def test_automatic_padding_of_a_pool_can_be_negative(op, side, tmp_path):
    options = f'kernel_shape = [1], strides = [5], auto_pad = "SAME_{side}"'
    model = parse(f"(float[1, 1, n] x) => (y) {{ y = {op} <{options}> (x) }}")
    check(model, tmp_path, *({"x": normal(1, 1, size)} for size in range(6, 11)))


@pytest.mark.parametrize("side", ["UPPER", "LOWER"])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 5), (2, 4), (1, 3)])
def test_a_max_pool_splits_negative_padding_equally(kernel, stride, side, tmp_path):
    feed = {"x": normal(1, 1, 2 * stride)}
    options = f'kernel_shape = [{kernel}], strides = [{stride}], auto_pad = "SAME_{side}"'
    model = one_node(f"y = MaxPool <{options}> (x)", feed)
    got = aneext.compile(save(model, tmp_path), device="cpu")(feed["x"])
    np.testing.assert_array_equal(got, ReferenceEvaluator(model).run(None, feed)[0])


def test_the_indices_of_a_pool_count_what_negative_padding_skips(tmp_path):
    feed = {"x": normal(1, 2, 3, 7)}
    options = 'kernel_shape = [1, 2], strides = [3, 1], auto_pad = "SAME_UPPER"'
    check(one_node(f"y, i = MaxPool <{options}> (x)", feed), tmp_path, feed)


def test_an_old_clip_has_finite_defaults(tmp_path):
    model = parse("(float[3] x) => (y) { y = Clip <max = 2.0> (x) }", opset=10)
    check(model, tmp_path, {"x": F([-np.inf, 1, np.inf])})


def test_unsigned_results_are_never_negative(tmp_path):
    def run(node, x):
        return aneext.compile(save(one_node(node, {"x": x}), tmp_path), device="cpu")(x)

    assert run("y = ReduceMax(x)", np.uint32([])) == 0
    with pytest.raises(aneext.InputError, match="does not fit"):
        run("y = Shrink <bias = 2.0> (x)", np.uint32([1]))


def test_a_clip_of_uint32_may_be_open_above(tmp_path):
    feed = {"x": np.uint32([0, 7, 2**31 - 1])}
    model = one_node("y = Clip(x, a, b)", feed, a=np.uint32(3), b=np.uint32(2**32 - 1))
    check(model, tmp_path, feed)


@pytest.mark.filterwarnings("ignore:.*uses float64")
@pytest.mark.parametrize("ends", [(0, 0.3, 0.1), (1, 1.3, 0.1), (0.3, 0, -0.1), (1, 0, 0.1)])
def test_a_range_of_float64_constants_is_counted_in_float64(ends, tmp_path):
    constants = {name: np.array(x, np.float64) for name, x in zip("abc", ends, strict=True)}
    model = parse("() => (y) { y = Range(a, b, c) }", **constants)
    got = aneext.compile(save(model, tmp_path), device="cpu")()
    np.testing.assert_allclose(got, np.arange(*ends, dtype=np.float64), 1e-6)
