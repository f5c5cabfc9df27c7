"""Dimensions fixed by `shapes`, by `specialize`, by bound tensors or at the call."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import aneext
from shared_files import shared
from small_programs import doubling, random

FREE = doubling((None, 3))


def test_fixed_at_the_call(device):
    program = aneext.compile(FREE, device=device)
    assert program.inputs["x"].shape == program.outputs["y"].shape == (None, 3)
    assert program.inputs["x"].strides is None and program.placement == []
    for rows in (1, 4, 1):
        x = random((rows, 3))
        np.testing.assert_array_equal(program(x), x + x)
    assert [segment.device for segment in program.placement] == [device]
    with pytest.raises(aneext.InputError, match=r"expected the shape \(\?, 3\), got \(2, 4\)"):
        program(np.zeros((2, 4)))


def test_fixed_beforehand(device):
    free = aneext.compile(FREE, device=device)
    fixed = [
        free.specialize({"x": (4, 3)}),
        aneext.compile(FREE, device=device, shapes={"x": [4, 3]}),
    ]
    free.close()
    for program in fixed:
        assert program.outputs["y"].shape == (4, 3) and program.placement[0].device == device
        assert (program(np.ones((4, 3))) == 2).all()
        with pytest.raises(aneext.InputError, match=r"expected the shape \(4, 3\)"):
            program(np.ones((5, 3)))


@pytest.mark.parametrize("shape", [(2, 4), (2,), (-2, 3), (2**62, 3)])
def test_shapes_that_the_program_does_not_admit(shape):
    with pytest.raises(aneext.Error):
        aneext.compile(FREE, device="cpu").specialize({"x": shape})


def test_a_request_needs_its_shapes(device):
    program = aneext.compile(FREE, device=device)
    with pytest.raises(aneext.InputError, match="specialize"):
        program.request()
    with pytest.raises(aneext.InputError, match="specialize"):
        program.warm_up()
    request = program.request(bind={"x": aneext.Tensor((6, 3), "float16", device)})
    assert request.outputs["y"].shape == (6, 3)


def test_inputs_that_disagree_are_the_callers_error():
    g = aneext.Graph()
    g.output("y", g.input("a", (None,)) + g.input("b", (None,)))
    with pytest.raises(aneext.InputError):
        aneext.compile(g, device="cpu")(np.ones(2), np.ones(3))


@pytest.mark.filterwarnings("ignore:this program has been compiled")
def test_the_engine_keeps_the_eight_used_last(double):
    before = double.count("programs")
    program = aneext.compile(FREE)
    kept = program.request(bind={"x": aneext.Tensor((50, 3), "float16")})
    for rows in range(2, 20):
        program(np.ones((1, 3)))
        program(np.ones((rows, 3)))
    assert double.count("programs") - before == 8 + 1
    loads = double.count("loads")
    program(np.ones((1, 3)))
    program(np.ones((19, 3)))
    assert double.count("loads") == loads
    kept.inputs["x"][...] = 1
    kept.run()
    assert (kept.outputs["y"][...] == 2).all()
    program.close()
    assert double.count("programs") == before


def test_threads_with_more_shapes_than_are_kept():
    program = aneext.compile(FREE, device="cpu")

    def work(seed):
        x = random((1 + seed % 50, 3), seed=seed)
        return (program(x) == x + x).all()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(400)))


def test_threads_compile_one_shape_once(double):
    double.set(compile_seconds=0.05)
    program = aneext.compile(FREE, cache=False)
    loads = double.count("loads")
    with ThreadPoolExecutor(4) as pool:
        assert all((y == 2).all() for y in pool.map(program, [np.ones((2, 3))] * 4))
    assert double.count("loads") == loads + 1


def test_shapes_that_depend_on_values():
    g = aneext.Graph()
    x = g.input("x", (6,))
    g.output("folded", g.reshape(x, shape=g.input("shape", (2,), "int32")))
    g.output("where", g.non_zero(x))
    program = aneext.compile(g, device="cpu")
    for values, shape in [([0, 1, 0, 2, 0, 0], (2, 3)), ([1] * 6, (2, 3)), ([0] * 6, (6, 1))] * 2:
        folded, where = program(values, shape)
        np.testing.assert_array_equal(folded, np.reshape(values, shape))
        np.testing.assert_array_equal(where, np.argwhere(values))
    with pytest.raises(aneext.InputError):
        program([0] * 6, (4, 2))
    with pytest.raises(aneext.InputError, match="depend on the values"):
        program.request()


def test_enumerated_shapes_and_their_default():
    program = aneext.compile(shared("corpus/flex-enumerated"), device="cpu")
    program.warm_up()
    assert program.placement and program([-1, 2]).tolist() == [0, 2]
    with pytest.raises(aneext.InputError):
        program([1, 2, 3])


def test_fixed_in_steps():
    program = aneext.compile(doubling((None, None)), device="cpu", shapes={"x": (2, None)})
    assert program.outputs["y"].shape == (2, None)
    assert program.specialize({"x": (None, 5)}).outputs["y"].shape == (2, 5)
    assert program(np.ones((2, 7))).shape == (2, 7)


def test_a_program_that_keeps_compiling_for_the_engine_says_so_once(double):
    program = aneext.compile(FREE, device="ane", cache=False)
    for rows in range(1, 9):
        program(random((rows, 3)))
    with pytest.warns(RuntimeWarning, match="at 9 sets of shapes") as caught:
        for rows in range(9, 13):
            program(random((rows, 3)))
    assert len(caught) == 1
