"""Ops that make tensors of nothing: ranges, fills and random numbers."""

import numpy as np
import pytest

import aneext
from mil_text import program
from one_op import assert_near, assert_same, compile_op, run_op

COUNT = 40_000  # The standard error of a mean of these is 1/200 of their deviation.
RANDOM = ["random_bernoulli", "random_normal", "random_uniform"]


@pytest.mark.parametrize(
    ("start", "end", "step"), [(2, 11, 3), (5, -5, -4), (3, 3, 1), (4, 0, 1), (0.5, 2.0, 0.25)]
)
def test_range(start, end, step):
    assert_same(
        run_op("range_1d", {}, start=start, end=end, step=step), np.arange(start, end, step)
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("end", "step", "length"), [(1, 0.01, 100), (1, 0.1, 10), (2, 0.2, 10)])
def test_a_step_that_was_rounded_down_adds_no_element(dtype, end, step, length):
    found = run_op("range_1d", {}, start=dtype(0), end=dtype(end), step=dtype(step))
    assert_near(found, np.arange(length) * step, 2e-3)


def test_an_int64_range_past_int32_is_refused_and_not_wrapped():
    body = """
    tensor<int64, [2]> r = range_1d(
        start = int64(0), end = int64(8000000000), step = int64(4000000000));
    tensor<fp32, [2]> y = cast(x = r, dtype = string("fp32"));
    """
    with pytest.raises(aneext.CompileError, match="does not fit int32"):
        aneext.compile(program(body), device="cpu")


def test_fill_and_shape():
    x = np.zeros((2, 3), np.float32)
    assert_same(run_op("fill", {"value": np.array(7, np.int32)}, shape=[2, 3]), x + 7)
    assert_same(run_op("fill_like", {"ref_tensor": x}, value=1.5), x + 1.5)
    assert_same(run_op("shape", {"x": x}), [2, 3])


def test_the_distributions():
    normal = run_op("random_normal", {}, shape=[COUNT], mean=3.0, stddev=2.0, seed=1)
    assert_near(np.quantile(normal, [0.1587, 0.5, 0.9772]), np.array([1, 3, 7]), 0.04)
    uniform = run_op("random_uniform", {}, shape=[COUNT], low=-1.0, high=3.0, seed=1)
    assert_near(np.quantile(uniform, [0, 0.25, 0.5, 1]), np.array([-1, 0, 1, 3]), 0.04)
    coins = run_op("random_bernoulli", {}, shape=[COUNT], prob=0.2, seed=1)
    assert set(coins) == {0, 1}
    assert abs(coins.mean() - 0.2) < 0.01


def test_a_uniform_fp16_value_never_rounds_up_to_high():
    values = run_op(
        "random_uniform", {}, shape=[COUNT], low=np.float16(0), high=np.float16(1), seed=1
    )
    assert values.dtype == np.float16
    assert values.max() < 1


@pytest.mark.parametrize("mode", ["probs", "logits"])
def test_categorical(mode):
    chances = np.array([[0.1, 0, 0.9, 0], [0, 0.5, 0.25, 0.25]], np.float32)
    with np.errstate(divide="ignore"):
        x = chances * 3 if mode == "probs" else np.log(chances) + 200
    program = compile_op("random_categorical", {"x": x}, mode=mode, size=COUNT, seed=1)
    found = np.array([np.bincount(row.astype(int), minlength=4) for row in program(x)]) / COUNT
    assert_near(found, chances, 0.01)
    assert_same(found == 0, chances == 0)
    with pytest.raises(aneext.InputError, match="no distribution"):
        program(x * np.nan)


@pytest.mark.parametrize("kind", RANDOM)
def test_every_run_draws_afresh_and_a_seed_repeats_the_runs(kind):
    def two_runs(seed):
        program = compile_op(kind, {}, shape=[64], seed=seed)
        return [program().tolist(), program().tolist()]

    first, second = two_runs(5)
    assert first != second
    assert two_runs(5) == [first, second]
    assert two_runs(6)[0] not in (first, second)
    assert two_runs(-1) != two_runs(-1)


def test_two_unseeded_ops_are_independent():
    g = aneext.Graph()
    g.output("y", g.random_normal([COUNT]) - g.random_normal([COUNT]))
    assert abs(aneext.compile(g, device="cpu")().var() - 2) < 0.2
