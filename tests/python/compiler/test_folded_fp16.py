"""On the CPU, fp16 values that are folded are as exact as those that are computed in a run."""

import pickle

import numpy as np
import pytest

import aneext
from engine_checks import normal
from onnx_models import parse, save

RATES = (10000.0 ** -np.linspace(0, 1, 16)).astype(np.float16)


def graph_of(build, *shape):
    g = aneext.Graph()
    g.output("y", build(g, g.input("x", shape, "float16")))
    return g


def on_cpu(source, **options):
    return aneext.compile(source, device="cpu", **options)


def mean(g, x):
    return g.reduce_sum(x) / g.shape(x)[0].astype("float16")


def rotated(g, x):
    positions = g.range_1d(start=0, end=g.shape(x)[0], step=1).astype("float16")
    return x * g.cos(positions[:, None] * (g.constant(RATES) / 3))


def shifted(g, x):
    return g.cos(x + g.range_1d(start=0, end=g.shape(x)[0], step=1).astype("float16")[:, None])


def mean_by_branch(g, x):
    count = g.shape(x)[0].astype("float16")
    return g.reduce_sum(x) / g.cond(x[0] > 0, lambda: count, lambda: -count)


POSITIONS = np.arange(4096.0)[:, None]
CASES = {
    "a count past 65,504": (mean, np.full(70000, 0.5), 0.5),
    "a count from a branch": (mean_by_branch, np.full(70000, 0.5), 0.5),
    "angles": (rotated, np.ones((4096, 16)), np.cos(POSITIONS * RATES / 3)),
    "positions that a run reads": (shifted, np.ones((4096, 2)), np.cos(POSITIONS + 1)),
    "a tiny factor": (lambda g, x: x * 1e-8 * 1e4 * 1e4, np.ones(4), 1),
    "a subnormal factor": (lambda g, x: x * 1e-7 * 1e4 * 1e3, np.ones(4), 1),
    "a tiny epsilon": (lambda g, x: x / g.sqrt(x * x + 1e-12), np.zeros(4), 0),
}


@pytest.mark.parametrize(("build", "x", "expected"), CASES.values(), ids=CASES)
def test_free_fixed_saved_and_printed(build, x, expected):
    g = graph_of(build, None, *x.shape[1:])
    fixed = on_cpu(g, shapes={"x": x.shape})
    for program in (on_cpu(g), fixed, pickle.loads(pickle.dumps(fixed)), on_cpu(str(g))):
        assert np.abs(program(x) - expected).max() < 2e-3


@pytest.mark.filterwarnings("ignore::aneext.PrecisionWarning")
@pytest.mark.parametrize(("build", "x", "expected"), CASES.values(), ids=CASES)
def test_the_guard_judges_by_the_exact_values(build, x, expected):
    program = aneext.compile(graph_of(build, *x.shape), emulate="M4")
    for _ in range(2):
        assert np.abs(program(x) - expected).max() < 0.01
        program.ready()


def test_an_importer_folds_as_exactly(tmp_path):
    model = parse("""
        (float16[70000] x) => (float16[1] y) {
            size = Shape(x)
            count = Cast<to = 10>(size)
            total = ReduceSum(x)
            y = Div(total, count)
        }""")
    assert on_cpu(save(model, tmp_path))(np.full(70000, 0.5)) == 0.5


@pytest.mark.parametrize(("number", "rounded"), [(-999.9, -1000), (0.1, 0.1), (-3e38, -np.inf)])
def test_a_models_own_cast_of_a_constant_rounds(number, rounded, tmp_path):
    text = "(float16[2] x) => (bool[2] y) { half = Cast<to = 10>(c)  y = Equal(x, half) }"
    program = on_cpu(save(parse(text, c=np.float32(number)), tmp_path))
    assert program(np.float16([rounded, 1])).tolist() == [True, False]


def test_a_large_table_is_saved_as_it_runs():
    def build(g, x):
        return g.cos(x * g.tile((g.constant(RATES) / 3)[None], [2048, 1]))

    program, x = on_cpu(graph_of(build, 2048, 16)), np.full((2048, 16), 2000)
    for each in (program, pickle.loads(pickle.dumps(program))):
        assert np.abs(each(x) - np.cos(x * RATES.astype(float) / 3)).max() < 2e-3


def test_a_folded_weight_is_kept_only_in_fp16(tmp_path):
    weight, x = normal(256, 256) / 3, normal(2, 256)
    weight[0, 0], x[:, 0] = 200, 0  # An outlier makes it no less a weight.
    g = graph_of(lambda g, x: g.linear(x, g.constant(weight).astype("float16") * 0.3), 2, 256)
    program = on_cpu(g)
    np.testing.assert_allclose(program(x), x @ weight.T * 0.3, atol=0.01)
    program.save(tmp_path)
    assert (tmp_path / "weights/weight.bin").stat().st_size < 2.1 * weight.size
