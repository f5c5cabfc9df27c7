"""The futures are real, and their callbacks cannot harm the queue."""

import concurrent.futures
import gc
import threading
import weakref

import pytest

import aneext
from queue_programs import PATIENCE, eventually, full, value_of


def test_wait_and_as_completed_take_them_beside_stock_futures(program, gate):
    queue = program.queue()
    ours = [queue.submit(full(i), wait=(gate, 3 - i)) for i in range(3)]
    assert all(isinstance(future, concurrent.futures.Future) for future in ours)
    stock = concurrent.futures.Future()
    assert not concurrent.futures.wait([*ours, stock], timeout=0.01).done
    completed = concurrent.futures.as_completed([*ours, stock], PATIENCE)
    for step, future in enumerate(reversed(ours), 1):
        gate.signal(step)
        assert next(completed) is future
    stock.set_result(None)
    assert list(completed) == [stock]


def test_wait_counts_each_future_once_while_they_finish(program):
    with program.queue() as queue:
        for _ in range(30):
            futures = [queue.submit(full(i)) for i in range(20)]
            assert not concurrent.futures.wait(futures, PATIENCE).not_done


def test_a_timeout_cancels_nothing(program, gate):
    future = program.queue().submit(full(1), wait=(gate, 1))
    for wait in (future.result, future.exception):
        with pytest.raises(concurrent.futures.TimeoutError):
            wait(0.005)
    assert "state=pending" in repr(future)
    gate.signal(1)
    assert future.exception() is None
    assert "state=finished returned ndarray" in repr(future)


def test_cancelling_frees_the_slot_and_tells_everyone_once(program, gate):
    with program.queue(depth=1) as queue:
        future = queue.submit(full(1), wait=(gate, 1))
        calls = []
        future.add_done_callback(calls.append)
        assert not future.running()
        assert future.cancel() and future.cancel() and future.cancelled() and future.done()
        assert concurrent.futures.wait([future], 0).done == {future}
        with pytest.raises(concurrent.futures.CancelledError):
            future.result()
        assert not queue.submit(full(1), timeout=0).exception()
    assert calls == [future]
    assert program.stats.runs == 1


def test_a_future_that_cannot_be_cancelled_is_running(simulated, double):
    with simulated.queue() as queue, double.held():
        future = queue.submit(full(1))
        double.wait_for("in_flight", 1)
        assert future.running() and not future.cancel() and not future.done()
    assert not future.running() and not future.cancel()
    assert value_of(future.result()) == 2


def test_cancelling_races_with_starting(program):
    with program.queue() as queue:
        futures = []
        for i in range(500):
            futures.append(future := queue.submit(full(i)))
            assert future.cancel() or future.running() or future.exception() is None
    ran = [i for i, future in enumerate(futures) if not future.cancelled()]
    assert [value_of(futures[i].result()) for i in ran] == [2 * i for i in ran]
    assert program.stats.runs == len(ran)


@pytest.mark.parametrize("error", [ValueError, SystemExit, KeyboardInterrupt])
def test_a_callback_that_raises_stops_no_other(program, gate, caplog, error):
    def fail(_):
        raise error

    calls = []
    with program.queue() as queue:
        for i in range(10):
            future = queue.submit(full(i), wait=(gate, 1))
            future.add_done_callback(fail)
            future.add_done_callback(lambda done: calls.append(value_of(done.result())))
        gate.signal(1)
    assert calls == list(range(0, 20, 2))
    assert [record.exc_info[0] for record in caplog.records] == [error] * 10
    future.add_done_callback(calls.append)
    assert calls[-1] is future


def in_callback(queue, action):
    """Runs `action` on the delivery thread, and returns a future of what it does."""
    outcome = concurrent.futures.Future()

    def callback(_):
        try:
            outcome.set_result(action())
        except Exception as error:
            outcome.set_exception(error)

    start = aneext.Event()
    queue.submit(full(0), wait=(start, 1)).add_done_callback(callback)
    start.signal(1)
    return outcome


def test_a_callback_may_submit_until_the_queue_is_full(program, gate):
    queue = program.queue(depth=1)
    futures = []

    def submit_twice():
        futures.append(queue.submit(full(2), wait=(gate, 1)))
        queue.submit(full(3))

    with pytest.raises(aneext.QueueFull, match="callback"):
        in_callback(queue, submit_twice).result(PATIENCE)
    gate.signal(1)
    assert value_of(futures[0].result()) == 4


def test_a_callback_may_run_the_program_but_not_wait(program, gate):
    queue = program.queue()
    blocked = queue.submit(full(1), wait=(gate, 1))
    for wait in (
        blocked.result,
        queue.drain,
        lambda: gate.wait(1),
        lambda: concurrent.futures.wait([blocked]),
        lambda: list(concurrent.futures.as_completed([blocked])),
    ):
        with pytest.raises(aneext.Error, match="inside a queue's callback"):
            in_callback(queue, wait).result(PATIENCE)
    assert value_of(in_callback(queue, lambda: program(full(2))).result(PATIENCE)) == 4


@pytest.mark.parametrize("closed", ["queue", "program"])
def test_a_callback_may_close(program, gate, closed):
    queue = program.queue()
    blocked = queue.submit(full(1), wait=(gate, 1))
    in_callback(queue, {"queue": queue, "program": program}[closed].close).result(PATIENCE)
    with pytest.raises(aneext.Error, match="closed"):
        queue.submit(full(1))
    gate.signal(1)
    assert value_of(blocked.result()) == 2


def test_a_slow_callback_starves_neither_the_device_nor_a_waiter(program):
    entered, resume = threading.Event(), threading.Event()
    with program.queue(depth=4) as queue:
        try:
            in_callback(queue, lambda: (entered.set(), resume.wait()))
            assert entered.wait(PATIENCE)
            futures = [queue.submit(full(i), timeout=PATIENCE) for i in range(1000)]
            assert value_of(futures[-1].result(PATIENCE)) == 1998
            # The results that pile up behind it are bounded all the same.
            with pytest.raises(aneext.QueueFull, match="await delivery"):
                for _ in range(100):
                    queue.submit(full(0), timeout=0).result()
        finally:
            resume.set()


def test_the_queue_keeps_nothing_that_it_has_delivered(program):
    with program.queue() as queue:
        future = queue.submit(full(1))
        references = [weakref.ref(future), weakref.ref(future.result())]
        gc.disable()
        try:
            del future
            eventually(lambda: not any(reference() is not None for reference in references))
        finally:
            gc.enable()


@pytest.mark.parametrize("observer", ["done", "callback", "wait", "nobody"])
def test_a_result_arrives_while_others_stay_in_flight(program, gate, observer):
    queue = program.queue()
    queue.submit(full(0), wait=(gate, 1))
    ended, called = aneext.Event(), threading.Event()
    future = queue.submit(full(1), signal=(ended, 1))
    assert ended.wait(1, PATIENCE)
    if observer == "done":
        assert future.done() and not future.running()
    elif observer == "callback":
        future.add_done_callback(lambda _: called.set())
        assert called.wait(PATIENCE)
    elif observer == "wait":
        assert concurrent.futures.wait([future], PATIENCE).done
    else:
        reference = weakref.ref(future)
        del future
        eventually(lambda: reference() is None)
