"""Copies between layouts and dtypes, as a call makes them of its arrays."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext
from cpu_programs import assert_same, build, normal


def passing(shape, dtype):
    return build(lambda g, x: x, np.empty(shape, dtype))


def test_every_half_widens_exactly_and_every_tie_narrows_to_even():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_same(passing(halves.shape, "float32")(halves), halves.astype(np.float32))
    finite = halves[:0x7C00].astype(np.float32)
    ties = (finite[:-1] + finite[1:]) / 2
    near = np.stack([ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    assert_same(passing(near.shape, "float16")(near), near.astype(np.float16))


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    st.lists(st.sampled_from([1, 2, 7, 8, 9, 35]), min_size=1, max_size=3),
    st.sampled_from(["float16", "float32", "float64", "int32", "int64", "int16", "uint8"]),
    st.sampled_from(["float16", "float32", "int32", "int8"]),
    st.data(),
)
def test_any_strides_and_dtypes(shape, source, target, data):
    if np.dtype(source).kind == "f" and np.dtype(target).kind != "f":
        target = "float32"
    x = (abs(normal(*shape)) * 20).astype(source)
    x = x[tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 2, -1]))) for _ in shape)]
    x = x.transpose(data.draw(st.permutations(range(len(shape)))))
    assert_same(passing(x.shape, target)(x), x.astype(target))


@pytest.mark.parametrize("place", [0, 9, 18])
@pytest.mark.parametrize(
    ("value", "source", "target"),
    [
        (65520, "float32", "float16"),
        (2**31, "int64", "int32"),
        (2**63, "uint64", "int8"),
        (-1, "int32", "uint8"),
        (128, "int32", "int8"),
        (1e39, "float64", "float32"),
    ],
)
def test_a_value_that_does_not_fit_raises_wherever_it_is(value, source, target, place):
    x = np.zeros(19, source)
    x[place] = value
    with pytest.raises(aneext.InputError, match=re.escape(f"{value} does not fit {target}")):
        passing(x.shape, target)(x)
