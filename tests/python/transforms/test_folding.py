"""Arithmetic on shapes, which is folded without a backend, and once for ops that repeat."""

import operator
import re
from collections import Counter

import numpy as np
import pytest

import aneext
import onnx_models

TABLE = np.arange(24, dtype=np.int32).reshape(2, 3, 4) - 7
COLUMN = np.int32([[3], [5], [-2]])
SHAPES = [(3, 5, 2, 4), (5, 3, 3, 1), (3, 5, 2, 4)]

COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


def assert_folds(build, expected):
    """Both take the input's shape, and give a list. All are folded in one program."""
    g = aneext.Graph()
    for index, y in enumerate(build(g, g.shape(g.input("x", (None,) * 4)))):
        g.output(f"y{index}", y)
    program = aneext.compile(g, device="cpu")
    for shape in SHAPES:
        outputs = program.run({"x": np.zeros(shape, np.float32)}).values()
        for actual, wanted in zip(outputs, expected(np.int32(shape)), strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
    assert set(program.placement[0].ops) <= {"identity"}


def test_elementwise_ops_broadcast():
    ops = ARITHMETIC | COMPARISONS
    others = (COLUMN, TABLE, np.int32(3))
    assert_folds(
        lambda g, s: [getattr(g, kind)(s, other) for kind in ops for other in others],
        lambda s: [apply(s, other) for apply in ops.values() for other in others],
    )


def test_logic():
    def cases(both, either, where, s):
        p, q = s > COLUMN, s < 4
        return [both(p, q), either(p, q), where(p, s, TABLE), where(p, TABLE, s)]

    assert_folds(
        lambda g, s: cases(g.logical_and, g.logical_or, g.select, s),
        lambda s: cases(np.logical_and, np.logical_or, np.where, s),
    )


def test_slices():
    keys = [np.s_[1], np.s_[0], np.s_[:, ::-1], np.s_[:, 1:, ::2], np.s_[-1, :, 3:0:-2]]
    keys += [np.s_[..., 2], np.s_[1, 2, 3]]
    assert_folds(
        lambda g, s: [(s + TABLE)[key] for key in keys],
        lambda s: [(s + TABLE)[key] for key in keys],
    )


def test_joins():
    def cases(concat, stack, s):
        t = s * TABLE
        joined = [concat([t, TABLE, t], axis) for axis in (0, 1, -1)]
        joined += [concat([t[:, :1], t], 1), concat([s, s[:2]], 0), concat([s[:2], s], 0)]
        return joined + [stack([t, TABLE], axis) for axis in range(4)] + [stack([s[1], s[0]], 0)]

    assert_folds(
        lambda g, s: cases(g.concat, g.stack, s), lambda s: cases(np.concatenate, np.stack, s)
    )


def test_gathers_tiles_and_ranges():
    picks = np.int32([[3, 0], [1, 1]])
    assert_folds(
        lambda g, s: [
            g.gather(s, picks),
            g.gather(s, -picks),
            g.gather(s + COLUMN, picks, axis=1),
            g.tile(s + COLUMN, reps=[2, 3]),
            g.range_1d(start=s[0], end=-4, step=-2),
            g.range_1d(start=-4, end=s[0], step=2),
        ],
        lambda s: [
            s[picks],
            s[-picks],
            (s + COLUMN)[:, picks],
            np.tile(s + COLUMN, (2, 3)),
            np.arange(s[0], -4, -2, np.int32),
            np.arange(-4, s[0], 2, np.int32),
        ],
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, s: s * 2**30, "does not fit in int32"),
        (lambda g, s: g.gather(np.int32([7, 8]), s), "index 2 is out of range"),
    ],
)
def test_a_bad_value_raises(build, message):
    g = aneext.Graph()
    g.output("y", build(g, g.shape(g.input("x", (None,)))))
    program = aneext.compile(g, device="cpu")
    program(np.zeros(1))
    with pytest.raises(aneext.InputError, match=message):
        program(np.zeros(2))


def test_arithmetic_on_a_free_shape_is_kept_once(tmp_path):
    g = aneext.Graph()
    x, other = g.input("x", (None, None)), g.input("other", (None, None))

    def zeros(like, step):
        whole = g.slice_by_index(
            g.shape(like), [0], [0], stride=[step], begin_mask=[True], end_mask=[True]
        )
        return g.fill(shape=g.concat([whole], 0) + 1, value=0.0)

    for index, y in enumerate([zeros(x, 1), zeros(x, 1), zeros(x, -1), zeros(other, 1)]):
        g.output(f"y{index}", y)
    program = aneext.compile(g, device="cpu")
    outputs = program(np.ones((2, 3)), np.ones((4, 5)))
    assert [y.shape for y in outputs] == [(3, 4), (3, 4), (4, 3), (5, 6)]
    program.save(tmp_path / "saved")
    kinds = Counter(re.findall(r"= (\w+)\(", (tmp_path / "saved/model.mil").read_text()))
    assert [kinds[kind] for kind in ("shape", "slice_by_index", "concat", "add")] == [2, 1, 0, 3]


def test_only_a_slice_of_the_whole_of_a_free_shape_is_dropped():
    keys = [np.s_[0:], np.s_[1:], np.s_[::-1], np.s_[::2], np.s_[:-1], np.s_[:3]]
    g = aneext.Graph()
    x = g.input("x", (None, 2))
    for index, key in enumerate(keys):
        begin, end, step = key.start or 0, key.stop or 0, key.step or 1
        masks = {"begin_mask": [key.start is None, True], "end_mask": [key.stop is None, True]}
        part = g.slice_by_index(x, [begin, 0], [end, 0], stride=[step, 1], **masks)
        g.output(f"y{index}", g.abs(part))
    program = aneext.compile(g, device="cpu")
    given = np.arange(10, dtype=np.float32).reshape(5, 2)
    for key, actual in zip(keys, program(given), strict=True):
        np.testing.assert_array_equal(actual, given[key])
    assert program.placement[0].ops.count("slice_by_index") == len(keys) - 1


@pytest.mark.parametrize("padding", range(4))
def test_rows_of_a_table_at_any_alignment_in_its_file(padding, tmp_path):
    table = onnx_models.normal(64, 32)
    name = "table" + "_" * padding
    graph = f"""(float[n] x, int64[2] ids) => (float[1, 32] folded, float[2, 32] rows) {{
        length = Shape(x)
        folded = Gather({name}, length)
        rows = Gather({name}, ids)
    }}"""
    model = onnx_models.parse(graph, **{name: table})
    program = aneext.compile(onnx_models.save(model, tmp_path), device="cpu")
    for length in (3, 63):
        folded, rows = program(np.zeros(length), np.array([5, length]))
        np.testing.assert_array_equal(folded, table[[length]])
        np.testing.assert_array_equal(rows, table[[5, length]])
