"""cond, while_loop and lists."""

import numpy as np
import pytest

import aneext
from cpu_programs import assert_close, assert_same, build, normal, run


def test_a_copy_made_in_one_branch_is_not_relied_on_later():
    def function(g, x, flag):
        turned = (x + 1).T
        chosen = g.cond(flag, lambda: turned.reshape(12) * 2, lambda: x.reshape(12))
        return chosen, turned.reshape(12)

    program = build(function, normal(3, 4), np.array(True))
    for seed, flag in enumerate([False, True, False]):
        x = normal(3, 4, seed=seed)
        chosen, flat = program(x, np.array(flag))
        assert_same(flat, (x + 1).T.ravel())
        assert_same(chosen, flat * 2 if flag else x.ravel())


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_loop_variables_change_all_at_once(steps):
    def step(i, a, b, c):
        return i + 1, b, a.T, c[::-1] + a

    arrays = [normal(9, 9, seed=seed) for seed in range(3)]
    results = run(
        lambda g, n, *xs: g.while_loop(lambda i, *_: i < n, step, [0, *xs]),
        np.array(steps, np.int32),
        *arrays,
    )
    expected = [np.int32(0), *arrays]
    for _ in range(steps):
        expected = step(*expected)
    for actual, wanted in zip(results, expected, strict=True):
        assert_same(actual, wanted)


def test_nested_loops_leave_outer_values_intact():
    def function(g, x):
        outer = x + 1

        def rounds(i, total):
            middle = g.tanh(outer) * 2
            _, total = g.while_loop(
                lambda j, _: j < i,
                lambda j, t: (j + 1, g.softmax(g.softmax(middle)) + t),
                [0, total],
            )
            return i + 1, total

        return g.while_loop(lambda i, _: i < 4, rounds, [0, x])[1]

    def softmax(x):
        return np.exp(x) / np.exp(x).sum()

    x = normal(20)
    assert_close(run(function, x), x + 6 * softmax(softmax(np.tanh(x + 1) * 2)))


def test_an_endless_loop_is_stopped():
    with pytest.raises(aneext.InputError, match=r"while_loop.*limit of 1000000 iterations"):
        run(lambda g, n: g.while_loop(lambda i: i > 0, lambda i: [i], [n]), np.array(1, np.int32))


def test_a_loop_variable_that_grows_is_refused():
    with pytest.raises(aneext.CompileError, match=r"while_loop|shape"):
        build(
            lambda g, x: g.while_loop(lambda v: v[0] < 0, lambda v: [g.concat([v, v], 0)], [x]),
            normal(2),
        )


def test_a_list_grows_in_a_loop():
    def function(g, x, n):
        empty = g.make_list(init_length=0, elem_shape=[3])
        _, rows = g.while_loop(
            lambda i, _: i < n,
            lambda i, rows: (i + 1, g.list_write(rows, i, x * i.astype("float32"))),
            [0, empty],
        )
        return g.list_length(rows), g.list_gather(rows, [4, 1])

    x = normal(3)
    program = build(function, x, np.array(0, np.int32))
    length, rows = program(x, np.array(2000, np.int32))
    assert length == 2000
    assert_same(rows, np.stack([x * 4, x]))
    with pytest.raises(aneext.InputError, match="index 4 is out of range for a list of 3"):
        program(x, np.array(3, np.int32))


def test_a_list_of_negative_length_is_refused():
    with pytest.raises(aneext.InputError, match="length -3 of a list is negative"):
        run(lambda g, n: g.list_length(g.make_list(init_length=n, elem_shape=[2])), np.int32(-3))


def test_a_write_leaves_the_earlier_list_as_it_was():
    def function(g, x, at):
        empty = g.make_list(init_length=3, dynamic_length=False, elem_shape=[4])
        first = g.list_scatter(empty, [2, 0], x)
        second = g.list_write(first, at, x[0] + 1)
        return g.list_gather(second, [0, 1, 2]), g.list_read(first, at)

    x = normal(2, 4)
    program = build(function, x, np.array(0, np.int32))
    second, old = program(x, np.array(0, np.int32))
    assert_same(second, np.stack([x[0] + 1, np.zeros(4, "f4"), x[0]]))
    assert_same(old, x[1])
    for index, message in [(3, "can hold 3 elements"), (-1, "negative")]:
        with pytest.raises(aneext.InputError, match=message):
            program(x, np.array(index, np.int32))


@pytest.mark.parametrize("also_reads", [False, True])
def test_a_loop_that_scatters_into_its_variables(also_reads):
    """One that nothing else reads is written in place, even while the two change places."""
    g = aneext.Graph()
    x = g.input("x", (5, 3))

    def body(i, a, b):
        row = g.gather(x, i[None])
        filled = g.scatter(a, i[None], row, 0, "add")
        return i + 1, b + a if also_reads else b, filled

    _, *results = g.while_loop(lambda i, *_: i < 5, body, [0, x, x * 2])
    g.output("y", g.stack([*results, x], 0))
    values = np.arange(15, dtype=np.float32).reshape(5, 3)
    a, b = values, values * 2
    for i in range(5):
        filled = a.copy()
        filled[i] += values[i]
        a, b = b + a if also_reads else b, filled
    np.testing.assert_array_equal(aneext.compile(g, device="cpu")(values), [a, b, values])
