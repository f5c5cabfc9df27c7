"""Unary and binary maps, casts and broadcasting, against NumPy."""

import math

import numpy as np
import pytest

from cpu_programs import assert_close, assert_same, normal, run

erf = np.vectorize(math.erf)
SPECIAL = np.array([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, 30, -30, 1e30, np.inf, -np.inf, np.nan])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


UNARY = {
    **{
        n: getattr(np, n)
        for n in ["abs", "ceil", "cos", "cosh", "exp", "exp2", "floor", "round", "sign", "sin"]
    },
    **{n: getattr(np, n) for n in ["sinh", "sqrt", "square", "tan", "tanh"]},
    **{f"a{n}": getattr(np, f"arc{n}") for n in ("cos", "sin", "tan", "tanh")},
    "erf": erf,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": sigmoid,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + abs(x)),
}


@pytest.mark.parametrize("kind", UNARY)
def test_unary_ops_hold_at_infinities_and_nan(kind):
    x = np.concatenate([normal(87) * 3, SPECIAL]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = UNARY[kind](x.astype(np.float64)).astype(np.float32)
    assert_close(run(lambda g, x: getattr(g, kind)(x), x), expected, 2e-6)


@pytest.mark.parametrize(
    ("kind", "arguments", "reference"),
    [
        ("clip", (-1.0, 0.5), lambda x: np.clip(x, -1, 0.5)),
        ("threshold", (0.25,), lambda x: np.maximum(x, 0.25)),
        ("inverse", (9.0,), lambda x: 1 / (x + 9)),
        ("log", (9.0,), lambda x: np.log(x + 9)),
        ("rsqrt", (9.0,), lambda x: (x + 9) ** -0.5),
        ("elu", (0.5,), lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
        ("leaky_relu", (2.0,), lambda x: np.where(x > 0, x, 2 * x)),
        ("thresholded_relu", (0.5,), lambda x: np.where(x >= 0.5, x, 0)),
        ("clamped_relu", (0.5, 1.0), lambda x: np.minimum(np.where(x > 0, x, x / 2), 1)),
        ("linear_activation", (2.0, 3.0), lambda x: 2 * x + 3),
        ("scaled_tanh", (2.0, 3.0), lambda x: 2 * np.tanh(3 * x)),
        ("sigmoid_hard", (0.4, 0.5), lambda x: np.clip(0.4 * x + 0.5, 0, 1)),
        ("silu", (), lambda x: x * sigmoid(x)),
        ("gelu", (), lambda x: x * (1 + erf(x / 2**0.5)) / 2),
        ("gelu", ("SIGMOID_APPROXIMATION",), lambda x: x * sigmoid(1.702 * x)),
        ("prelu", ([0.5, 2.0],), lambda x: np.where(x > 0, x, x * [[0.5], [2]])),
        (
            "softplus_parametric",
            ([0.5, 2.0], [3.0, -1.0]),
            lambda x: np.logaddexp(0, x * [[3], [-1]]) * [[0.5], [2]],
        ),
    ],
)
def test_ops_with_parameters(kind, arguments, reference):
    x = normal(3, 2, 19) * 2
    assert_close(run(lambda g, x: getattr(g, kind)(x, *arguments), x), reference(x))


BINARY = {
    **{n: getattr(np, n) for n in ["add", "maximum", "minimum", "mod", "equal", "not_equal"]},
    **{n: getattr(np, n) for n in ["less", "less_equal", "greater", "greater_equal"]},
    "sub": np.subtract,
    "mul": np.multiply,
}


@pytest.mark.parametrize("kind", [*BINARY, "real_div", "pow"])
def test_binary_ops_on_every_pair_of_special_floats(kind):
    x, y = SPECIAL.astype(np.float32)[:, None], SPECIAL.astype(np.float32)
    with np.errstate(all="ignore"):
        expected = {**BINARY, "real_div": np.divide, "pow": np.power}[kind](x, y)
    assert_close(run(lambda g, x, y: getattr(g, kind)(x, y), x, y), expected, 1e-6)


@pytest.mark.parametrize("dtype", ["int32", "int8", "uint16"])
@pytest.mark.parametrize("kind", [*BINARY, "floor_div"])
def test_integer_ops_wrap_and_floor_as_numpy_does(kind, dtype):
    limits = np.iinfo(dtype)
    ends = [-46340, 46340] if dtype == "int32" else [limits.min, limits.max]  # int32 raises.
    x = np.array([0, 1, -1, 2, 7, -7, 100, *ends]).astype(dtype)
    y = x[1:] if dtype == "int32" and kind in ("mod", "floor_div") else x
    with np.errstate(all="ignore"):
        expected = {**BINARY, "floor_div": np.floor_divide}[kind](x[:, None], y)
    assert_same(run(lambda g, x, y: getattr(g, kind)(x, y), x[:, None], y), expected)


@pytest.mark.parametrize("kind", ["sin", "cos"])
def test_sines_of_large_angles(kind):
    x = (normal(4000) * np.logspace(-3, 6, 4000)).astype(np.float32)
    assert_close(run(lambda g, x: getattr(g, kind)(x), x), getattr(np, kind)(x.astype(float)), 2e-7)


def test_floor_div_of_floats_just_under_a_whole_number():
    x, y = np.float32([1, -1, 0.9, 7, -7, 0]), np.float32([0.1, -0.1, 0.3, 2, 2, 3])
    assert_same(run(lambda g, x, y: g.floor_div(x, y), x, y), np.floor_divide(x, y))


def test_integer_powers_are_exact():
    x, y = np.array([[3], [-3], [-1], [0]], np.int32), np.array([0, 1, 11, 19], np.int32)
    assert_same(run(lambda g, x, y: g.pow(x, y), x, y), x**y)


def test_logic_and_select():
    a, b, x = normal(5, 1) > 0, normal(11) > 0, normal(3, 1, 1)
    results = run(
        lambda g, a, b, x: (
            g.logical_and(a, g.logical_not(b)),
            g.logical_or(a, b),
            g.select(g.logical_xor(a, b), x, -np.inf),
        ),
        a,
        b,
        x,
    )
    for actual, expected in zip(results, [a & ~b, a | b, np.where(a ^ b, x, -np.inf)], strict=True):
        assert_same(actual, expected)


TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "float16", "float32"]


@pytest.mark.parametrize("source", TYPES)
def test_casts(source):
    x = np.array([0, 1, 0.75, 2.5, 99.9, 127, 3, 4, 5]).astype(source)
    results = run(lambda g, x: tuple(x.astype(target) for target in TYPES), x)
    for actual, target in zip(results, TYPES, strict=True):
        assert_same(actual, x.astype(target))


def test_a_cast_wraps_integers_and_saturates_floats():
    x = np.array([300, -129, 70000, -1], np.int32)
    assert_same(run(lambda g, x: x.astype("int8").astype("int32"), x), x.astype("i1").astype("i4"))
    x = np.array([-2.9, 1e20, -np.inf, np.nan], np.float32)
    assert run(lambda g, x: x.astype("int32"), x).tolist() == [-2, 2**31 - 1, -(2**31), 0]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((), ()),
        ((0, 3), (3,)),
        ((70001,), ()),
        ((5, 1, 7, 1), (3, 1, 9)),
        ((40, 900, 3), (3,)),
        ((3, 7, 5000), (7, 1)),
        ((2, 1, 2, 1, 2, 1), (3, 1, 3, 1, 3)),
    ],
)
def test_broadcasting_across_tiles_and_threads(left, right):
    x, y = normal(*left), normal(*right, seed=1)
    assert_close(run(lambda g, x, y: abs(x - y) * y, x, y, threads=3), abs(x - y) * y)


def test_only_the_emulation_rounds_between_ops():
    x = np.array([4096, 1, 0.1], np.float16)
    exact = (x.astype(np.float32) + 1 - x).astype(np.float16)
    assert_same(run(lambda g, x: x + 1 - x, x), exact)
    assert_same(run(lambda g, x: x + 1 - x, x, emulate="M4", verbatim=True), x + np.float16(1) - x)
