"""Gathers, scatters, sorts and scans against NumPy."""

import numpy as np
import pytest
from hypothesis import given

import aneext
from one_op import (
    assert_near,
    assert_same,
    compile_op,
    floats,
    generators,
    quick,
    run_op,
    some_shape,
)

MERGES = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}


def positions(rng, size, shape):
    return np.asarray(rng.integers(-np.asarray(size), size, shape), np.int32)


@quick
@given(generators)
def test_gather(rng):
    x = floats(rng, some_shape(rng))
    axis = int(rng.integers(x.ndim))
    batch = int(rng.integers(axis + 1))
    indices = positions(rng, x.shape[axis], [*x.shape[:batch], *some_shape(rng, 0, 2)])
    taken = [np.take(x[at], indices[at], axis - batch) for at in np.ndindex(x.shape[:batch])]
    expected = np.reshape(taken, x.shape[:batch] + taken[0].shape)
    assert_same(
        run_op("gather", {"x": x, "indices": indices}, axis=axis, batch_dims=batch), expected
    )


@quick
@given(generators)
def test_gather_nd(rng):
    x = floats(rng, some_shape(rng))
    batch = int(rng.integers(x.ndim))
    depth = int(rng.integers(1, x.ndim - batch + 1))
    shape = [*x.shape[:batch], *some_shape(rng, 0, 2), depth]
    indices = positions(rng, x.shape[batch : batch + depth], shape)
    taken = [x[at][tuple(np.moveaxis(indices[at], -1, 0))] for at in np.ndindex(x.shape[:batch])]
    expected = np.reshape(taken, x.shape[:batch] + taken[0].shape)
    assert_same(run_op("gather_nd", {"x": x, "indices": indices}, batch_dims=batch), expected)


def test_long_gathers_are_shared_between_threads():
    rng = np.random.default_rng(0)
    x, indices = floats(rng, (7, 300, 11)), positions(rng, 300, (7, 999, 11))
    inputs = {"x": x, "indices": indices}
    assert_same(run_op("gather_along_axis", inputs, axis=1), np.take_along_axis(x, indices, 1))
    inputs["indices"] = indices[0, :, :3]
    assert_same(run_op("gather", inputs, axis=1), np.take(x, indices[0, :, :3], 1))


@quick
@given(generators)
@pytest.mark.parametrize("kind", ["scatter", "scatter_along_axis", "scatter_nd"])
def test_scatter_merges_repeated_indices(kind, rng):
    data = floats(rng, some_shape(rng))
    axis = int(rng.integers(data.ndim))
    if kind == "scatter":
        indices = positions(rng, data.shape[axis], some_shape(rng, 0, 2))
        key = (*[slice(None)] * axis, indices)
    elif kind == "scatter_along_axis":
        indices = positions(rng, data.shape[axis], [*data.shape[:axis], 3, *data.shape[axis + 1 :]])
        grid = np.indices(indices.shape)
        key = (*grid[:axis], indices, *grid[axis + 1 :])
    else:
        indices = positions(rng, data.shape[: axis + 1], [*some_shape(rng, 1, 2), axis + 1])
        key = tuple(np.moveaxis(indices, -1, 0))
    updates = rng.uniform(0.5, 2, data[key].shape).astype(np.float32)
    mode = str(rng.choice(list(MERGES)))
    expected = data.copy()
    MERGES[mode].at(expected, key, updates)
    inputs = {"data": data, "indices": indices, "updates": updates}
    options = {} if kind == "scatter_nd" else {"axis": axis}
    assert_near(run_op(kind, inputs, mode=mode, **options), expected)


@pytest.mark.parametrize("index", [4, -5, 2**31 - 1, -(2**31)])
@pytest.mark.parametrize("form", ["", "_along_axis", "_nd"])
@pytest.mark.parametrize("verb", ["gather", "scatter"])
def test_an_index_out_of_range_raises(verb, form, index):
    table = np.arange(4, dtype=np.float32)
    indices = np.array([[0], [index]] if form == "_nd" else [0, index], np.int32)
    inputs = {"x": table} if verb == "gather" else {"data": table, "updates": table[:2]}
    program = compile_op(verb + form, {**inputs, "indices": indices})
    with pytest.raises(aneext.InputError, match=f"{verb}.*index {index} is out of range.*size 4"):
        program(**inputs, indices=indices)
    assert np.isfinite(program(**inputs, indices=indices * 0)).all()


def test_the_ios17_form_takes_no_negative_index():
    inputs = {"x": np.arange(4, dtype=np.float32), "indices": np.array([-1], np.int32)}
    assert run_op("gather", inputs) == 3
    with pytest.raises(aneext.InputError, match="index -1 is out of range"):
        run_op("gather", inputs, validate_indices=False)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint16", "int32"])
def test_rows_of_a_constant_table(dtype):
    table = np.random.default_rng(0).uniform(0, 100, (50, 19)).astype(dtype)
    indices = np.array([[49, 0], [7, 7]], np.int32)
    program = compile_op("gather", {"indices": indices}, x=table)
    assert_same(program(indices), table[indices])
    with pytest.raises(aneext.InputError, match="index 50 is out of range"):
        program(indices + 1)


def test_dividing_an_integer_by_zero_raises():
    zero = np.zeros(1, np.int32)
    with pytest.raises(aneext.InputError, match="divided by zero"):
        run_op("scatter", {"data": zero, "indices": zero, "updates": zero}, mode="div")


@quick
@given(generators)
def test_sorts_keep_the_order_of_equal_elements(rng):
    shape = some_shape(rng, 1, 3)
    axis = int(rng.integers(len(shape)))
    shape[axis] *= int(rng.choice([1, 150]))
    x = rng.integers(-9, 9, shape).astype(rng.choice(["float32", "int32"]))
    ascending = bool(rng.integers(2))
    order = np.argsort(x if ascending else -x, axis, kind="stable")
    assert_same(run_op("argsort", {"x": x}, axis=axis, ascending=ascending), order)
    k = int(rng.integers(1, min(shape[axis], 5) + 1))
    values, indices = run_op("topk", {"x": x}, k=k, axis=axis, ascending=ascending)
    assert_same(indices, order.take(range(k), axis))
    assert_same(values, np.take_along_axis(x, indices, axis))


def test_nan_sorts_above_infinity():
    x = np.array([0.0, -np.nan, np.inf, -0.0, -np.inf], np.float32)
    assert_same(run_op("argsort", {"x": x}, ascending=True), [4, 0, 3, 2, 1])


@quick
@given(generators)
def test_cumsum(rng):
    x = rng.integers(-99, 99, some_shape(rng)).astype(rng.choice(["float32", "int32"]))
    axis = int(rng.integers(-x.ndim, x.ndim))
    exclusive, reverse = (bool(flag) for flag in rng.integers(2, size=2))
    sums = np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
    actual = run_op("cumsum", {"x": x}, axis=axis, exclusive=exclusive, reverse=reverse)
    assert_same(actual, sums - x * exclusive)


@quick
@given(generators)
def test_one_hot(rng):
    indices = rng.integers(0, 4, some_shape(rng, 1, 3)).astype(np.int32)
    axis = int(rng.integers(-indices.ndim - 1, indices.ndim + 1))
    expected = np.moveaxis(np.where(indices[..., None] == np.arange(4), 2.5, -1), -1, axis)
    options = {"one_hot_vector_size": 4, "axis": axis, "on_value": 2.5, "off_value": -1.0}
    assert_same(run_op("one_hot", {"indices": indices}, **options), expected)


@pytest.mark.parametrize("index", [-1, 4])
def test_one_hot_refuses_an_index_out_of_range(index):
    with pytest.raises(aneext.InputError, match=f"index {index} is out of range"):
        run_op("one_hot", {"indices": np.int32([0, index])}, one_hot_vector_size=4)


def test_non_zero_of_a_constant():
    x = np.array([[0, 1.5, -0.0], [-2, 0, 3]], np.float32)
    assert_same(run_op("non_zero", {}, x=x), np.argwhere(x))


def test_non_zero_of_an_input():
    x = np.array([[1, 0, 2], [0, 0, -3]], np.int32)
    program = compile_op("non_zero", {"x": x})
    for given_x in x, x - 1, x * 0:
        assert_same(program(given_x), np.argwhere(given_x))
