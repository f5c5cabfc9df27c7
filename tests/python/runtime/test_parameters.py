"""Weights that change without a recompile."""

import threading

import numpy as np
import pytest

import aneext
from small_programs import scaled

ONES = np.ones((3, 4))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_new_values_reach_calls_and_existing_requests(device, dtype):
    program = aneext.compile(scaled(np.arange(4, dtype=dtype)), device=device)
    assert list(program.inputs) == ["x"]
    request = program.request()
    request.inputs["x"][...] = 1
    assert program(ONES)[0].tolist() == [0, 1, 2, 3]
    compile_time = program.stats.compile_time
    program.set_parameters({"w": [4, 3, 2, 1]})
    program.set_parameters({"b": np.full(4, 0.5)})
    request.run()
    assert program(ONES)[0].tolist() == request.outputs["y"][0].tolist() == [4.5, 3.5, 2.5, 1.5]
    assert program.stats.compile_time == compile_time


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"x": ONES}, 'there is no parameter "x"; the parameters are: "w", "b"'),
        ({"w": np.ones(5)}, r'parameter "w": expected the shape \(4,?\), got \(5,?\)'),
        ({"w": np.full(4, 1e300)}, r'parameter "w": .* does not fit float32'),
    ],
)
def test_all_or_none(device, wrong, message):
    program = aneext.compile(scaled(np.ones(4, np.float32)), device=device)
    with pytest.raises(aneext.InputError, match=message):
        program.set_parameters({"b": np.ones(4), **wrong})
    assert (program(ONES) == 1).all()


def test_a_value_too_large_for_the_engine_changes_nothing(engine):
    program = aneext.compile(scaled(np.ones(4, np.float32)), device=engine)
    with pytest.raises(aneext.InputError, match="does not fit float16"):
        program.set_parameters({"w": np.full(4, 2), "b": [1, 1, 1, 1e6]})
    assert (program(ONES) == 1).all()


def test_every_specialisation_follows_but_specialize_parts_ways(device):
    program = aneext.compile(scaled(np.ones(4, np.float16), rows=None), device=device)
    program(ONES)
    program.set_parameters({"w": np.full(4, 2)})
    own = program.specialize({"x": (3, 4)})
    program.set_parameters({"w": np.full(4, 3)})
    assert [program(ONES).max(), program(ONES[:2]).max(), own(ONES).max()] == [3, 3, 2]


def test_it_waits_for_the_work_in_flight(double):
    program = aneext.compile(scaled(np.ones(4, np.float16)))
    setter = threading.Thread(target=program.set_parameters, args=({"w": np.full(4, 2)},))
    with program.queue() as queue:
        with double.held():
            future = queue.submit(ONES)
            double.wait_for("in_flight", 1)
            setter.start()
            setter.join(0.05)
            assert setter.is_alive()
        setter.join()
        assert (future.result() == 1).all() and (program(ONES) == 2).all()


def test_no_run_sees_half_an_update():
    size = 1 << 16
    program = aneext.compile(scaled(np.zeros(size, np.float32), rows=1), device="cpu")

    def update():
        for value in range(100):
            program.set_parameters({"w": np.full(size, value), "b": np.full(size, -value)})

    setter = threading.Thread(target=update)
    setter.start()
    x = np.ones((1, size), np.float32)
    while setter.is_alive():
        assert not program(x).any()
