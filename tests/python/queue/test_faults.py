"""Whatever the engine does, each request ends once and its slot comes back."""

import collections

import pytest

import aneext
from queue_programs import eventually, full, request_of, sum_and_difference, value_of

HARMLESS = ["early", "late", "out_of_order", "kept", "cancelled", "no_resources"]
FATAL = ["missing", "handler_and_failed_submit", "stalled", "failed", "refused", "exception"]


@pytest.mark.parametrize("fault", HARMLESS + FATAL)
def test_a_fault_settles_its_request_once(simulated, double, fault):
    calls = collections.Counter()
    faults = double.count("faults")
    double.inject(fault, 2)
    with simulated.queue(depth=3) as queue:
        futures = [queue.submit(full(i)) for i in range(8)]
        for future in futures:
            future.add_done_callback(lambda done: calls.update([done]))
    assert calls == dict.fromkeys(futures, 1)
    assert double.count("faults") == faults + 2
    assert queue.in_flight == 0
    errors = [type(future.exception()) for future in futures if future.exception()]
    assert errors == [aneext.DeviceError] * (2 if fault in FATAL else 0)
    assert (simulated.stats.runs, simulated.stats.failures) == (8, len(errors))
    for i, future in enumerate(futures):
        assert future.exception() or value_of(future.result()) == 2 * i


def test_an_overdue_request_keeps_its_slot_and_its_tensors(simulated, double):
    request = request_of(simulated, 1)
    reader = simulated.request(bind={"x": request.outputs["y"]})
    double.inject("stuck")
    with simulated.queue(depth=1, deadline=0.5) as queue:
        with pytest.raises(aneext.DeviceError, match=r"deadline of 0\.5 s"):
            queue.submit(request).result()
        assert queue.in_flight == 1
        with pytest.raises(aneext.InputError, match="in flight"):
            request.run()
        with pytest.raises(aneext.DeviceError, match="still holds a tensor"):
            reader.run()
        with pytest.raises(aneext.DeviceError, match="overdue requests hold all 1 slots"):
            queue.submit(full(1))
        double.let_go()
        eventually(lambda: queue.in_flight == 0)
        queue.submit(request).result()
        reader.run()
        assert value_of(reader.outputs["y"]) == 4


def test_a_program_whose_slots_are_all_overdue_fails_loudly(simulated, double, deepest):
    requests = [request_of(simulated, i) for i in range(127)]
    with double.held():
        with simulated.queue(deadline=1) as queue:
            futures = [queue.submit(request) for request in requests]
            double.wait_for("in_flight", 127)
        with pytest.raises(aneext.DeviceError, match="overdue requests hold all 127"):
            simulated(full(1))
    eventually(lambda: queue.in_flight == 0)
    assert all(isinstance(future.exception(), aneext.DeviceError) for future in futures)
    assert (simulated.stats.runs, simulated.stats.failures) == (127, 127)
    assert value_of(simulated(full(1))) == 2


def test_close_waits_for_the_deadline_and_then_leaves_the_program_loaded(simulated, double):
    unloads = double.count("unloads")
    double.inject("stuck")
    future = simulated.queue(deadline=0.5).submit(full(1))
    simulated.close()
    assert isinstance(future.exception(0), aneext.DeviceError)
    assert double.count("unloads") == unloads
    double.let_go()
    double.wait_for("unloads", unloads + 1)


def test_a_failure_reaches_the_request_that_reads_its_output(simulated, double):
    producer = request_of(simulated, 1)
    middle = simulated.request(bind={"x": producer.outputs["y"]})
    last = simulated.request(bind={"x": middle.outputs["y"]})
    double.inject("failed")
    with simulated.queue() as queue:
        futures = [queue.submit(request) for request in (producer, middle, last)]
        assert ["stale" in str(future.exception()) for future in futures] == [False, True, True]
        for request in (producer, middle, last):
            future = queue.submit(request)
        assert value_of(future.result().outputs["y"]) == 8


def test_reset_follows_the_queued_requests_that_share_the_state(double):
    with sum_and_difference("ane") as program, program.queue() as queue:
        writer = program.request(carry={"y": "a"})
        other = program.request(carry={"y": "a"}, bind=writer.states)
        writer.inputs["b"][...] = 1
        double.set(service_seconds=0.05)
        future = queue.submit(writer)
        other.reset()
        assert future.done()
        assert value_of(writer.states["a"]) == 0


def test_a_failure_spoils_a_state_until_it_is_reset(double):
    with sum_and_difference("ane") as program, program.queue() as queue:
        request = program.request(carry={"y": "a"})
        request.inputs["b"][...] = 1
        double.inject("failed")
        assert queue.submit(request).exception()
        assert "reset()" in str(queue.submit(request).exception())
        with pytest.raises(aneext.DeviceError, match="reset"):
            request.run()
        request.reset()
        assert value_of(queue.submit(request).result().states["a"]) == 1
