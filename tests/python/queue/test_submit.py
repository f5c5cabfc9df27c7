"""Payloads, results, slots and back-pressure."""

import concurrent.futures
import itertools
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext
import mil_text
from queue_programs import (
    PATIENCE,
    SEGMENT_SHAPE,
    SHAPE,
    doubling,
    eventually,
    full,
    request_of,
    sum_and_difference,
    three_segments,
    value_of,
)


def test_each_kind_of_payload_has_its_kind_of_result(device):
    with sum_and_difference(device) as program, program.queue() as queue:
        y, z = queue.submit((full(5), full(3))).result()
        assert (value_of(y), value_of(z), y.dtype, y.shape) == (8, 2, np.float16, SHAPE)
        named = queue.submit({"b": full(1), "a": full(7)}).result()
        assert {name: value_of(array) for name, array in named.items()} == {"y": 8, "z": 6}
        request = program.request()
        request.inputs["a"][...] = 2
        assert queue.submit(request).result() is request
        assert value_of(request.outputs["y"]) == 2


def test_inputs_are_read_by_submit_and_results_never_change(program, gate):
    x = np.zeros(SHAPE)
    with program.queue() as queue:
        futures = []
        for i in range(600):
            x[...] = i
            futures.append(queue.submit(x, wait=(gate, 1)))
            if i == 100:
                gate.signal(1)
    assert [value_of(future.result()) for future in futures] == list(range(0, 1200, 2))
    assert program.stats.runs == 600


def test_127_are_in_flight_on_the_engine_and_the_128th_waits(simulated, double, deepest):
    with (
        simulated.queue() as queue,
        concurrent.futures.ThreadPoolExecutor(1) as pool,
        double.held(),
    ):
        futures = [queue.submit(full(i)) for i in range(127)]
        double.wait_for("in_flight", 127)
        assert queue.in_flight == 127
        with pytest.raises(aneext.QueueFull, match="127 of 127"):
            queue.submit(full(0), timeout=0.01)
        last = pool.submit(queue.submit, full(127))
        assert not concurrent.futures.wait([last], timeout=0.05).done
        assert not any(future.done() for future in futures)
        double.release(1, newest_first=True)
        futures.append(last.result(PATIENCE))
        assert value_of(futures[126].result(PATIENCE)) == 252
        double.wait_for("in_flight", 127)
    assert [value_of(future.result()) for future in futures] == list(range(0, 256, 2))
    assert double.count("peak_in_flight") == 127


def test_queues_and_synchronous_runs_share_the_slots(program, gate):
    first, second = program.queue(), program.queue()
    futures = [(first, second)[i % 2].submit(full(i), wait=(gate, 1)) for i in range(127)]
    with pytest.raises(aneext.QueueFull):
        second.submit(full(0), timeout=0)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        call = pool.submit(program, full(4))
        assert not concurrent.futures.wait([call], timeout=0.05).done
        futures[0].cancel()
        assert value_of(call.result(PATIENCE)) == 8


def test_a_synchronous_run_holds_a_slot(simulated, double):
    pool = concurrent.futures.ThreadPoolExecutor(1)
    with simulated.queue() as queue, pool, double.held(synchronous=True):
        call = pool.submit(simulated, full(1))
        double.wait_for("blocked", 1)
        for i in range(126):
            queue.submit(full(i), timeout=0)
        with pytest.raises(aneext.QueueFull):
            queue.submit(full(0), timeout=0)
    assert value_of(call.result()) == 2


def test_a_refused_request_can_be_submitted_again(program, gate):
    request = request_of(program, 3)
    queue = program.queue(depth=1)
    queue.submit(full(0), wait=(gate, 1))
    with pytest.raises(aneext.QueueFull):
        queue.submit(request, timeout=0)
    gate.signal(1)
    assert value_of(queue.submit(request).result().outputs["y"]) == 6


def test_a_request_in_flight_cannot_be_used(program, gate):
    request = program.request()
    queue = program.queue()
    future = queue.submit(request, wait=(gate, 1))
    for use in (request.run, request.reset, lambda: queue.submit(request)):
        with pytest.raises(aneext.InputError, match="in flight"):
            use()
    with pytest.raises(TypeError):
        request.inputs["x"] = aneext.Tensor(SHAPE, "float16")
    gate.signal(1)
    future.result().run()


def test_many_threads_each_get_their_own_answers(program):
    def work(first):
        futures = [queue.submit(full(first + i)) for i in range(200)]
        return [value_of(future.result()) for future in futures]

    with program.queue(depth=8) as queue, concurrent.futures.ThreadPoolExecutor(4) as pool:
        answers = list(itertools.chain(*pool.map(work, range(0, 800, 200))))
    assert answers == list(range(0, 1600, 2))


def test_a_request_crosses_engine_and_cpu_segments(double):
    rng = np.random.default_rng(0)
    cases = [(rng.integers(-99, 99, SEGMENT_SHAPE), rng.permutation(4)) for _ in range(16)]
    with three_segments() as program, program.queue() as queue:
        assert [segment.device for segment in program.placement] == ["ane", "cpu", "ane"]
        double.inject("out_of_order", rate=0.3)
        for (x, i), y in zip(cases, queue.map(cases), strict=True):
            np.testing.assert_array_equal(y, 2 * x[:, i] + x)
        with pytest.raises(aneext.InputError):
            queue.submit((np.ones(SEGMENT_SHAPE), np.array([0, 1, 2, 9]))).result()
        assert queue.in_flight == 0


def test_free_dimensions_are_fixed_by_each_payload():
    free = "tensor<fp32, [?]>"
    text = mil_text.program(f"{free} y = add(x = x, y = x);", f"{free} x")
    arrays = [np.arange(1 + i % 40, dtype=np.float32) for i in range(120)]
    with aneext.compile(text, device="cpu") as program, program.queue() as queue:
        for x, y in zip(arrays, queue.map(arrays), strict=True):
            np.testing.assert_array_equal(y, 2 * x)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(depth=st.integers(1, 127), count=st.integers(0, 300))
def test_map_keeps_order_and_bounds_its_read_ahead(depth, count):
    read = 0

    def source():
        nonlocal read
        for read in range(1, count + 1):
            yield full(read)

    taken = 0
    with doubling("cpu") as program, program.queue(depth=depth) as queue:
        for taken, y in enumerate(queue.map(source()), 1):
            assert value_of(y) == 2 * taken
            assert read - taken < depth
    assert taken == count


def test_map_raises_in_turn(program):
    with program.queue() as queue:
        results = queue.map([full(1), full(2), np.zeros(3), full(4)])
        assert [value_of(next(results)), value_of(next(results))] == [2, 4]
        with pytest.raises(aneext.InputError):
            next(results)


def test_drain_waits_for_callbacks_and_not_for_later_requests(program, gate):
    queue = program.queue()
    calls = []

    def submit_another(_):
        calls.append(queue.submit(full(1), wait=(gate, 2)))

    queue.submit(full(0), wait=(gate, 1)).add_done_callback(submit_another)
    threading.Timer(0.2, gate.signal, [1]).start()
    queue.drain()
    assert len(calls) == queue.in_flight == 1


@pytest.mark.parametrize("closed", ["queue", "program"])
def test_closing_refuses_a_waiting_submitter_and_finishes_the_rest(program, gate, closed):
    queue = program.queue(depth=1)
    first = queue.submit(full(1), wait=(gate, 1))
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        waiting = pool.submit(queue.submit, full(2))
        closing = pool.submit({"queue": queue, "program": program}[closed].close)
        with pytest.raises(aneext.Error, match=f"the {closed} is closed"):
            waiting.result(PATIENCE)
        assert not closing.done()
        gate.signal(1)
    assert value_of(first.result(0)) == 2
    queue.close()


def test_set_parameters_waits_for_the_work_in_flight(device):
    g = aneext.Graph()
    g.output("y", g.input("x", SHAPE, "float16") + g.parameter("w", full(1)))
    gate = aneext.Event()
    pool = concurrent.futures.ThreadPoolExecutor(1)
    with aneext.compile(g, device=device) as program, program.queue() as queue, pool:
        before = queue.submit(full(10), wait=(gate, 1))
        change = pool.submit(program.set_parameters, {"w": full(2)})

        def held_back():
            try:
                queue.submit(full(0), timeout=0).result()
            except aneext.QueueFull:
                return True

        eventually(held_back)
        assert not change.done()
        gate.signal(1)
        assert value_of(queue.submit(full(10)).result()) == 12
        assert value_of(before.result()) == 11


@pytest.mark.parametrize(
    "options",
    [{"depth": depth} for depth in (0, 128, -1, 2**40, 1.5, None)]
    + [{"deadline": deadline} for deadline in (0, -1, float("nan"), "soon", None)],
    ids=str,
)
def test_bad_options_are_named(options):
    with pytest.raises(aneext.InputError, match=next(iter(options))):
        doubling("cpu").queue(**options)


def test_bad_submissions_take_no_slot():
    event = aneext.Event()
    with doubling("cpu").queue(depth=1, deadline=float("inf")) as queue:
        for payload, options, message in [
            (np.zeros(3), {}, '"x"'),
            (doubling("cpu").request(), {}, "another program"),
            (full(1), {"timeout": "soon"}, "timeout"),
            (full(1), {"timeout": float("nan")}, "timeout"),
            (full(1), {"wait": event}, "wait must be a pair"),
            (full(1), {"signal": (1, event)}, "signal must be a pair"),
            (full(1), {"wait": (event, -1)}, "value"),
            (full(1), {"wait": (event, 2), "signal": (event, 2)}, "higher value"),
        ]:
            with pytest.raises(aneext.InputError, match=message):
                queue.submit(payload, **options)
        assert value_of(queue.submit(full(1), timeout=0).result(1e300)) == 2
