"""Products of quantised activations, against exact sums."""

import numpy as np
import pytest

import aneext
from layer_cases import examples
from layer_cases import sizes as up_to

SHAPE = (2, 7, 70)


def weights(rng, columns, depth, spread):
    codes = np.clip(np.rint(rng.standard_normal((columns, depth)) * spread), -128, 127)
    return codes.astype(np.int8), rng.uniform(0.5, 1, (columns, 1)).astype(np.float32)


@examples(40)
def test_a_dequantised_input(data):
    rng = np.random.default_rng(0)
    rows, columns, depth = (data.draw(up_to(most)) for most in (60, 70, 300))
    # The widest have too many large codes for AVX2's sums, and so are multiplied as floats.
    codes, scales = weights(rng, columns, depth, data.draw(up_to(4)) * 11)
    dtype = [np.uint8, np.int8][data.draw(up_to(2)) - 1]
    x, zero = (rng.integers(0, 256, shape).astype(dtype) for shape in ((2, rows, depth), ()))
    g = aneext.Graph()
    left = g.dequantize(g.input("x", x.shape, dtype), zero_point=zero, scale=np.float32(0.3))
    if data.draw(up_to(2)) == 1:
        y = g.linear(left, g.constexpr_blockwise_shift_scale(codes, scales))
    else:
        y = g.matmul(left, g.constexpr_blockwise_shift_scale(codes.T.copy(), scales.T.copy()))
    g.output("y", g.relu(y + scales.ravel()))
    expected = np.maximum((x - float(zero)) * 0.3 @ (codes * scales).T + scales.ravel(), 0)
    found = aneext.compile(g, device="cpu", threads=data.draw(up_to(3)))(x)
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-6 * 255 * 44 * depth**0.5)


@pytest.mark.parametrize(
    ("low", "high", "is_whole", "is_fused"),
    [
        (0, 255, True, True),
        (-128, 127, True, True),
        (0, 256, True, False),
        (-1, 128, True, False),
        (0, 254.5, True, False),
        (0, 255, False, False),
    ],
)
def test_only_whole_bytes_are_taken_for_levels(
    tmp_path, monkeypatch, low, high, is_whole, is_fused
):
    rng = np.random.default_rng(0)
    codes, scales = weights(rng, 20, SHAPE[-1], 15)
    x = np.float32(rng.standard_normal(SHAPE) * 200)
    x[1, 3, 69] = np.nan
    g = aneext.Graph()
    value, zero, scale = g.input("x", SHAPE), g.input("zero", ()), g.input("scale", (1,))
    left = (g.clip(g.round(value) if is_whole else value, low, high) - zero) * scale
    g.output("y", g.linear(left, g.constexpr_blockwise_shift_scale(codes, scales)))
    monkeypatch.setenv("ANEEXT_DUMP_IR", str(tmp_path))
    found = aneext.compile(g, device="cpu")(x, 3.25, [0.01])
    expected = ((np.rint(x) if is_whole else x).clip(low, high) - 3.25) * 0.01 @ (codes * scales).T
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert any("level_middle" in path.read_text() for path in tmp_path.iterdir()) == is_fused


def test_small_sums_of_long_rows_are_exact():
    codes = np.random.default_rng(0).integers(50, 65, (20, 30000)).astype(np.int8)
    x, one = np.eye(3, 30000, dtype=np.uint8), np.ones((1, 1), np.float32)
    g = aneext.Graph()
    left = g.dequantize(g.input("x", x.shape, x.dtype), scale=np.float32(1))
    g.output("y", g.linear(left, g.constexpr_blockwise_shift_scale(codes, one)))
    np.testing.assert_array_equal(aneext.compile(g, device="cpu")(x), codes.T[:3])


def test_mil_text_cannot_ask_for_rounded_activations():
    rng = np.random.default_rng(0)
    levels, x = rng.integers(-100, 100, (64, 64), np.int8), rng.normal(size=(1, 64))
    levels[:, ::32], x[:, ::32] = 0, 1000
    g = aneext.Graph()
    weight = g.constexpr_blockwise_shift_scale(levels, np.ones((64, 1), np.float32))
    g.output("y", g.linear(g.input("x", (1, 64)), weight))
    text = str(g).replace("> x) {", "> x) [aneext_may_round_activations = int32(1)] {")
    assert text != str(g)
    np.testing.assert_allclose(aneext.compile(text, device="cpu")(x), x @ levels.T, atol=1)
