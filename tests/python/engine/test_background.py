"""`background=True`: the CPU answers until the engine's program is loaded."""

import concurrent.futures
import pickle
import time

import numpy as np
import pytest

import aneext
from engine_cases import SHAPE, Counts, X, affine, compile_affine, is_right, run_python, weight
from small_programs import doubling


def expected(x):
    return x * weight(0) + weight(1)


def test_answers_come_during_a_compile_that_never_ends_and_nothing_waits_for_it(double):
    code = """
double.set(compile_seconds=3600)
closed, left_open = (compile_affine(background=True, cache=False) for _ in range(2))
right = bool((closed(X) == X * weight(0) + weight(1)).all())
say(right, closed.ready(0.05), closed.device, closed.stats.cpu_runs)
closed.close()
"""
    assert run_python(code) == [True, False, "cpu", 1]


@pytest.mark.parametrize("guard", [True, False])
def test_later_answers_come_from_the_engine(double, guard):
    program = compile_affine(background=True, cache=False, guard=guard)
    assert program.ready()
    counts = Counts(double)
    assert is_right(program)
    assert (program.device, program.stats.cpu_runs, counts.evaluations) == ("ane", 0, 1)
    assert program.request().inputs["x"].surface is not None
    assert program.inputs["x"].strides is None
    assert pickle.loads(pickle.dumps(program)).ready(30)


def test_nothing_is_lost_or_wrong_across_the_change(double):
    double.set(compile_seconds=0.2)
    program = compile_affine(background=True, cache=False)

    def feed(run):
        """Goes on for a while after the change."""
        count = after = 0
        while after < 50:
            after += program.ready(0)
            x = np.full(SHAPE, count % 7 + 1, np.float16)
            np.testing.assert_array_equal(run(x), expected(x))
            count += 1
        return count

    with program.queue() as queue, concurrent.futures.ThreadPoolExecutor(4) as pool:
        total = sum(pool.map(feed, [program, lambda x: queue.submit(x).result()] * 2))
    stats = program.stats
    assert (stats.runs, stats.failures) == (total, 0)
    assert 0 < stats.cpu_runs <= total - 200


def test_a_request_keeps_its_state_views_and_bound_arrays(double):
    g = aneext.Graph()
    total = g.state("total", SHAPE)
    g.write_state(total, g.read_state(total) + g.input("x", SHAPE, "float16"))
    g.output("y", g.read_state(total) * g.parameter("gain", np.float16(1)))
    double.set(compile_seconds=0.2)
    program = aneext.compile(g, device="ane", background=True, cache=False)
    x = X.copy()
    request = program.request(bind={"x": x})
    y = np.asarray(request.outputs["y"])
    request.run()
    program.set_parameters({"gain": 2})
    program.ready()
    counts = Counts(double)
    x *= 2
    request.run()
    np.testing.assert_array_equal(y, 6 * X)
    later = program.request(bind={"x": x})
    later.run()
    np.testing.assert_array_equal(later.outputs["y"], 4 * X)
    assert counts.evaluations == 2


def test_each_new_shape_starts_on_the_cpu(double):
    program = aneext.compile(doubling((None, 3)), background=True, cache=False)
    double.set(compile_seconds=0.2)
    for rows in (1, 2):
        for _ in range(2):
            assert (program(np.ones((rows, 3))) == 2).all()
            assert program.ready(30)
        assert (program.device, program.stats.cpu_runs) == ("ane", rows)


def test_the_device_decides_what_a_failure_means(double):
    double.inject("compile_refused", rate=1)
    lenient = aneext.compile(affine(), background=True, cache=False)
    with pytest.warns(RuntimeWarning, match="using the CPU"):
        assert lenient.ready()
    assert is_right(lenient) and lenient.device == "cpu"

    strict = compile_affine(background=True, cache=False)
    for attempt in (strict.ready, lambda: strict(X), strict.request):
        with pytest.raises(aneext.DeviceError, match="CompilationFailure"):
            attempt()


def test_shapes_that_are_dropped_while_they_wait_are_never_compiled(double):
    program = aneext.compile(doubling((None, 3)), background=True, cache=False)
    double.set(compile_seconds=0.05)
    counts = Counts(double)
    with pytest.warns(RuntimeWarning, match="give compile buckets"):
        for rows in range(1, 101):
            program(np.ones((rows, 3)))
    assert program.ready(30)
    assert 8 <= counts.compiles < 50


def test_auto_stays_on_the_cpu_with_a_parameter_that_the_engine_cannot_hold(double):
    g = aneext.Graph()
    g.output("y", g.input("x", (4,)) * g.parameter("gain", np.float32(1)))
    double.set(compile_seconds=0.3)
    program = aneext.compile(g, background=True, cache=False)
    program.set_parameters({"gain": 1e6})
    with pytest.warns(RuntimeWarning, match="using the CPU.*does not fit float16"):
        assert program.ready()
    assert (program(np.ones(4)) == 1e6).all()


def test_closing_ends_a_wait(double):
    double.set(compile_seconds=0.5)
    program = compile_affine(background=True, cache=False)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(program.ready)
        time.sleep(0.02)
        program.close()
        with pytest.raises(aneext.Error, match="closed"):
            waiting.result(30)
    time.sleep(0.6)  # The double's compile must not run into the next test.


def test_with_no_engine_there_is_nothing_to_wait_for():
    program = aneext.compile(affine(), device="cpu", background=True)
    assert program.ready(0) and is_right(program) and program.stats.cpu_runs == 0
    with pytest.raises(aneext.InputError, match="verbatim"):
        aneext.compile(affine(), background=True, verbatim=True)
