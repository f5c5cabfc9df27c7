"""A run holds every integer in 32 bits, which must not show in types of another range."""

import numpy as np
import pytest

import aneext
from cpu_programs import assert_close, assert_same, normal, run
from mil_text import program

WRAPPING = ["int8", "uint8", "int16", "uint16", "uint32"]
LARGE = np.array([1, 2**32 - 1, 2**31, 5], np.uint32)


def extremes(dtype):
    limits = np.iinfo(dtype)
    return np.array([limits.max, limits.max - 2, 3, limits.min, 0, limits.max // 2 + 9], dtype)


def check(function, x, expected):
    """Also as floats, as a later op would see the result."""
    own, floats = run(lambda g, x: (y := function(g, x), y.astype("float32")), x)
    assert_same(own, expected)
    assert_same(floats, expected.astype(np.float32))


@pytest.mark.parametrize("dtype", WRAPPING)
def test_sums_and_products_wrap(dtype):
    x = extremes(dtype)
    check(lambda g, x: g.cumsum(x), x, np.cumsum(x, dtype=dtype))
    check(lambda g, x: g.reduce_sum(x, [0], True), x, x.sum(dtype=dtype, keepdims=True))
    check(lambda g, x: g.reduce_prod(x[:3], [0], True), x, x[:3].prod(dtype=dtype, keepdims=True))


@pytest.mark.parametrize(
    ("kind", "value"), [("reduce_prod", 2**16), ("reduce_sum_square", -(2**31))]
)
def test_an_int32_total_of_two_to_the_64_is_not_zero(kind, value):
    with pytest.raises(aneext.InputError, match="does not fit in int32"):
        run(lambda g, x: getattr(g, kind)(x), np.full(4, value, np.int32))


def test_a_product_that_ends_at_zero_fits():
    assert run(lambda g, x: g.reduce_prod(x), np.array([2**30] * 40 + [0], np.int32)) == 0


@pytest.mark.parametrize("dtype", WRAPPING)
@pytest.mark.parametrize(
    ("mode", "merge"),
    [
        ("add", np.add),
        ("sub", np.subtract),
        ("mul", np.multiply),
        ("div", np.floor_divide),
        ("max", np.maximum),
        ("min", np.minimum),
    ],
)
def test_scatters_wrap(mode, merge, dtype):
    x, indices = extremes(dtype), [1, 5, 0, 3, 2, 0]
    expected = x.copy()
    with np.errstate(all="ignore"):
        merge.at(expected, indices, x)
    check(lambda g, x: g.scatter(x, indices, x, mode=mode), x, expected)


def test_large_unsigned_values_are_not_negative():
    rising, best, scaled, sampled = run(
        lambda g, x, ones: (
            g.argsort(x, ascending=True),
            g.topk(x, k=2)[0],
            g.dequantize(x, scale=1.0),
            g.resample(
                g.cumsum(ones).reshape(1, 1, 2, 2),
                x.reshape(1, 1, 2, 2),
                "nearest",
                "border",
                0.0,
                "unnormalized",
                True,
            ),
        ),
        LARGE,
        np.ones(4, np.float32),
    )
    assert rising.tolist() == np.argsort(LARGE).tolist()
    assert best.tolist() == [2**32 - 1, 2**31]
    assert_close(scaled, LARGE)
    assert sampled.ravel().tolist() == [4, 4]


@pytest.mark.parametrize(
    "pick", [lambda g, x, at: g.gather(x, at), lambda g, x, at: g.slice_by_size(x, at, [1])]
)
def test_a_large_unsigned_index_does_not_count_from_the_end(pick):
    with pytest.raises(aneext.InputError, match="4294967295"):
        run(pick, normal(3), LARGE[1:2])


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32])
def test_a_clip_of_integers_can_be_open_on_one_side(dtype):
    x = extremes(dtype)
    check(lambda g, x: g.clip(x, 1.0, np.inf), x, np.maximum(x, 1))
    check(lambda g, x: g.clip(x, -3e38, 1.0), x, np.minimum(x, 1))


def test_float_bounds_leave_a_large_integer_exact():
    x = np.array([2**24 + 1, -7, 2**31 - 1], np.int32)
    actual = run(lambda g, x: g.clip(x, np.float32(-2), np.float32(2**30)), x)
    assert actual.tolist() == [2**24 + 1, -2, 2**30]


@pytest.mark.parametrize(
    "arithmetic",
    ["add(x = a, y = a)", "cumsum(x = a)", "scatter(data = a, indices = i, updates = a)"],
)
def test_arithmetic_on_int64_constants_raises_past_int32(arithmetic):
    body = f"""
        tensor<int32, [2]> i = const()[val = tensor<int32, [2]>([0, 1])];
        tensor<int64, [2]> a = gather(x = tensor<int64, [2]>([1, 2000000000]), indices = x);
        tensor<int64, [2]> b = {arithmetic};
        tensor<fp32, [2]> y = cast(x = b, dtype = string("fp32"));"""
    compiled = aneext.compile(program(body, "tensor<int32, [2]> x"), device="cpu")
    assert compiled(np.array([0, 0]))[1] == 2
    with pytest.raises(aneext.InputError, match="does not fit in int32"):
        compiled(np.array([1, 1]))


@pytest.mark.parametrize(
    ("kind", "function"),
    {
        **{name: getattr(np, name) for name in ("maximum", "minimum", "mod")},
        **{name: getattr(np, name) for name in ("less", "less_equal", "greater", "greater_equal")},
        **{"floor_div": np.floor_divide, "real_div": np.floor_divide, "pow": np.power},
    }.items(),
)
def test_large_unsigned_values_compare_and_divide(kind, function):
    x = np.append(LARGE, np.uint32(2**31 + 5))
    check(lambda g, x: getattr(g, kind)(x[:, None], x), x, function(x[:, None], x))


@pytest.mark.parametrize("kind", ["abs", "sign", "square"])
def test_large_unsigned_values_have_no_sign(kind):
    x = extremes("uint32")
    check(lambda g, x: getattr(g, kind)(x), x, getattr(np, kind)(x))


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("uint32", np.uint32(3), np.uint32(2**31 + 1)),
        ("uint32", np.float32(2**31), np.float32(np.inf)),
        ("uint32", np.int32(-1), np.int32(4)),
        ("int32", np.uint32(2), np.uint32(2**32 - 1)),
        ("uint8", np.uint32(2), np.uint32(2**31)),
    ],
)
def test_a_clip_with_unsigned_values_or_bounds(dtype, low, high):
    x = extremes(dtype)
    expected = np.clip(x.astype(float), float(low), float(high)).astype(dtype)
    check(lambda g, x: g.clip(x, low, high), x, expected)
    check(lambda g, x: g.threshold(x, abs(low)), x, np.maximum(x, abs(low).astype(dtype)))
