"""Dimensions with names, and what keeps them."""

import json
import pickle

import numpy as np
import onnx
import pytest

import aneext
from aneext.cli import main
from onnx_models import check, normal, parse, save

A, B, ROW = normal(2, 3), normal(2, 3, seed=1), normal(1, 3)
DISAGREES = 'the dimension "batch" is 2 in input "a", but 1 in input "b"'


def product():
    g = aneext.Graph()
    g.output("y", g.input("a", ("batch", 3)) * g.input("b", ("batch", None)))
    return g


def on_cpu(source, **options):
    return aneext.compile(source, device="cpu", **options)


def saved(program, folder):
    program.save(folder)
    return on_cpu(folder)


@pytest.fixture
def names_in(tmp_path, capsys):
    def names(source):
        on_cpu(source).save(tmp_path / "inspected")
        assert main(["inspect", str(tmp_path / "inspected"), "--json"]) == 0
        return json.loads(capsys.readouterr().out)["functions"]["main"]["dimension_names"]

    return names


@pytest.mark.parametrize(
    "route",
    [
        lambda g, folder: on_cpu(g),
        lambda g, folder: on_cpu(g, shapes={"a": (2, 3)}),
        lambda g, folder: on_cpu(g).specialize({"a": (2, 3)}),
        lambda g, folder: saved(on_cpu(g), folder),
        lambda g, folder: saved(on_cpu(g, shapes={"a": (2, 3)}), folder),
        lambda g, folder: pickle.loads(pickle.dumps(on_cpu(g))),
        lambda g, folder: on_cpu(aneext.chain(on_cpu(g))),
        lambda g, folder: on_cpu(aneext.train.adapt(g).graph),
    ],
)
def test_one_name_means_one_size(route, tmp_path):
    program = route(product(), tmp_path)
    np.testing.assert_array_equal(program(A, B), A * B)
    np.testing.assert_array_equal(program(A, B[:, :1]), A * B[:, :1])
    with pytest.raises(aneext.InputError, match=DISAGREES):
        program(A, ROW)


def test_sizes_are_compared_wherever_they_are_fixed(device):
    program = aneext.compile(product(), device=device, io_dtype="float16")
    assert program.inputs["a"].shape == (None, 3)
    for fix in (
        lambda: program(A, ROW),
        lambda: program.specialize({"a": A.shape, "b": ROW.shape}),
        lambda: aneext.check(product(), shapes={"a": A.shape, "b": ROW.shape}),
    ):
        with pytest.raises(aneext.InputError, match=DISAGREES):
            fix()


def test_training_keeps_the_names():
    g = aneext.Graph()
    y = g.input("a", ("batch", 3)) * g.input("b", ("batch", 3)) * g.parameter("w", ROW)
    g.output("y", y)
    with aneext.train.Trainer(g, g.reduce_sum(y), device="cpu") as trainer:
        assert trainer.step(a=A, b=B) == pytest.approx((A * B * ROW).sum(), rel=1e-5)
        for use in (trainer.step, trainer.predict):
            with pytest.raises(aneext.InputError, match=DISAGREES):
                use(a=A, b=ROW)


def test_onnx_names_are_kept_but_may_disagree(tmp_path, names_in):
    model = parse("(float[n, 3] a, float[n, ?] b) => (y) { y = Mul(a, b) }")
    check(model, tmp_path, {"a": A, "b": ROW})
    path = save(model, tmp_path)
    np.testing.assert_array_equal(saved(on_cpu(path), tmp_path / "saved")(A, ROW), A * ROW)
    assert names_in(path) == {"a": ["n", None], "b": ["n", None]}


def test_two_programs_of_a_chain_need_not_mean_the_same_by_a_name(names_in):
    second = aneext.Graph()
    second.output("z", second.input("y", (None, 3)) + second.input("c", ("batch", 3)))
    chained = aneext.chain(product(), second)
    np.testing.assert_allclose(on_cpu(chained)(A, B, ROW), A * B + ROW, atol=1e-6)
    assert names_in(chained) == {name: ["batch", None] for name in "abc"}


@pytest.mark.parametrize("shape", ["batch", ("", 3), ("\ud800",), (b"n",), (np.ones(2),)])
def test_what_is_no_name_is_refused(shape):
    with pytest.raises(aneext.CompileError, match=r"no shape|must be text"):
        aneext.Graph().input("x", shape)


def test_a_manifest_with_too_few_names_is_refused(tmp_path):
    on_cpu(product()).save(tmp_path)
    manifest = tmp_path / "aneext.manifest"
    text = manifest.read_text("utf-8")
    assert "format_version = int32(2)" in text
    manifest.write_text(text.replace('[2]>(["batch", ""])', '[1]>(["batch"])'), "utf-8")
    with pytest.raises(aneext.CompileError, match='does not name the 2 dimensions of "a"'):
        on_cpu(tmp_path)


def two_inputs():
    g = aneext.Graph()
    g.output("y", g.input("x", ("batch", "length", 2)) * g.input("mask", (1, "length", 1)))
    return g


@pytest.mark.parametrize("size", [5, np.int64(5), (5,)])
def test_shapes_fix_a_dimension_by_its_name(size):
    half = aneext.compile(two_inputs(), device="cpu", shapes={"length": size})
    assert [spec.shape for spec in half.inputs.values()] == [(None, 5, 2), (1, 5, 1)]
    whole = half.specialize({"batch": 3, "length": 5})
    assert whole.outputs["y"].shape == (3, 5, 2)
    assert (whole(np.full((3, 5, 2), 2), np.full((1, 5, 1), 3)) == 6).all()
    assert aneext.check(two_inputs(), shapes={"length": size, "batch": 1}).verdict == "accepted"


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"lenght": 5}, 'no input "lenght".* and the dimensions "batch", "length"'),
        ({"length": (1, 5)}, r'"length" takes one size, not \(1, 5\)'),
        ({"length": -2}, "takes one size"),
        ({"length": 5, "x": (1, 4, 2)}, '"length" is 4 in input "x", not 5'),
        ({"length": 2**40, "batch": 2**40}, 'input "x"'),
    ],
)
def test_a_wrong_name_or_size_is_named(shapes, message):
    with pytest.raises(aneext.InputError, match=message):
        aneext.compile(two_inputs(), device="cpu", shapes=shapes)


def test_a_size_by_name_decides_a_branch_that_changes_the_rank(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 16]>
    g (float[n,2] x) => (float[2] y) <int64 one = {1}, int64 first = {0}, int64[1] axis = {0}> {
      shape = Shape(x)  rows = Gather(shape, first)  single = Equal(rows, one)
      y = If(single) <then_branch = a () => (float[2] u) { u = Squeeze(x, axis) },
                      else_branch = b () => (float[n,2] v) { v = Neg(x) }>
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    for rows, expected in ((1, [1, 1]), (2, [[-1, -1]] * 2)):
        program = aneext.compile(tmp_path / "m.onnx", device="cpu", shapes={"n": rows})
        assert program(np.ones((rows, 2))).tolist() == expected
