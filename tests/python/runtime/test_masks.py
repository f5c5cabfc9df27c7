"""An fp32 mask may hold values far below fp16's range, though the engine reads it as fp16."""

import numpy as np
import pytest

import aneext

LOWEST = np.finfo(np.float32).min
KEEP = np.tri(12, dtype=bool)
Q = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)


def attention(form):
    g = aneext.Graph()
    q = g.input("q", Q.shape)
    if form == "parameter":
        mask = g.parameter("mask", np.where(KEEP, 0, LOWEST).astype(np.float32))
    else:
        mask = g.input("mask", KEEP.shape)
    if form == "biased":
        mask = mask * 0.5 + 1
    g.output("y", g.softmax(g.matmul(q, q, transpose_y=True) + mask))
    return g


def assert_attends(y, keep=KEEP):
    weights = np.exp(Q @ Q.T) * keep
    np.testing.assert_allclose(y, weights / weights.sum(-1, keepdims=True), atol=0.01)


@pytest.mark.parametrize("form", ["plain", "biased"])
@pytest.mark.parametrize("low", [LOWEST, -1e9, -np.inf])
def test_a_mask_passes_by_every_route(device, form, low):
    mask = np.where(KEEP, 0, low)
    with aneext.compile(attention(form), device=device) as program, program.queue() as queue:
        assert_attends(program(Q, mask))
        assert_attends(queue.submit((Q, mask)).result())
        request = program.request(bind={"q": Q, "mask": np.asfortranarray(mask, np.float32)})
        request.run()
        assert_attends(request.outputs["y"])


def test_a_mask_as_a_parameter(device):
    program = aneext.compile(attention("parameter"), device=device)
    assert_attends(program(Q))
    program.set_parameters({"mask": np.where(KEEP.T, 0, LOWEST)})
    assert_attends(program(Q), KEEP.T)


@pytest.mark.parametrize("order", "CF")
def test_a_large_positive_value_is_no_mask(engine, order):
    mask = np.where(KEEP, 0, LOWEST).astype(np.float32, order)
    mask[5, 2] = 1e5
    request = aneext.compile(attention("plain"), device=engine).request(bind={"mask": mask})
    with pytest.raises(aneext.InputError, match='input "mask": the value 100000 does not fit'):
        request.run()


def exact_attention(mask):
    scores = Q @ Q.T + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def left_padded(causal, padding):
    return (np.where(KEEP, 0, causal) + np.where(np.arange(12) < 5, padding, 0)).astype(np.float32)


BIAS = np.random.default_rng(1).normal(size=KEEP.shape).astype(np.float32)


@pytest.mark.parametrize("target", [{"emulate": "M4"}, {}])
@pytest.mark.parametrize("mask", [BIAS - 4000, left_padded(-3e38, -1e9), left_padded(-1e5, -1e5)])
def test_low_rows_that_a_port_cannot_hold_are_noticed_in_a_later_run(engine, target, mask):
    program = aneext.compile(attention("plain"), **target)
    program(Q, BIAS)
    with pytest.warns(aneext.PrecisionWarning):
        np.testing.assert_allclose(program(Q, mask), exact_attention(mask), atol=0.01)
    program.ready()
    np.testing.assert_allclose(program(Q, mask), exact_attention(mask), atol=0.01)


@pytest.mark.parametrize("form", ["sliced", "turned", "by columns"])
def test_low_rows_are_noticed_where_they_are_not_the_ports(form):
    g = aneext.Graph()
    q, mask = g.input("q", Q.shape), g.input("mask", (12, 16) if form == "sliced" else (12, 12))
    mask = {"sliced": mask[:, :12], "turned": g.transpose(mask, (1, 0))}.get(form, mask)
    y = g.softmax(g.matmul(q, q, transpose_y=True) + mask, axis=0 if form == "by columns" else 1)
    g.output("y", g.transpose(y, (1, 0)) if form == "by columns" else y)

    def fed(mask):
        return np.pad(mask, [(0, 0), (0, 4)]) if form == "sliced" else mask.T

    program, low = aneext.compile(g, emulate="M4"), BIAS.copy()
    low[1:] -= 1e4
    program(Q, fed(BIAS))
    with pytest.warns(aneext.PrecisionWarning):
        np.testing.assert_allclose(program(Q, fed(low)), exact_attention(low), atol=0.01)


@pytest.mark.parametrize("low", [LOWEST, -1e9, -1e4])
def test_a_row_that_is_masked_throughout_stays_on_the_engine(engine, low):
    program = aneext.compile(attention("plain"), device=engine)
    mask = np.where(KEEP & (np.arange(12) >= 5), 0, low).astype(np.float32)
    for given in (BIAS, mask):
        np.testing.assert_allclose(program(Q, given), exact_attention(given), atol=0.01)
    assert program.stats.cpu_runs == 0
