"""`verify` turns a wrong guess about the engine into an error."""

import numpy as np
import pytest

import aneext
from engine_cases import SHAPE, Counts, X, compile_affine, entries, is_right, run_python


def unary(build, shape=SHAPE):
    g = aneext.Graph()
    g.output("y", build(g, g.input("x", shape, "float16")))
    return g


@pytest.mark.parametrize("where", [1, 2, 3], ids=["all", "inputs", "outputs"])
def test_wrong_strides_are_caught(double, where):
    double.set(wrong_strides=where)
    assert not is_right(compile_affine(verify=False, guard=False))
    with pytest.raises(aneext.DeviceError, match="verify failed"):
        compile_affine()
    with pytest.warns(RuntimeWarning, match="verify failed"):
        program = compile_affine(device="auto")
    assert program.device == "cpu"
    assert is_right(program)


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.log(x, epsilon=0.0),
        lambda g, x: g.sigmoid(x),
        lambda g, x: g.relu(x - 0.95),
        lambda g, x: g.reduce_sum(x, axes=[1, 2, 3], keep_dims=True),
        lambda g, x: g.softmax(x * 4, axis=3),
        lambda g, x: x * 0.001,
        lambda g, x: (x * (1 / 255) - 0.45) * 4.4,
        lambda g, x: g.relu(x - 5),
    ],
    ids=["log", "sigmoid", "mostly zero", "one value", "softmax", "small", "pixels", "threshold"],
)
def test_awkward_programs_pass_when_right_and_fail_when_wrong(double, build):
    aneext.compile(unary(build), device="ane", verbatim=True).close()
    double.set(wrong_strides=2)
    with pytest.raises(aneext.DeviceError, match="verify failed"):
        aneext.compile(unary(build), device="ane", verbatim=True)


def test_positive_values_do_not_excuse_what_is_wrong_on_signed_ones(double):
    """Whatever its weights, a long weighted mean of positive values is about their mean."""
    g = aneext.Graph()
    scores, values = g.input("scores", (8, 200)), g.input("values", (200, 8))
    g.output("y", g.softmax(g.tanh(scores), axis=-1) @ values)
    double.plant("wrong", "tanh")
    with pytest.raises(aneext.DeviceError, match=r"fails on tanh.*verify failed"):
        aneext.compile(g, device="ane")


def test_what_the_engine_loses_of_small_terms_is_no_mismatch(double):
    weight = np.random.default_rng(0).normal(0, 2**-14, (64, 64, 1, 1)).astype(np.float16)
    g = unary(lambda g, x: g.conv(x, weight), (1, 64, 1, 32))
    x = np.random.default_rng(1).uniform(-0.5, 0.5, (1, 64, 1, 32)).astype(np.float16)
    got = aneext.compile(g, device="ane", guard=False)(x).astype(float)
    expected = np.einsum("oi,nihw->nohw", weight[..., 0, 0].astype(float), x)
    assert 0.1 < np.linalg.norm(got - expected) / np.linalg.norm(expected) < 1


def test_wrong_strides_are_caught_in_an_image_of_bytes(double):
    g = aneext.Graph()
    g.output("y", g.cast(g.input("x", SHAPE, "uint8"), dtype="fp16") * (1 / 255) - 0.5)
    aneext.compile(g, device="ane", verbatim=True).close()
    double.set(wrong_strides=2)
    with pytest.raises(aneext.DeviceError, match="verify failed"):
        aneext.compile(g, device="ane", verbatim=True)


def test_large_values_prove_nothing_where_fp16_cannot_hold_them(double):
    """The cube overflows, and what an engine makes of that is a guess."""
    double.set(wrong_strides=2)
    g = unary(lambda g, x: g.minimum(x * x * x * 0.001, 1000) + 1)
    assert aneext.compile(g, device="ane", verbatim=True).device == "ane"


def test_a_state_that_the_engine_does_not_write_is_caught(double):
    g = aneext.Graph()
    total = g.state("total", SHAPE)
    updated = g.read_state(total) + g.input("x", SHAPE, "float16")
    g.write_state(input=total, data=updated)
    g.output("y", updated * 2)
    aneext.compile(g, device="ane", verbatim=True, cache=False).close()
    double.set(writes_states=0)
    with pytest.raises(aneext.DeviceError, match="engine's state 0 differs"):
        aneext.compile(g, device="ane", verbatim=True, cache=False)


@pytest.mark.parametrize("build", [lambda g, x: x - x, lambda g, x: g.exp(x * x + 20)])
def test_outputs_that_are_all_zero_or_infinite_pass(double, build):
    assert aneext.compile(unary(build), device="ane", verbatim=True).device == "ane"


@pytest.mark.parametrize("side", [1, 2], ids=["inputs", "outputs"])
def test_exchanged_ports_are_caught_despite_an_earlier_pass(double, side):
    g = aneext.Graph()
    a, b = g.input("a", SHAPE, "float16"), g.input("b", SHAPE, "float16")
    g.output("p", a - b)
    g.output("q", a * b)
    aneext.compile(g, device="ane").close()
    double.set(swap_ports=side)
    with pytest.raises(aneext.DeviceError, match="verify failed"):
        aneext.compile(g, device="ane")


def test_an_engine_that_writes_nothing_is_caught(double):
    double.set(compute=0)
    with pytest.raises(aneext.DeviceError, match="relative error of inf"):
        compile_affine()


def test_wrong_strides_are_caught_in_a_second_process_too(double):
    code = """
try:
    compile_affine()
except aneext.DeviceError as error:
    say("verify failed" in str(error), double.count("compiles"))
"""
    machine = {"ANEEXT_DOUBLE_SETTINGS": "wrong_strides=1", "ANEEXT_COMPILE_PAUSE": "15"}
    assert run_python(code, **machine) == [True, 4]  # It and a trivial program, by each route.
    assert run_python(code, **machine) == [True, 0]


def probes_run(double, **options):
    counts = Counts(double)
    compile_affine(**options).close()
    return counts.evaluations - 1  # Loading evaluates once.


def test_a_pass_is_cached_and_a_program_without_one_is_verified(double):
    assert probes_run(double, verify=False) == 0
    assert probes_run(double) == 2
    assert probes_run(double) == 0


def test_a_pass_speaks_for_one_version(double):
    assert probes_run(double) == 2
    note = entries()[0] / "verified.txt"
    note.write_text("aneext 0.0.1\n" + note.read_text().split("\n", 1)[1])
    assert probes_run(double) == 2
    assert probes_run(double) == 0


def test_probes_are_not_counted_as_runs(engine):
    with compile_affine() as program:
        assert program.stats.runs == 0
        assert np.isfinite(program(X)).all()
