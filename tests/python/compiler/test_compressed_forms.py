"""Compressed weights stay compressed where they stream."""

import numpy as np
import pytest

import aneext
import onnx_models
from engine_checks import devices, engine_ops, model, normal, on_engine, rules
from random_graphs import assert_close

RNG = np.random.default_rng(0)
BYTES = RNG.integers(-127, 128, (8, 16)).astype(np.int8)
NIBBLES = RNG.integers(0, 16, (8, 16)).astype(np.uint8)
MASK = (RNG.random((8, 16)) < 0.3).astype(np.uint8)
SCALES = np.abs(normal(8, scale=0.01))
PALETTES = normal(2, 1, 16, 1)
NONZERO = normal(int(MASK.sum()))


def sparse():
    dense = np.zeros(MASK.shape, np.float32)
    dense[MASK == 1] = NONZERO
    return dense


def old_palette(g):
    packed = NIBBLES.ravel()[::2] | NIBBLES.ravel()[1::2] << 4
    return g.constexpr_lut_to_dense(packed, PALETTES[0].ravel(), shape=np.uint32([8, 16]))


def int8(g, zero=0):
    zero_point = np.int8(zero)
    return g.constexpr_affine_dequantize(BYTES, zero_point=zero_point, scale=SCALES, axis=0)


# How to build each, its values, and the chips on which it stays compressed.
FORMS = {
    "int8": (int8, BYTES * SCALES[:, None], ["M4"]),
    "int8 with a zero point": (lambda g: int8(g, 40), (BYTES - 40.0) * SCALES[:, None], []),
    "one that int8 absorbs": (lambda g: int8(g, 1), (BYTES - 1.0) * SCALES[:, None], ["M4"]),
    "uint8 around 128": (
        lambda g: g.constexpr_affine_dequantize(
            BYTES.view(np.uint8) ^ 128,
            zero_point=np.full(8, 128, np.uint8),
            scale=SCALES[0],
            axis=0,
        ),
        BYTES * SCALES[0],
        ["M4"],
    ),
    "int4 by channel": (
        lambda g: g.constexpr_blockwise_shift_scale(
            g.constant(NIBBLES - 8.0, "int4"), SCALES[:, None]
        ),
        (NIBBLES - 8.0) * SCALES[:, None],
        ["M1", "M4"],
    ),
    "uint4 with zero points": (
        lambda g: g.constexpr_blockwise_shift_scale(
            g.constant(NIBBLES, "uint4"), SCALES[:4, None], g.constant(NIBBLES[:4, :1], "uint4")
        ),
        (1.0 * NIBBLES - NIBBLES[:4, :1].repeat(2, 0)) * SCALES[:4, None].repeat(2, 0),
        ["M1", "M4"],
    ),
    "uint4 in blocks": (
        lambda g: g.constexpr_blockwise_shift_scale(g.constant(NIBBLES, "uint4"), SCALES[None, :2]),
        NIBBLES * SCALES[:2].repeat(8),
        [],
    ),
    "int8 as one block a row": (
        lambda g: g.constexpr_blockwise_shift_scale(BYTES, SCALES[:, None]),
        BYTES * SCALES[:, None],
        ["M4"],
    ),
    "blockwise": (
        lambda g: g.constexpr_blockwise_shift_scale(BYTES, SCALES.reshape(4, 2)),
        BYTES * SCALES.reshape(4, 2).repeat(2, 0).repeat(8, 1),
        [],
    ),
    "palette": (
        lambda g: g.constexpr_lut_to_dense(g.constant(NIBBLES, "uint4"), PALETTES),
        PALETTES[np.arange(8)[:, None] // 4, 0, NIBBLES, 0],
        ["M1", "M4"],
    ),
    "ios16 palette": (old_palette, PALETTES[0].ravel()[NIBBLES], ["M1", "M4"]),
    "sparse": (
        lambda g: g.constexpr_sparse_to_dense(NONZERO, g.constant(MASK, "uint1")),
        sparse(),
        ["M1", "M4"],
    ),
}


def is_compressed(report):
    return any(kind.startswith("constexpr_") for kind in engine_ops(report))


@pytest.mark.parametrize("chip", ["M1", "M4"])
@pytest.mark.parametrize("form", FORMS)
def test_a_form_is_kept_only_where_it_streams(form, chip):
    build, values, chips = FORMS[form]
    x = normal(3, 16)
    y, report = on_engine(lambda g, x: g.linear(g.clip(x, -9.0, 9.0), build(g)), chip, x=x)
    assert is_compressed(report) == (chip in chips)
    assert "R56" in rules(report)
    assert_close(y, x @ values.T, 0.002)


@pytest.mark.parametrize("form", FORMS)
def test_the_engine_takes_each_form_either_way_round(form, engine):
    build, values, _ = FORMS[form]
    x, z = normal(3, 16), normal(3, 8)

    def both(g, x, z):
        weight = build(g)
        return [g.linear(g.clip(x, -9.0, 9.0), weight), g.matmul(g.clip(z, -9.0, 9.0), weight)]

    straight, turned = aneext.compile(model(both, x=x, z=z), device=engine)(x, z)
    assert_close(straight, x @ values.T, 0.002)
    assert_close(turned, z @ values, 0.002)


def test_int8_gets_a_factor_unless_its_input_is_bounded():
    x = normal(3, 16)
    _, unbounded = on_engine(lambda g, x: g.linear(x, int8(g)), "M5", x=x)
    _, normed = on_engine(lambda g, x: g.linear(g.layer_norm(x, [-1]), int8(g)), "M5", x=x)
    _, scaled = on_engine(lambda g, x: g.linear(g.layer_norm(x, [-1]) * 2e3, int8(g)), "M5", x=x)
    assert all(map(is_compressed, (unbounded, normed, scaled)))
    assert ["R43" in rules(report) for report in (unbounded, normed, scaled)] == [True, False, True]


@pytest.mark.parametrize("chip", ["M2", "M5"])
@pytest.mark.parametrize("peak", [0.01, 4096, 8000, 65504])
@pytest.mark.parametrize("limit", [8000.0, None])
def test_int8_is_right_for_any_input_that_fp16_holds(chip, peak, limit):
    x = normal(3, 16, scale=min(peak / 4, 10))
    x[1, 2] = -peak
    scales = np.full(8, 2.0**-9, np.float32)

    def build(g, x):
        weight = g.constexpr_blockwise_shift_scale(BYTES, scales[:, None])
        return g.linear(g.clip(x, -limit, limit) if limit else x, weight)

    y, report = on_engine(build, chip, x=x)
    assert is_compressed(report)
    expected = (x.clip(-limit, limit) if limit else x) @ (BYTES * scales[:, None]).T
    np.testing.assert_allclose(y, expected, 0.002, 0.01 * np.abs(expected[0]).max())


@pytest.mark.parametrize(("scale", "gain"), [(100, 1e-3), (1e-7 / 16, 1e4)])
def test_int8_is_expanded_if_fp16_cannot_hold_its_scales(scale, gain):
    x, scales = normal(3, 16) * gain, np.full((8, 1), scale, np.float32)
    y, report = on_engine(
        lambda g, x: g.linear(x, g.constexpr_blockwise_shift_scale(BYTES | 64, scales)), "M5", x=x
    )
    assert not is_compressed(report)
    expected = x @ ((BYTES | 64) * scales).T
    assert np.linalg.norm(y - expected) < 0.1 * np.linalg.norm(expected)


def four_bit_file():
    node = "y = com.microsoft.MatMulNBits<K = 16, N = 8, bits = 4, block_size = 16>(x, w, s)"
    return node, {"w": (NIBBLES[:, ::2] | NIBBLES[:, 1::2] << 4)[:, None], "s": SCALES}


def qdq_file():
    node = "y = MatMul(x, d)"
    weights = {"w": BYTES.T.view(np.uint8) ^ 128, "s": SCALES, "z": np.full(8, 128, np.uint8)}
    return "d = DequantizeLinear<axis = 1>(w, s, z) " + node, weights


@pytest.mark.parametrize("file", [four_bit_file, qdq_file])
def test_an_onnx_file_quantised_by_channel_streams(file, tmp_path):
    nodes, weights = file()
    source = onnx_models.parse(f"(float[3, 16] x) => (float[3, 8] y) {{ {nodes} }}", **weights)
    path, x = onnx_models.save(source, tmp_path), normal(3, 16)
    assert is_compressed(aneext.check(path, "M5"))
    assert devices(aneext.check(path, "M5")) == ["ane"]
    y = aneext.compile(path, emulate="M5", guard=False)(x)
    assert_close(y, onnx_models.onnx_runtime(source, {"x": x})[0], 0.002)


def test_tiles_of_a_transposed_weight_stay_compressed():
    data = RNG.integers(-127, 128, (4, 20000)).astype(np.int8)
    scales, x = np.abs(normal(20000, scale=0.01)), normal(2, 4)

    def build(g, x):
        return g.matmul(g.clip(x, -9.0, 9.0), g.dequantize(data, scale=scales, axis=1))

    y, report = on_engine(build, "M2", x=x)
    assert engine_ops(report)["constexpr_affine_dequantize"] == 2
    assert_close(y, x @ (data * scales), 0.002)
