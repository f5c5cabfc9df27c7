"""Compressed weights stay compressed where they stream."""

import numpy as np
import pytest

import aneext
from engine_checks import engine_ops, model, normal, on_engine, rules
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
    "int8 with a zero point": (lambda g: int8(g, 1), (BYTES - 1.0) * SCALES[:, None], []),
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


def test_int8_needs_a_bounded_input():
    x = normal(3, 16)
    _, unbounded = on_engine(lambda g, x: g.linear(x, int8(g)), "M5", x=x)
    _, normed = on_engine(lambda g, x: g.linear(g.layer_norm(x, [-1]), int8(g)), "M5", x=x)
    _, scaled = on_engine(lambda g, x: g.linear(g.layer_norm(x, [-1]) * 2e3, int8(g)), "M5", x=x)
    assert [is_compressed(report) for report in (unbounded, normed, scaled)] == [False, True, False]
    assert "R43" in rules(unbounded)


def test_tiles_of_a_transposed_weight_stay_compressed():
    data = RNG.integers(-127, 128, (4, 20000)).astype(np.int8)
    scales, x = np.abs(normal(20000, scale=0.01)), normal(2, 4)

    def build(g, x):
        return g.matmul(g.clip(x, -9.0, 9.0), g.dequantize(data, scale=scales, axis=1))

    y, report = on_engine(build, "M2", x=x)
    assert engine_ops(report)["constexpr_affine_dequantize"] == 2
    assert_close(y, x @ (data * scales), 0.002)
