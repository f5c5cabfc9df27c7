"""Every device gives NumPy's answers, whatever the shapes, types and names of the ports."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import aneext
from small_programs import assert_close, doubling, lookup_then_layers, random


def run_every_way(program, inputs):
    """The outputs of a call, which a request and the queue must match to the bit."""
    expected = program.run(inputs)
    request = program.request()
    for name, array in inputs.items():
        request.inputs[name][...] = array
    request.run()
    with program.queue() as queue:
        queued = queue.submit(inputs).result()
    for name, array in expected.items():
        spec = program.outputs[name]
        assert (array.shape, array.dtype) == (spec.shape, spec.dtype)
        np.testing.assert_array_equal(request.outputs[name], array, strict=True)
        np.testing.assert_array_equal(queued[name], array, strict=True)
    return expected


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("width", [1, 5, 31, 32, 33, 100])
def test_widths(device, width, dtype):
    x, w = random((1, 7, 3, width), dtype), random((5, 7, 1, 1), dtype, seed=1)
    g = aneext.Graph()
    g.output("y", g.relu(g.conv(g.input("x", x.shape, dtype), weight=w)))
    program = aneext.compile(g, device=device)
    assert program.device == device
    expected = np.maximum(np.einsum("oc,nchw->nohw", w[:, :, 0, 0], x, dtype=np.float64), 0)
    assert_close(run_every_way(program, {"x": x})["y"], expected)


@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(shape=st.lists(st.integers(1, 7), max_size=5), dtype=st.sampled_from(["fp16", "fp32"]))
def test_any_rank(device, shape, dtype):
    x = random(shape)
    with aneext.compile(doubling(shape, dtype), device=device) as program:
        np.testing.assert_array_equal(run_every_way(program, {"x": x})["y"], x + x)


def test_a_row_too_long_for_the_engine(device):
    x = random((1, 20001))
    program = aneext.compile(doubling(x.shape), device=device)
    np.testing.assert_array_equal(run_every_way(program, {"x": x})["y"], x + x)


@pytest.mark.parametrize("verbatim", [False, True])
def test_ports_declared_out_of_alphabetical_order(device, verbatim):
    shape = (1, 3, 2, 5)
    z, a, m = (random(shape, seed=seed) for seed in range(3))
    g = aneext.Graph()
    vz, va, vm = (g.input(name, shape, "float16") for name in "zam")
    g.output("third", vz - va)
    g.output("first", va * vm)
    g.output("second", g.relu(vm) - vz)
    program = aneext.compile(g, device=device, verbatim=verbatim)
    assert (list(program.inputs), list(program.outputs)) == (
        list("zam"),
        ["third", "first", "second"],
    )
    by_name = run_every_way(program, {"a": a, "m": m, "z": z})
    for results in (program(z, a, m), program(z, m=m, a=a), by_name.values()):
        for actual, expected in zip(results, (z - a, a * m, np.maximum(m, 0) - z), strict=True):
            assert_close(actual, expected)


def test_more_than_ten_ports_of_different_sizes(device):
    inputs = {f"x{i}": random((2, 3 + i), seed=i) for i in range(12)}
    g = aneext.Graph()
    for i, (name, array) in enumerate(inputs.items()):
        g.output(f"y{i}", g.input(name, array.shape, "float16") * float(i + 2))
    results = run_every_way(aneext.compile(g, device=device), inputs)
    for i in range(12):
        assert_close(results[f"y{i}"], inputs[f"x{i}"] * (i + 2.0))


def test_outputs_that_are_inputs_constants_or_each_other(device):
    x = random((2, 5), np.float32)
    g = aneext.Graph()
    value = g.input("x", x.shape)
    g.input("unused", (3,))
    y = g.relu(value)
    for name, output in {"same": value, "y": y, "twin": y, "fixed": g.constant(x + 1)}.items():
        g.output(name, output)
    program = aneext.compile(g, device=device, allow_cpu=True)
    results = run_every_way(program, {"x": x, "unused": np.zeros(3)})
    for actual, expected in zip(results.values(), [x, x.clip(0), x.clip(0), x + 1], strict=True):
        assert_close(actual, expected)


def test_any_text_names_a_port(device):
    g = aneext.Graph()
    g.output('"; 出力/0', g.relu(g.input("layer 1:\n", (2, 3))))
    x = random((2, 3))
    results = run_every_way(aneext.compile(g, device=device), {"layer 1:\n": x})
    np.testing.assert_array_equal(results['"; 出力/0'], x.clip(0))


def test_an_empty_tensor(device):
    program = aneext.compile(doubling((0, 3)), device=device, allow_cpu=True)
    assert run_every_way(program, {"x": np.zeros((0, 3))})["y"].shape == (0, 3)


def test_segments_on_both_devices(device):
    graph, reference = lookup_then_layers()
    program = aneext.compile(graph, device=device, allow_cpu=True)
    expected_devices = ["cpu", "ane", "cpu"] if device == "ane" else ["cpu"]
    assert [segment.device for segment in program.placement] == expected_devices
    ids = np.random.default_rng(0).integers(0, 512, (1, 96))
    results = run_every_way(program, {"ids": ids})
    assert_close(results["y"], reference(ids))
    chosen = np.take_along_axis(results["y"], results["best"][..., None], -1)[..., 0]
    np.testing.assert_array_equal(chosen, results["y"].max(-1))
