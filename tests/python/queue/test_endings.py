"""Dropped objects, Ctrl-C, exit and fork, each with work in flight."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest

import aneext
from queue_programs import PATIENCE, doubling, full, request_of, value_of

PRELUDE = """
import os, sys, threading, time
import aneext
from queue_programs import *
program = doubling(sys.argv[1])
queue = program.queue()
gate = aneext.Event()
"""


def run_script(body, device):
    """Returns what the script printed. It must succeed quietly, long before any deadline."""
    tests = Path(__file__).parents[2]
    path = [str(tests / "python"), str(tests), os.environ.get("PYTHONPATH", "")]
    result = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(body), device],
        env={**os.environ, "PYTHONMALLOC": "debug", "PYTHONPATH": os.pathsep.join(path)},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


def test_work_outlives_its_inputs_future_queue_and_program(device):
    gate, done = aneext.Event(), aneext.Event()
    program = doubling(device)
    queue = program.queue()
    request = request_of(program, 5)
    output = request.outputs["y"]
    queue.submit(request, wait=(gate, 1), signal=(done, 1))
    kept = queue.submit(full(4), wait=(gate, 1))
    del program, queue, request
    gc.collect()
    gate.signal(1)
    assert done.wait(1, PATIENCE)
    assert (value_of(output), value_of(kept.result())) == (10, 8)


def test_a_dropped_program_is_unloaded_after_its_last_request(double):
    gc.collect()
    programs = double.count("programs")
    with double.held():
        future = doubling("ane").queue().submit(full(1))
        double.wait_for("in_flight", 1)
        gc.collect()
        assert double.count("programs") == programs + 1
    assert value_of(future.result()) == 2
    double.wait_for("programs", programs)


WAITS = {
    "result": lambda program, queue, future, gate: future.result(),
    "submit": lambda program, queue, future, gate: queue.submit(full(1)),
    "map": lambda program, queue, future, gate: list(queue.map([full(1)])),
    "drain": lambda program, queue, future, gate: queue.drain(),
    "close": lambda program, queue, future, gate: queue.close(),
    "event": lambda program, queue, future, gate: gate.wait(1),
    "call": lambda program, queue, future, gate: program(full(1)),
    "run": lambda program, queue, future, gate: program.request().run(),
    "close program": lambda program, queue, future, gate: program.close(),
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait(program, gate, wait, ctrl_c):
    queue = program.queue()
    futures = [queue.submit(full(i), wait=(gate, 1)) for i in range(127)]
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
        WAITS[wait](program, queue, futures[0], gate)
    assert queue.in_flight == 127
    gate.signal(1)
    assert [value_of(future.result()) for future in futures] == list(range(0, 254, 2))


def test_ctrl_c_leaves_a_with_block_at_once(program, gate):
    with pytest.raises(KeyboardInterrupt), program.queue() as queue:
        future = queue.submit(full(1), wait=(gate, 1))
        raise KeyboardInterrupt
    with pytest.raises(aneext.Error, match="closed"):
        queue.submit(full(1))
    queue.drain()
    assert future.cancelled()


def test_exit_delivers_what_can_finish_and_cancels_the_rest(device):
    script = """
    for i in range(3):
        future = queue.submit(full(i), wait=(gate, i + 1))
        future.add_done_callback(lambda f: print(f.cancelled() or value_of(f.result())))
    gate.signal(2)
    """
    assert run_script(script, device) == ["0.0", "2.0", "True"]


def test_exit_with_busy_daemon_threads_and_an_endless_callback(device):
    script = """
    def endless(_):
        while True:
            time.sleep(0.001)

    def submit_for_ever():
        busy = program.queue(depth=2)
        try:
            while True:
                busy.submit(full(1)).add_done_callback(lambda f: f.cancelled())
        except aneext.Error as error:
            assert "exiting" in str(error)

    queue.submit(full(1), wait=(gate, 1)).add_done_callback(endless)
    gate.signal(1)
    threading.Thread(target=submit_for_ever, daemon=True).start()
    threading.Thread(target=gate.wait, args=[2], daemon=True).start()
    eventually(lambda: program.stats.runs > 100)

    class SlowToFinalise:
        def __del__(self, sleep=time.sleep):
            sleep(0.15)

    sys.modules["slow"] = SlowToFinalise()
    """
    run_script(script, device)


def test_exit_while_the_engine_holds_requests(double, deepest):
    script = """
    from double.control import Double
    double = Double()
    double.hold()
    futures = [queue.submit(full(i)) for i in range(127)]
    double.wait_for("in_flight", 127)
    """
    run_script(script, "ane")


def test_after_fork_the_cpu_works_and_the_rest_advises_spawn(device):
    script = """
    import concurrent.futures
    cpu = doubling("cpu")
    crowded = cpu.queue()
    futures = [crowded.submit(full(i), wait=(gate, 1)) for i in range(127)]
    done = aneext.Event()
    future = queue.submit(full(1), wait=(gate, 1), signal=(done, 1))

    def advises_spawn(action):
        try:
            action()
        except aneext.Error as error:
            return "spawn" in str(error)

    if (child := os.fork()) == 0:
        assert advises_spawn(lambda: queue.submit(full(1)))
        assert advises_spawn(future.result)
        assert advises_spawn(lambda: concurrent.futures.wait([future]))
        assert advises_spawn(queue.drain)
        assert advises_spawn(lambda: done.wait(1))
        if program.device == "ane":
            assert advises_spawn(lambda: program.queue().submit(full(1)).result())
        queue.close()
        program.close()
        with cpu.queue() as fresh:
            print(value_of(cpu(full(2))), value_of(fresh.submit(full(3)).result()))
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    gate.signal(1)
    print(value_of(future.result()), value_of(futures[-1].result()))
    """
    assert run_script(script, device) == ["4.0", "6.0", "2.0", "252.0"]


def test_after_fork_nothing_waits_for_a_run_that_stayed_in_the_parent(double):
    script = """
    from double.control import Double
    double = Double()
    first = request_of(program, 3)
    cpu = doubling("cpu")
    second, third = (request_of(cpu, 1, bind={"y": first.outputs["y"]}) for _ in range(2))
    with double.held(synchronous=True):
        threading.Thread(target=first.run).start()
        double.wait_for("blocked", 1)
        future = cpu.queue().submit(second)
        if (child := os.fork()) == 0:
            third.run()
            cpu.queue().submit(third).result()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    print(value_of(future.result().outputs["y"]))
    """
    assert run_script(script, "ane") == ["2.0"]


def test_a_garbage_collection_cannot_interrupt_the_finishing_of_a_future():
    # A fresh process, since Python lays out a class's attributes by its first instances.
    script = """
    import gc
    queue.submit(full(0), wait=(gate, 3))  # While it is in flight, nothing is delivered at once.
    futures = [queue.submit(full(i), wait=(gate, 1), signal=(gate, 2)) for i in range(100)]
    gate.signal(1)
    gate.wait(2)
    gc.callbacks.append(lambda *_: future.done())
    gc.set_threshold(10**6)
    hoard = []
    for i, future in enumerate(futures):
        hoard.append([{} for _ in range(100)])  # The next dict cannot come from a free list.
        finish = future._ticket.poll if future._ticket else future.done
        gc.set_threshold(gc.get_count()[0] + i % 5)  # Each allocation in turn starts one.
        finish()
        gc.set_threshold(10**6)
    gc.callbacks.clear()
    gate.signal(3)
    print(sum(value_of(future.result()) for future in futures))
    del futures, future
    queue.close()
    """
    assert run_script(script, "cpu") == ["9900.0"]
