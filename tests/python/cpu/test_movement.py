"""Views, copies and slices whose bounds are computed in a run."""

import numpy as np
import pytest

import aneext
from cpu_programs import assert_same, build, normal, run, working_ops
from mil_text import program as mil_program


def ints(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "int8", "bool"])
@pytest.mark.parametrize("shape", [(3, 5, 2), (2, 9, 41), (3, 130, 259)])
def test_transposes(shape, dtype):
    x = (normal(*shape) * 3).astype(np.int8).astype(dtype)
    orders = [(0, 2, 1), (2, 1, 0), (1, 0, 2), (1, 2, 0)]
    results = run(lambda g, x: tuple(x.transpose(order) for order in orders), x, threads=2)
    for actual, order in zip(results, orders, strict=True):
        assert_same(actual, x.transpose(order))


def test_views_do_no_work():
    def views(g, x):
        heads = g.split(x.reshape(4, 6, 8).transpose(1, 0, 2), num_splits=2, axis=0)[1]
        return g.relu(g.tile(g.expand_dims(heads[::-1, 1:], [0]), [2, 1, 1, 1]))

    x = normal(4, 48)
    program = build(views, x)
    heads = x.reshape(4, 6, 8).transpose(1, 0, 2)[3:]
    assert_same(program(x), np.maximum(np.stack([heads[::-1, 1:]] * 2), 0))
    assert working_ops(program, x) == ["relu"]


def test_outputs_that_are_inputs_constants_or_each_other():
    x = normal(3, 4)
    results = run(lambda g, x: (x, g.constant(ints(1, 2)), y := x + 1, y, y.reshape(12), y[1]), x)
    expected = [x, ints(1, 2), x + 1, x + 1, (x + 1).ravel(), x[1] + 1]
    for actual, wanted in zip(results, expected, strict=True):
        assert_same(actual, wanted)


@pytest.mark.parametrize(
    ("mode", "numpy_mode"),
    [("constant", "constant"), ("reflect", "reflect"), ("replicate", "edge")],
)
def test_pad(mode, numpy_mode):
    x = normal(4, 3, 20)
    actual = run(lambda g, x: g.pad(x.transpose(1, 2, 0), [0, 2, 11, 9, 3, 0], mode), x)
    assert_same(actual, np.pad(x.transpose(1, 2, 0), [(0, 2), (11, 9), (3, 0)], numpy_mode))


def test_joins():
    x, y = normal(2, 3), normal(2, 3, seed=1)
    results = run(
        lambda g, x, y: (
            g.concat([x, y[:, :0], y[:, 1:]], -1),
            g.concat([x, y], 1, interleave=True),
            g.stack([x, y, x], 1),
            g.tile(x, [2, 3]),
            g.pad(x[:0], [1, 1, 0, 1], constant_val=7.0),
        ),
        x,
        y,
    )
    expected = [
        np.hstack([x, y[:, 1:]]),
        np.stack([x, y], 2).reshape(2, 6),
        np.stack([x, y, x], 1),
        np.tile(x, [2, 3]),
        np.full((2, 4), 7, np.float32),
    ]
    for actual, wanted in zip(results, expected, strict=True):
        assert_same(actual, wanted)


def test_an_fp16_cache_is_joined_in_its_output():
    past, new = normal(2, 9, 8, dtype=np.float16), normal(2, 1, 8, dtype=np.float16)
    program = build(lambda g, p, n: (y := g.concat([p, n * 2], 1), y[:, -2:] * 2), past, new)
    expected = np.concatenate([past, new * 2], 1)
    present, recent = program(past, new)
    assert_same(present, expected)
    assert_same(recent, expected[:, -2:] * 2)


def test_a_slice_that_starts_where_an_input_says():
    x = normal(5, 6)
    program = build(lambda g, x, at: g.slice_by_size(x, at, [2, 3]), x, ints(0, 0))
    assert_same(program(x, ints(3, 1)), x[3:5, 1:4])
    assert_same(program(x, ints(-2, -3)), x[3:, 3:])
    for outside in [ints(4, 0), ints(0, -7), ints(0, -12), ints(2**31 - 1, 0)]:
        with pytest.raises(aneext.InputError, match=r"slice_by_size.*axis"):
            program(x, outside)


@pytest.mark.parametrize(
    ("statement", "right", "wrong"),
    [
        ("tensor<fp32, [1]> y = slice_by_size(x = c, begin = two, size = x)", -1, 9),
        ("tensor<fp32, [1]> y = slice_by_size(x = c, begin = zero, size = x)", 1, -2),
        ("tensor<fp32, [0]> y = slice_by_index(x = c, begin = zero, end = x)", 0, 2),
        ("tensor<int32, [0, 1]> y = non_zero(x = x)", 0, 2),
    ],
)
def test_a_declared_shape_is_checked_against_the_inputs(statement, right, wrong):
    body = f"""
        tensor<fp32, [3]> c = const()[val = tensor<fp32, [3]>([1, 2, 3])];
        tensor<int32, [1]> zero = const()[val = tensor<int32, [1]>([0])];
        tensor<int32, [1]> two = const()[val = tensor<int32, [1]>([2])];
        {statement};"""
    program = aneext.compile(mil_program(body, "tensor<int32, [1]> x"), device="cpu")
    assert program(ints(right)).shape == program.outputs["y"].shape
    with pytest.raises(aneext.InputError, match=r"does not hold|has room for exactly"):
        program(ints(wrong))


def test_boxes_that_name_no_images_take_no_indices():
    with pytest.raises(aneext.CompileError, match="box_indices"):
        build(
            lambda g, x, roi, at: g.crop_resize(x, roi=roi, box_indices=at),
            normal(2, 1, 4, 4),
            normal(4, 1, 4, 1, 1),
            ints(1),
        )


def test_an_update_where_inputs_say_leaves_its_operand_alone():
    def update(g, x, part, begin, end):
        doubled = x * 2
        return g.slice_update(doubled, part, begin, end, stride=[2, -1]), doubled

    x, part = normal(5, 6), normal(2, 3)
    program = build(update, x, part, ints(0, 0), ints(0, 0))
    expected = x * 2
    expected[1:4:2, 4:1:-1] = part
    updated, doubled = program(x, part, ints(1, 4), ints(4, 1))
    assert_same(updated, expected)
    assert_same(doubled, x * 2)
    with pytest.raises(aneext.InputError, match=r"slice_update.*not hold 2 element"):
        program(x, part, ints(4, 4), ints(8, 1))


def test_a_carried_output_does_not_overwrite_its_input_early():
    x = normal(9, 9)
    request = build(lambda g, x: x + x.T[::-1], x).request(carry={"y0": "x0"})
    (state,) = request.states.values()
    state[...] = x
    request.run()
    assert_same(np.asarray(state), x + x.T[::-1])


@pytest.mark.parametrize("reps", [[2] * 7, [2] * 9, [2, 1, 1, 2] * 3])
def test_a_tile_of_high_rank(reps):
    x = normal(*[2] * len(reps))
    assert_same(run(lambda g, x: g.tile(x, reps), x), np.tile(x, reps))
