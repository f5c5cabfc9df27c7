"""All the loops of a run share 10,000,000 iterations."""

import numpy as np
import pytest

import aneext
from cpu_programs import build
from onnx_models import parse, save

REFUSAL = "loops of this run together pass the limit of 10000000 iterations"
ONE = np.int32(1)


def count_to(g, n):
    return g.while_loop(lambda i: i < n, lambda i: i + 1, [0])[0]


def nested(g, outer, inner):
    """Takes `outer * (inner + 1)` iterations."""
    return g.while_loop(
        lambda i, _: i < outer, lambda i, total: (i + 1, total + count_to(g, inner + i * 0)), [0, 0]
    )[1]


def test_nested_loops_take_the_budget_and_no_more_in_each_run():
    program = build(lambda g, a, b, c: nested(g, a, b) + count_to(g, c), ONE, ONE, ONE)
    with pytest.raises(aneext.InputError, match=REFUSAL):
        program(10_000, 999, 1)
    assert program(10_000, 999, 0) == 9_990_000


def test_onnx_loops_that_would_run_for_days_stop(tmp_path):
    inner = "b (int64 j, bool d, float u) => (bool d, float v) { v = Neg(u) }"
    outer = f"a (int64 i, bool c, float s) => (bool c, t) {{ t = Loop <body = {inner}> (n, , s) }}"
    model = parse(f"(float x, int64 n) => (y) {{ y = Loop <body = {outer}> (n, , x) }}")
    program = aneext.compile(save(model, tmp_path), device="cpu")
    assert program(2.0, 3) == -2
    with pytest.raises(aneext.InputError, match=REFUSAL):
        program(2.0, 1_000_000)


def test_stages_share_the_budget():
    def function(g, n):
        found = g.non_zero(g.stack([nested(g, n, 999), n], 0))
        return nested(g, n + g.reduce_min(g.gather(found, found[:, 0])), 999)

    program = build(function, ONE)
    assert program(3) == 3 * 999
    with pytest.raises(aneext.InputError, match=REFUSAL):
        program(5001)


@pytest.mark.parametrize("is_queued", [False, True])
def test_segments_share_the_budget(is_queued):
    def function(g, n, x):
        y = g.relu(g.matmul(x + g.minimum(nested(g, n, 999), 1).astype("float32"), x))
        return nested(g, n + g.reduce_argmax(y[0], 0), 999)

    x = np.ones((64, 64), "float32")
    program = build(function, ONE, x, device="auto", emulate="M4", guard=False)
    assert len(program.placement) >= 3
    assert program(3, x) == 3 * 999
    with program.queue() as queue, pytest.raises(aneext.InputError, match=REFUSAL):
        queue.submit((5001, x)).result() if is_queued else program(5001, x)
