"""A queue takes 127 requests, and hands the engine only a few of a program's at a time."""

import threading
import time

import numpy as np
import pytest

import aneext
from queue_programs import (
    PATIENCE,
    SEGMENT_SHAPE,
    doubling,
    eventually,
    full,
    three_segments,
    value_of,
)


def assert_settles(double, futures, in_flight, expected):
    """The engine gets so many requests and no more, and only the expected ones have started."""

    def started():
        return [i for i, future in enumerate(futures) if future.running() or future.done()]

    eventually(lambda: started() == list(expected))
    double.wait_for("in_flight", in_flight)
    time.sleep(0.02)  # A chance to start too many.
    assert started() == list(expected) and double.count("in_flight") <= in_flight


@pytest.mark.parametrize(("setting", "depth"), [(None, 8), ("", 8), ("1", 1), ("20", 20)])
def test_a_programs_queues_take_turns_in_order(simulated, double, monkeypatch, setting, depth):
    if setting is not None:
        monkeypatch.setenv("ANEEXT_ENGINE_DEPTH", setting)
    with simulated.queue() as first, simulated.queue() as second, double.held():
        futures = [(first if i < 100 else second).submit(full(i), timeout=0) for i in range(127)]
        assert_settles(double, futures, depth, range(depth))
        double.release(3)
        futures[2].result(PATIENCE)
        assert_settles(double, futures, depth, range(depth + 3))
    assert [value_of(future.result()) for future in futures] == list(range(0, 254, 2))


def test_a_full_engine_holds_up_no_other_program_and_no_synchronous_run(simulated, double):
    with doubling("ane") as other, simulated.queue() as one, other.queue() as two, double.held():
        futures = [queue.submit(full(1)) for queue in (one, two) for _ in range(10)]
        assert_settles(double, futures, 16, [*range(8), *range(10, 18)])
        assert value_of(simulated(full(2))) == 4
    assert not any(future.exception() for future in futures)


def test_opening_a_queue_gives_its_program_the_new_depth(simulated, double, monkeypatch):
    with simulated.queue() as queue, double.held():
        futures = [queue.submit(full(1)) for _ in range(20)]
        monkeypatch.setenv("ANEEXT_ENGINE_DEPTH", "12")
        simulated.queue().close()
        assert_settles(double, futures, 12, range(12))
    assert not any(future.exception() for future in futures)


def test_the_engine_is_refilled_while_a_callback_blocks(simulated, double):
    entered, leave = threading.Event(), threading.Event()
    with simulated.queue() as queue:
        with double.held():
            futures = [queue.submit(full(i)) for i in range(127)]
            futures[0].add_done_callback(lambda _: (entered.set(), leave.wait(PATIENCE)))
            double.release(1)
            assert entered.wait(PATIENCE)
        eventually(lambda: simulated.stats.runs == 127)
        leave.set()


def test_a_request_can_be_cancelled_until_its_turn(simulated, double):
    done = aneext.Event()
    with simulated.queue() as queue, double.held():
        futures = [queue.submit(full(i), signal=(done, i + 1)) for i in range(12)]
        double.wait_for("in_flight", 8)
        assert [futures[i].cancel() for i in (7, 8, 10)] == [False, True, True]
        double.release(1)
        eventually(futures[9].running)
        assert not futures[11].running()
    assert (simulated.stats.runs, done.value) == (10, 12)


def test_overdue_requests_keep_their_turns_until_the_engine_lets_go(simulated, double):
    double.inject("stuck", 8)
    with simulated.queue(deadline=0.5) as queue:
        futures = [queue.submit(full(i)) for i in range(10)]
    errors = [str(future.exception()) for future in futures]
    assert ["kept it from starting" in error for error in errors] == [False] * 8 + [True] * 2
    with simulated.queue() as queue:
        later = queue.submit(full(3))
        assert_settles(double, [later], 8, [])
        double.let_go()
    assert value_of(later.result()) == 6


def test_requests_that_wait_on_the_engine_take_no_turn(simulated, double, metal):
    event = aneext.Event.from_metal(metal)
    with simulated.queue() as queue:
        waiters = [queue.submit(full(i), wait=(event, 1)) for i in range(20)]
        double.wait_for("in_flight", 20)
        assert value_of(queue.submit(full(1)).result(PATIENCE)) == 2
        double.signal_event(metal, 1)
    assert [value_of(future.result()) for future in waiters] == list(range(0, 40, 2))


def test_requests_whose_event_has_come_take_turns(simulated, double):
    gate = aneext.Event()
    with simulated.queue() as queue, double.held():
        futures = [queue.submit(full(i), wait=(gate, 1)) for i in range(20)]
        gate.signal(1)
        assert_settles(double, futures, 8, range(8))
    assert not any(future.exception() for future in futures)


@pytest.mark.parametrize("same_program", [True, False])
def test_a_waiter_overtakes_nothing_that_its_event_may_depend_on(
    simulated, double, metal, same_program
):
    double.set(waits_block_queue=1)
    program = simulated if same_program else doubling("ane")
    with simulated.queue() as queue, program.queue() as other:
        with double.held():
            futures = [queue.submit(full(i)) for i in range(20)]
            waiter = other.submit(full(1), wait=(aneext.Event.from_metal(metal), 1))
            assert_settles(double, [*futures, waiter], 8, range(8))
        futures[-1].result(PATIENCE)
        eventually(waiter.running)  # It is still the engine that waits.
        double.signal_event(metal, 1)
    assert value_of(waiter.result()) == 2


def test_the_later_segments_of_a_waiter_take_turns(double, metal, monkeypatch):
    monkeypatch.setenv("ANEEXT_ENGINE_DEPTH", "1")
    inputs, event = (np.ones(SEGMENT_SHAPE), np.arange(4)), aneext.Event.from_metal(metal)
    with three_segments() as program, program.queue() as queue:
        assert [segment.device for segment in program.placement] == ["ane", "cpu", "ane"]
        with double.held():
            futures = [queue.submit(inputs, wait=(event, 1)) for _ in range(3)]
            double.wait_for("in_flight", 3)
            evaluations = double.count("evaluations")
            double.signal_event(metal, 1)
            double.release(3)
            double.wait_for("evaluations", evaluations + 1)
            assert_settles(double, futures, 1, range(3))
        assert [value_of(future.result(PATIENCE)) for future in futures] == [3, 3, 3]


@pytest.mark.parametrize("setting", ["0", "128", "-1", "8.5", "8 ", "deep", "9" * 30])
def test_a_bad_depth_is_named(monkeypatch, setting):
    monkeypatch.setenv("ANEEXT_ENGINE_DEPTH", setting)
    message = f'ANEEXT_ENGINE_DEPTH must be a whole number from 1 to 127, not "{setting}"'
    with pytest.raises(aneext.InputError, match=message):
        doubling("cpu").queue()
