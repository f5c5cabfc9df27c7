"""Requests: their own tensors, bound ones, carried pairs and states."""

import gc
import re
import threading

import numpy as np
import pytest

import aneext
from small_programs import accumulator, doubling, random, stateful

SHAPE = (1, 4, 2, 5)
X = random(SHAPE)


def address(tensor):
    return np.asarray(tensor).ctypes.data


def test_views_stay_valid_across_runs_and_outlive_everything(device):
    program = aneext.compile(doubling(), device=device)
    request = program.request()
    x, y = np.asarray(request.inputs["x"]), np.asarray(request.outputs["y"])
    assert x.strides == program.inputs["x"].strides == request.inputs["x"].strides
    assert (request.inputs["x"].surface is not None) == (device == "ane")
    for value in (X, -X):
        x[...] = value
        request.run()
        np.testing.assert_array_equal(y, value + value)
    program.close()
    del program, request
    gc.collect()
    np.testing.assert_array_equal(y, -X - X)


def test_an_fp16_port_is_the_surface_itself(double):
    x = aneext.compile(doubling()).request().inputs["x"]
    assert address(x) == double.surface_address(x.surface)
    assert x.strides[-2:] == (64, 2)


def test_a_request_keeps_its_program(device):
    request = aneext.compile(doubling(), device=device).request()
    gc.collect()
    request.inputs["x"][...] = X
    request.run()
    np.testing.assert_array_equal(request.outputs["y"], X + X)


def test_ports_cannot_be_replaced():
    request = aneext.compile(doubling(), device="cpu").request()
    with pytest.raises(TypeError):
        request.inputs["x"] = X
    with pytest.raises(AttributeError):
        request.inputs = {}


@pytest.mark.parametrize("second_device", ["cpu", None])
def test_one_programs_output_is_the_next_ones_input(device, second_device):
    first = aneext.compile(doubling(), device=device).request()
    second = aneext.compile(doubling(), device=second_device or device).request(
        bind={"x": first.outputs["y"]}
    )
    assert address(second.inputs["x"]) == address(first.outputs["y"])
    first.inputs["x"][...] = X
    first.run()
    second.run()
    np.testing.assert_array_equal(second.outputs["y"], 4 * X)


def test_a_new_tensor_fits_its_device(device):
    x, y = (aneext.Tensor(SHAPE, "float16", device) for _ in range(2))
    x[...] = X
    aneext.compile(doubling(), device=device).request(bind={"x": x, "y": y}).run()
    np.testing.assert_array_equal(y, X + X)


def test_an_fp32_port_takes_the_callers_strided_arrays(device):
    x = X.astype(np.float32).T.copy().T
    wide = np.full((1, 4, 2, 10), 7, np.float32)
    program = aneext.compile(doubling(dtype="fp32"), device=device)
    request = program.request(bind={"x": x, "y": wide[..., ::2]})
    assert address(request.inputs["x"]) == x.ctypes.data
    request.run()
    np.testing.assert_array_equal(wide[..., ::2], X + X)
    assert (wide[..., 1::2] == 7).all()


def test_the_engine_refuses_other_layouts(double):
    program = aneext.compile(doubling())
    with pytest.raises(aneext.InputError, match="needs a surface"):
        program.request(bind={"x": X})
    surface = double.create_surface(4096)
    dense = aneext.Tensor.from_surface(surface, program.inputs["x"]._replace(strides=X.strides))
    double.release_surface(surface)
    with pytest.raises(aneext.InputError, match="the engine needs the strides"):
        program.request(bind={"x": dense})


def test_a_foreign_surface_feeds_the_engine(double):
    double.set(row_alignment=128)
    program = aneext.compile(doubling(), cache=False)
    surface = double.create_surface(1024)
    request = program.request(bind={"x": aneext.Tensor.from_surface(surface, program.inputs["x"])})
    rows = np.frombuffer(double.surface_memory(surface, 1024), np.float16).reshape(1, 4, 2, 64)
    double.release_surface(surface)
    rows[..., :5] = X
    request.run()
    np.testing.assert_array_equal(request.outputs["y"], X + X)


ONE = np.zeros(SHAPE, np.float16)
REPEATED = np.lib.stride_tricks.as_strided(ONE, SHAPE, (0, 0, 10, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bind": {"z": X}}, 'cannot bind "z": the inputs are "x", "h_in"; the outputs, "y"'),
        ({"bind": {"x": X[0]}}, "expected float16 (1, 4, 2, 5), got float16 (4, 2, 5)"),
        ({"bind": {"x": X.astype("f4")}}, "expected float16 (1, 4, 2, 5), got float32"),
        ({"bind": {"x": [1]}}, 'bind "x": expected a Tensor or an array with __dlpack__'),
        ({"bind": {"x": ONE, "y": ONE}}, "to the same memory"),
        ({"bind": {"y": ONE, "h_out": ONE[...]}}, "to the same memory"),
        ({"bind": {"x": ONE, "h_in": ONE}, "carry": {"h_out": "h_in"}}, "to the same memory"),
        ({"bind": {"y": REPEATED}}, "its elements overlap one another"),
        ({"carry": {"h_in": "h_out"}}, 'there is no output "h_in"; the outputs are: "y", "h_out"'),
        ({"carry": {"h_out": "h"}}, 'there is no input "h"'),
        ({"carry": {"h_out": "x", "y": "x"}}, 'cannot carry both "h_out" and "y" to "x"'),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(aneext.InputError, match=re.escape(message)):
        aneext.compile(accumulator(), device="cpu").request(**options)


def test_carry_needs_one_shape():
    g = aneext.Graph()
    g.output("y", g.reduce_sum(g.input("x", (2, 3)), axes=[0]))
    with pytest.raises(aneext.InputError, match="cannot carry"):
        aneext.compile(g, device="cpu").request(carry={"y": "x"})


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_carry_makes_a_state(device, dtype):
    program = aneext.compile(accumulator(dtype=dtype), device=device)
    request = program.request(carry={"h_out": "h_in"})
    assert [list(ports) for ports in (request.inputs, request.outputs, request.states)] == [
        ["x"],
        ["y"],
        ["h_in"],
    ]
    state = np.asarray(request.states["h_in"])
    request.inputs["x"][...] = 1
    for _ in range(2):
        for step in (1, 2, 3):
            request.run()
            assert (state == step).all() and (request.outputs["y"][...] == 2 * step).all()
        request.reset()
        assert not state.any()


def test_each_request_has_its_own_states_unless_they_are_bound(device):
    program = aneext.compile(stateful(), device=device)
    first, other = program.request(), program.request()
    sharing = aneext.compile(stateful(), device=device).request(bind=first.states)
    for request in (first, first, other, sharing):
        request.inputs["x"][...] = 1
        request.run()
    assert [r.states["total"][0, 0] for r in (first, other, sharing)] == [3, 1, 3]
    assert sharing.outputs["y"][0, 0] == 4
    first.states["total"][...] = 10
    first.run()
    assert first.outputs["y"][0, 0] == 12


def test_reset_zeroes_only_the_elements_of_a_bound_state():
    memory = np.ones((1, 8), np.float16)
    aneext.compile(stateful(), device="cpu").request(bind={"total": memory[:, ::2]}).reset()
    assert memory.tolist() == [[0, 1] * 4]


def test_a_request_in_flight_refuses_a_second_thread(double):
    request = aneext.compile(stateful()).request()
    thread = threading.Thread(target=request.run)
    with double.held(synchronous=True):
        thread.start()
        double.wait_for("blocked", 1)
        for action in (request.run, request.reset):
            with pytest.raises(aneext.InputError, match="in flight"):
                action()
    thread.join()
    request.run()
