"""`await queue.run(...)`."""

import asyncio
import concurrent.futures
import gc
import random
import threading

import numpy as np
import pytest

import aneext
import mil_text
from queue_programs import PATIENCE, eventually, full, request_of, value_of


async def until(condition):
    async def poll():
        while not condition():
            await asyncio.sleep(0.001)

    await asyncio.wait_for(poll(), PATIENCE)


def test_many_more_tasks_than_slots_get_their_own_answers(program):
    async def main():
        request = request_of(program, 4)
        assert await queue.run(request) is request
        assert value_of((await queue.run({"x": full(1)}))["y"]) == 2
        return await asyncio.gather(*(queue.run(full(i)) for i in range(600)))

    with program.queue(depth=16) as queue:
        assert [value_of(y) for y in asyncio.run(main())] == list(range(0, 1200, 2))


def test_loops_on_several_threads_share_a_queue(program):
    async def main(first):
        results = await asyncio.gather(*(queue.run(full(first + i)) for i in range(100)))
        return [value_of(y) / 2 - first for y in results]

    with program.queue(depth=2) as queue, concurrent.futures.ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda first: asyncio.run(main(first)), (0, 100, 200))
        assert list(results) == [list(range(100))] * 3


@pytest.mark.parametrize("holder", ["task", "thread", "other queue"])
def test_waiting_for_a_slot_leaves_the_loop_running(program, gate, holder):
    queue = program.queue(depth=1)

    async def main():
        if holder == "task":
            first = asyncio.create_task(queue.run(full(0), wait=(gate, 1)))
            await until(lambda: queue.in_flight == 1)
        elif holder == "thread":
            queue.submit(full(0), wait=(gate, 1))
        else:
            other = program.queue()
            for _ in range(127):
                other.submit(full(0), wait=(gate, 1))
        for timeout in (0, 0.01):
            with pytest.raises(aneext.QueueFull):
                await queue.run(full(1), timeout=timeout)
        waiting = asyncio.create_task(queue.run(full(2)))
        assert not (await asyncio.wait([waiting], timeout=0.02))[0]
        gate.signal(1)
        assert value_of(await waiting) == 4
        if holder == "task":
            await first

    asyncio.run(main())


def test_tasks_that_hold_every_slot_let_their_signaller_in(program, gate):
    async def main():
        waiter = asyncio.create_task(queue.run(full(1), wait=(gate, 1)))
        await until(lambda: queue.in_flight == 1)
        await queue.run(full(0), signal=(gate, 1), timeout=PATIENCE)
        return await waiter

    queue = program.queue(depth=1)
    assert value_of(asyncio.run(main())) == 2


def test_a_request_does_not_overtake_one_that_waits_for_a_slot(program, gate):
    producer = request_of(program, 3)
    consumer = program.request(bind={"x": producer.outputs["y"]})

    async def main():
        holders = [queue.submit(full(0), wait=(gate, 1)) for _ in range(2)]
        waiting = asyncio.create_task(queue.run(producer))
        await asyncio.sleep(0)
        gate.signal(1)
        for holder in holders:
            holder.result(PATIENCE)  # The slots come free while the loop cannot wake the task.
        await queue.run(consumer)
        await waiting

    with program.queue(depth=2) as queue:
        asyncio.run(main())
    assert value_of(consumer.outputs["y"]) == 12


def test_cancelling_a_task_cancels_its_request(program, gate):
    async def main():
        tasks = [asyncio.create_task(queue.run(full(1), wait=(gate, 1))) for _ in range(5)]
        await until(lambda: queue.in_flight == 2)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert queue.in_flight == 0
        return await queue.run(full(2), timeout=0)

    queue = program.queue(depth=2)
    assert value_of(asyncio.run(main())) == 4
    assert program.stats.runs == 1


def test_errors_are_raised_in_the_task(simulated, double):
    async def main():
        with pytest.raises(aneext.InputError):
            await queue.run(np.zeros(3))
        with pytest.raises(aneext.InputError, match="timeout"):
            await queue.run(full(1), timeout="soon")
        double.inject("missing")
        with pytest.raises(aneext.DeviceError, match="dropped"):
            await queue.run(full(1))

    with simulated.queue(depth=1) as queue:
        asyncio.run(main())


def test_closing_the_queue_ends_a_wait_for_a_slot(program, gate):
    async def main():
        queue.submit(full(0), wait=(gate, 1))
        waiting = asyncio.create_task(queue.run(full(1)))
        await asyncio.wait([waiting], timeout=0.02)
        threading.Thread(target=queue.close).start()
        with pytest.raises(aneext.Error, match="closed"):
            await waiting

    queue = program.queue(depth=1)
    asyncio.run(main())


def test_a_new_shape_is_compiled_off_the_loop(double):
    free = "tensor<fp16, [1, 4, 1, ?]>"
    text = mil_text.program(f"{free} y = add(x = x, y = x);", f"{free} x")

    async def main():
        compiles = double.count("compiles")
        with double.held(synchronous=True):  # Verifying the new shape now blocks.
            task = asyncio.create_task(queue.run(full(1)))
            await until(lambda: double.count("blocked") == 1)
            assert double.count("compiles") > compiles
        return await task

    with aneext.compile(text, device="ane", cache=False) as program, program.queue() as queue:
        assert value_of(asyncio.run(main())) == 2


def test_a_loop_that_closes_with_work_in_flight_harms_nothing(program, gate, caplog):
    with program.queue(depth=3) as queue:
        queue.submit(full(0), wait=(gate, 1))
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)  # It would report its abandoned tasks.
        tasks = [loop.create_task(queue.run(program.request(), wait=(gate, 1))) for _ in range(5)]
        loop.run_until_complete(until(lambda: queue.in_flight == 3))
        loop.close()
        gate.signal(1)
        queue.drain()
        assert value_of(asyncio.run(queue.run(full(2)))) == 4
        del tasks
        gc.collect()
    assert not caplog.records


def test_cancelled_and_timed_out_tasks_give_their_turns_back(simulated, double):
    async def main(queue, event):
        # It keeps the loop's count of turns alive from one round to the next.
        anchor = asyncio.ensure_future(queue.run(full(0), wait=(event, 1)))
        rng = random.Random(0)
        for _ in range(10):
            timeouts = rng.choices([None, 0, 1e-4], k=20)
            tasks = [asyncio.ensure_future(queue.run(full(1), timeout=t)) for t in timeouts]
            for task in rng.sample(tasks, 10):
                await asyncio.sleep(0)
                task.cancel()
            await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 10)
        await asyncio.to_thread(eventually, lambda: queue.in_flight == 1)
        with double.held():
            tasks = [asyncio.ensure_future(queue.run(full(i))) for i in range(2)]
            await asyncio.to_thread(eventually, lambda: queue.in_flight == 3)
        event.signal(1)
        return await asyncio.gather(anchor, *tasks)

    with simulated.queue(depth=3) as queue:
        assert [value_of(y) for y in asyncio.run(main(queue, aneext.Event()))] == [0, 0, 2]
