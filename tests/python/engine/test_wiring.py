"""Ports are bound by the names and strides that the loaded model reports."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import aneext
from engine_cases import Counts, X, compile_affine, is_right
from mil_text import WEIGHT_PATH, adds_weight, blob_file


@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    shape=st.lists(st.integers(1, 5) | st.sampled_from([32, 33]), min_size=1, max_size=4),
    alignment=st.sampled_from([2, 64, 256]),
    padding=st.sampled_from([0, 192]),
    verbatim=st.booleans(),
)
def test_any_shape_follows_any_reported_strides(double, shape, alignment, padding, verbatim):
    double.set(row_alignment=alignment, plane_padding=padding)
    g = aneext.Graph()
    z, a = g.input("z", shape, "float16"), g.input("a", shape, "float16")
    g.output("y", z - a)
    g.output("y2", z * a)
    u, v = np.random.default_rng(0).integers(-9, 9, (2, *shape)).astype(np.float16)
    with aneext.compile(g, device="ane", verbatim=verbatim, cache=False) as program:
        difference, product = program(u, v)
    np.testing.assert_array_equal(difference, u - v)
    np.testing.assert_array_equal(product, u * v)


def test_a_port_has_the_reported_strides(double):
    double.set(row_alignment=128, plane_padding=64)
    with compile_affine(verbatim=True) as program:
        assert program.request().inputs["x"].strides == (1792, 448, 128, 2)


def test_each_function_binds_its_own_symbols(double):
    four = "tensor<fp16, [1, 2, 1, 4]>"
    text = f"""program(1.3) {{
        func first<ios18>({four} b, {four} a) {{ {four} y = sub(x = a, y = b); }} -> (y);
        func second<ios18>({four} c, {four} a) {{ {four} y = mul(x = a, y = c); }} -> (y);
    }}"""
    u, v = np.arange(16, dtype=np.float16).reshape(2, 1, 2, 1, 4)
    for function, expected in [("first", v - u), ("second", v * u)]:
        with aneext.compile(text, function=function, device="ane", verbatim=True) as program:
            np.testing.assert_array_equal(program(u, v), expected)


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        (1, "with a stride of 4611686018427387904 bytes"),
        (2, "overlap"),
        (3, "RowStride is of an unexpected class"),
        (4, "interleaved"),
        (5, r"has the shape \(2, "),
        (6, "ANEFModelDescription is missing"),
    ],
)
def test_attributes_that_make_no_sense_are_refused_before_any_run(double, kind, complaint):
    double.set(bad_attributes=kind)
    counts = Counts(double)
    with pytest.raises(aneext.DeviceError, match=complaint):
        compile_affine(verify=False)
    # The program and a trivial one, by each route.
    assert (counts.evaluations, counts.loads, counts.unloads) == (0, 4, 4)


@pytest.mark.parametrize("code", [8, 42])
def test_surfaces_grow_when_the_engine_finds_them_too_small(double, code):
    double.set(minimum_surface=49152, short_surface_code=code)
    with compile_affine() as program, program.queue() as queue:
        assert is_right(program)
        np.testing.assert_array_equal(queue.submit(X).result(), program(X))
    double.set(minimum_surface=1 << 20)
    with pytest.raises(aneext.DeviceError, match="status=0x1d") as raised:
        compile_affine()
    assert raised.value.code == code


def test_surfaces_are_locked_at_each_hand_off(double):
    with compile_affine(guard=False) as program, program.queue() as queue:
        request = program.request()
        counts = Counts(double)
        request.run()
        assert counts.surface_locks == 2
        queue.submit(request).result()
        assert counts.surface_locks == 4


@pytest.mark.parametrize("key", [WEIGHT_PATH, "weights/weight.bin", None])
def test_verbatim_takes_weights_as_bytes_or_from_the_folder(engine, tmp_path, key):
    w = np.arange(4, dtype=np.float16)
    source, weights = adds_weight(), {key: blob_file(w)}
    if key is None:
        (tmp_path / "weights").mkdir()
        (tmp_path / "weights/weight.bin").write_bytes(blob_file(w))
        (tmp_path / "model.mil").write_text(source)
        source, weights = tmp_path, None
    with aneext.compile(source, weights=weights, device=engine, verbatim=True) as program:
        np.testing.assert_array_equal(program(w), w + w)


@pytest.mark.parametrize("name", ["../../../../outside.bin", "model.mil", "model.mil/w", "a/"])
def test_a_weight_path_cannot_write_elsewhere(engine, tmp_path, name):
    path = f"@model_path/{name}"
    weights = {path: blob_file(np.zeros(4, np.float16))}
    with pytest.raises(aneext.Error, match=r"under @model_path|out of the model"):
        aneext.compile(adds_weight(path), weights=weights, device=engine, verbatim=True)
    assert not list(tmp_path.rglob("*.bin"))
