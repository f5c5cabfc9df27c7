"""A `gather_along_axis` with constant indices stays on the engine, and copies exactly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext
from engine_checks import engine_ops, model, normal, on_engine


def gathered(x, indices, axis, chip="M1"):
    y, report = on_engine(lambda g, x: g.gather_along_axis(x, indices, axis), chip, x=x)
    np.testing.assert_array_equal(y, np.take_along_axis(x, indices, axis))
    return report


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.data(), st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(0, 99))
def test_any_indices_give_what_numpy_does(data, shape, seed):
    rng, axis = np.random.default_rng(seed), data.draw(st.integers(0, len(shape) - 1))
    result = [data.draw(st.integers(1, 6)) if i == axis else n for i, n in enumerate(shape)]
    steps = [data.draw(st.sampled_from([0, 1, -1, 7])) for _ in shape]
    table = rng.integers(-shape[axis], shape[axis], 256, dtype=np.int32)
    indices = table[np.tensordot(steps, np.indices(result), 1)]
    x = (normal(*shape) * 2.0 ** rng.integers(-12, 13, shape)).astype(np.float16)
    gathered(x, indices, axis, data.draw(st.sampled_from(["M1", "M4"])))


DISTANCES = {
    "shifted": lambda d: d + 199,
    "clipped": lambda d: np.clip(d, -16, 16) + 16,
    "bucketed": lambda d: np.sign(-d) * np.ceil(8 * np.log1p(np.abs(d))) + 48,
}


@pytest.mark.parametrize("name", DISTANCES)
def test_relative_attention_needs_no_matrix_for_each_query(name):
    places = np.arange(200)
    indices = DISTANCES[name](places - places[:, None]).astype(np.int32)
    x = normal(2, 200, indices.max() + 1, scale=5000)
    report = gathered(x, np.tile(indices, (2, 1, 1)), 2)
    assert engine_ops(report)["matmul"] == 0


def test_the_double_takes_each_form(engine):
    x, places = normal(2, 6, 11), np.arange(6, dtype=np.int32)
    for rows in (places + 5 - places[:, None], places * places[:, None] % 11):
        indices = np.tile(rows, (2, 1, 1))
        g = model(lambda g, x, at=indices: g.gather_along_axis(x, at, 2), x=x)
        y = aneext.compile(g, device=engine)(x)
        np.testing.assert_array_equal(y, np.take_along_axis(x, indices, 2))


@pytest.mark.parametrize("kind", ["gather", "gather_along_axis"])
@pytest.mark.parametrize(("index", "options"), [(4, {}), (-1, {"validate_indices": True})])
def test_an_index_out_of_range_raises_as_on_the_cpu(kind, index, options):
    x = normal(4)
    g = model(lambda g, x: getattr(g, kind)(x * 2, np.int32([0, index]), 0, **options), x=x)
    with pytest.raises(aneext.InputError, match=f"index {index} is out of range"):
        aneext.compile(g, emulate="M4", guard=False)(x)
