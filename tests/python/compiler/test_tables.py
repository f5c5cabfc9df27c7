"""The engine's own `gelu` and `silu` are used only where samples show that they may be."""

import math
import pickle
import warnings

import numpy as np
import pytest

import aneext
from engine_checks import devices, engine_ops, model, normal

UP, DOWN = normal(256, 32, scale=32**-0.5), normal(32, 256, scale=1 / 16)
SHAPE = (2048, 32)
FUNCTIONS = {
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "silu": lambda x: x / 2 * (1 + np.tanh(x / 2)),
}
each_kind = pytest.mark.parametrize("kind", FUNCTIONS)


def mlp(kind, shape=SHAPE, head=lambda g, y: y):
    return model(
        lambda g, x: head(g, g.linear(getattr(g, kind)(g.linear(x, UP)), DOWN)), x=normal(*shape)
    )


def sized(size, seed=0):
    return normal(*SHAPE, scale=size, seed=seed)


def error_on(program, kind, x):
    expected = FUNCTIONS[kind](x[:256].astype(np.float64) @ UP.T) @ DOWN.T
    return np.linalg.norm(program(x)[:256] - expected) / np.linalg.norm(expected)


def ops_of(source, chip="M4", **options):
    report = aneext.check(source, chip, **options)
    assert devices(report) == ["ane"]
    return engine_ops(report)


@each_kind
@pytest.mark.parametrize("chip", ["M1", "M4"])
def test_values_of_ordinary_size_take_the_table(kind, chip):
    program = aneext.compile(mlp(kind), emulate=chip, samples=[sized(2)])
    ops = ops_of(program, chip)
    assert (ops[kind], ops["tanh"], ops["mul"]) == (1, 0, 0)
    assert error_on(program, kind, sized(2, seed=1)) < 0.01
    assert program.stats.cpu_runs == 0
    assert ops_of(pickle.loads(pickle.dumps(program)), chip) == ops


@each_kind
@pytest.mark.parametrize("size", [0.05, 1, 100])
def test_without_samples_nothing_rests_on_a_table(kind, size):
    assert kind not in ops_of(mlp(kind))
    program = aneext.compile(mlp(kind), emulate="M4", guard=False)
    assert error_on(program, kind, sized(size)) < 0.005


@each_kind
def test_one_quiet_sample_rules_the_table_out(kind):
    program = aneext.compile(mlp(kind), emulate="M4", samples=[sized(2), sized(0.05)])
    assert kind not in ops_of(program)
    assert error_on(program, kind, sized(0.05, seed=1)) < 0.005
    assert program.stats.cpu_runs == 0
    # The quiet one is no longer there to be judged.
    assert kind not in ops_of(program, samples=[sized(2)])


def test_a_table_that_saves_no_time_is_not_used():
    assert "gelu" not in ops_of(mlp("gelu", (1, 32)), samples=[normal(1, 32, scale=2)])


def test_behind_a_softmax_a_table_must_be_accurate_on_its_own():
    g = mlp("gelu", head=lambda g, y: g.softmax(y, axis=-1))
    assert "gelu" not in ops_of(g, samples=[sized(0.5)])
    assert "gelu" in ops_of(g, samples=[sized(2)])


@each_kind
@pytest.mark.parametrize("sampled", [0.6, 2])
def test_ever_smaller_or_larger_inputs_stay_right(kind, sampled):
    for factors in (0.8 ** np.arange(0, 24, 2), [3, 30, 3000]):
        program = aneext.compile(mlp(kind), emulate="M4", samples=[sized(sampled)])
        assert kind in ops_of(program)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", aneext.PrecisionWarning)
            for factor in factors:
                assert error_on(program, kind, sized(sampled * factor, seed=1)) < 0.05, factor


@each_kind
def test_a_far_smaller_input_gets_a_plan_without_the_table(kind):
    quiet = sized(0.02, seed=1)
    bare = aneext.compile(mlp(kind), emulate="M4", samples=[sized(2)], guard=False)
    assert error_on(bare, kind, quiet) > 0.05

    program = aneext.compile(mlp(kind), emulate="M4", samples=[sized(2)])
    with pytest.warns(aneext.PrecisionWarning):
        program.warm_up({"x": quiet})
    answered = program.stats.cpu_runs
    assert error_on(program, kind, quiet) < 0.005
    assert program.stats.cpu_runs == answered
    assert kind not in ops_of(pickle.loads(pickle.dumps(program)))


@pytest.mark.parametrize("rest", [0, 0.05])
def test_padding_or_silence_beside_the_usual_peak_is_checked(rest):
    x = sized(0.6)
    program = aneext.compile(mlp("gelu"), emulate="M4", samples=[x])
    assert "gelu" in ops_of(program)
    quiet = x * np.float32(rest)
    quiet[-1] = x[abs(x).max(1).argmax()]
    expected = aneext.compile(mlp("gelu"), device="cpu")(quiet)
    with pytest.warns(aneext.PrecisionWarning):
        assert np.linalg.norm(program(quiet) - expected) < 0.01 * np.linalg.norm(expected)
