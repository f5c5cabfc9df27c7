"""Fixing shapes, and folding what is then known."""

import numpy as np
import pytest

import aneext
from engine_checks import model, normal


def ops_of(g, **options):
    return [finding.op for finding in aneext.check(g, **options).findings]


def test_shape_arithmetic_and_dead_code_disappear():
    g = aneext.Graph()
    x = g.input("x", (None, 6))
    g.exp(x)
    rows = g.shape(x)[:1] * 2
    g.output("y", g.relu(g.reshape(x, g.concat([rows, np.int32([3])], axis=0))))
    assert ops_of(g, shapes={"x": (4, 6)}) == ["reshape", "relu"]
    assert aneext.compile(g, device="cpu")(normal(5, 6)).shape == (10, 3)


def test_a_branch_on_a_shape_is_decided():
    g = aneext.Graph()
    x = g.input("x", (None,))
    g.output("y", g.cond(g.greater(g.shape(x)[0], 2), lambda: g.relu(x), lambda: g.tanh(x)))
    assert [ops_of(g, shapes={"x": (size,)}) for size in (2, 3)] == [["tanh"], ["relu"]]


def test_a_loop_takes_the_shape_that_it_starts_with():
    g = aneext.Graph()
    x = g.input("x", (None,))
    g.output("y", g.while_loop(lambda i, x: g.less(i, 3), lambda i, x: (i + 1, x * 2.0), (0, x))[1])
    assert aneext.compile(g, device="cpu")(np.float32([1, 2])).tolist() == [8, 16]


@pytest.mark.parametrize(("side", "ops"), [(100, ["add"]), (3000, ["fill", "add"])])
def test_folding_adds_only_so_much_memory(side, ops):
    assert ops_of(model(lambda g, x: x + g.fill([side, side], 1.0), x=normal(1))) == ops


def test_random_values_are_not_folded():
    program = aneext.compile(model(lambda g: g.random_normal([8])), device="cpu")
    assert program().tolist() != program().tolist()


def test_a_shape_that_the_ops_do_not_admit_is_the_callers_error():
    g = aneext.Graph()
    g.output("y", g.reshape(g.input("x", (None,)), [-1, 4], name="rows"))
    with pytest.raises(aneext.InputError, match='reshape "rows"'):
        aneext.check(g, shapes={"x": (6,)})
