"""Events, and requests that share memory."""

import concurrent.futures
import os
import signal
import threading

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import aneext
from queue_programs import PATIENCE, SHAPE, doubling, eventually, full, request_of, value_of
from small_programs import doubling as doubling_text


@pytest.fixture(params=[True, False], ids=["aneext signals", "the engine signals"])
def simulated(double, request):
    with doubling("ane", guard=request.param) as program:
        yield program
        double.reset()


def test_an_event_only_rises():
    event = aneext.Event()
    assert event.value == 0 and event.wait(0)
    assert not event.wait(1, timeout=0.005)
    threading.Thread(target=event.signal, args=[5]).start()
    assert event.wait(3)
    event.signal(2)
    assert event.value == 5
    for bad in (-1, 2**64, 1.0, None):
        with pytest.raises(aneext.InputError, match="value"):
            event.signal(bad)


def test_a_request_reads_its_input_after_its_wait_and_is_free_after_its_signal(program, gate):
    request = request_of(program, 1)
    program.queue().submit(request, wait=(gate, 1), signal=(gate, 2))
    assert not gate.wait(2, timeout=0.01)
    request.inputs["x"][...] = 4
    gate.signal(1)
    assert gate.wait(2, PATIENCE)
    assert value_of(request.outputs["y"]) == 8
    request.run()


def test_a_request_whose_event_never_comes_fails_and_signals(program, gate):
    done = aneext.Event()
    with program.queue(deadline=0.02) as queue:
        future = queue.submit(full(1), wait=(gate, 7), signal=(done, 1))
        assert done.wait(1, PATIENCE)
        assert "waits for its event to reach 7, from 0" in str(future.exception())
        assert queue.in_flight == 0


def test_a_cancelled_request_does_not_signal_ahead_of_an_earlier_one(program, gate):
    done = aneext.Event()
    queue = program.queue()
    first = queue.submit(full(1), wait=(gate, 1), signal=(done, 1))
    assert queue.submit(full(2), wait=(gate, 1), signal=(done, 2)).cancel()
    assert done.value == 0
    gate.signal(1)
    first.result()
    assert done.value == 2


def test_a_later_signal_does_not_release_the_waiter_of_an_earlier_one(program, gate):
    event, reader = aneext.Event(), request_of(program, 1)
    queue = program.queue()
    queue.submit(full(1), wait=(gate, 1), signal=(event, 1))
    queue.submit(full(2), signal=(event, 2)).result(PATIENCE)
    waiter = queue.submit(reader, wait=(event, 1))
    queue.submit(full(3)).result(PATIENCE)  # It would have started after the waiter.
    assert not waiter.running() and not waiter.done()
    reader.inputs["x"][...] = 4
    gate.signal(1)
    assert value_of(waiter.result(PATIENCE).outputs["y"]) == 8


@pytest.mark.parametrize("depth", [1, 127])
def test_waiters_that_hold_every_slot_let_their_signaller_in(program, gate, depth):
    queue = program.queue(depth=depth)
    futures = [queue.submit(full(i), wait=(gate, 1)) for i in range(depth)]
    queue.submit(full(0), signal=(gate, 1), timeout=0)
    assert [value_of(future.result(PATIENCE)) for future in futures] == list(range(0, 2 * depth, 2))


def test_a_waiter_does_not_hold_up_its_signaller_on_the_engine(simulated, double):
    double.set(waits_block_queue=1)
    event = aneext.Event()
    with simulated.queue() as queue:
        waiter = queue.submit(full(1), wait=(event, 1))
        assert value_of(queue.submit(full(2)).result(PATIENCE)) == 4
        queue.submit(full(3), signal=(event, 1))
        assert value_of(waiter.result(PATIENCE)) == 2


def test_the_engine_does_the_waiting_once_it_has_the_signaller(double):
    event = aneext.Event()
    with doubling("ane", guard=False).queue() as queue, double.held():
        waiter = queue.submit(full(1), wait=(event, 1))
        queue.submit(full(2), signal=(event, 1))
        double.wait_for("in_flight", 2)
        assert event.value == 0
    assert value_of(waiter.result()) == 2


def test_an_event_overrides_the_order_of_submission(program, gate):
    producer = request_of(program, 3)
    consumer = program.request(bind={"x": producer.outputs["y"]})
    follower = program.request(bind={"x": consumer.outputs["y"]})
    queue = program.queue()
    queue.submit(consumer, wait=(gate, 1))
    last = queue.submit(follower)
    queue.submit(producer, signal=(gate, 1))
    assert value_of(last.result(PATIENCE).outputs["y"]) == 24


def test_a_synchronous_run_follows_the_queued_request_that_feeds_it(program, gate):
    producer = request_of(program, 3)
    consumer = doubling("cpu").request(bind={"x": producer.outputs["y"]})
    program.queue().submit(producer, wait=(gate, 1))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        run = pool.submit(consumer.run)
        assert not concurrent.futures.wait([run], timeout=0.05).done
        gate.signal(1)
    assert value_of(consumer.outputs["y"]) == 12


@pytest.mark.parametrize("shared", ["its output", "a view of its output", "its input"])
def test_a_queued_request_follows_a_synchronous_run_on_another_thread(simulated, double, shared):
    first = request_of(simulated, 3)
    x, y = first.inputs["x"], first.outputs["y"]
    bind = {"its output": {"x": y}, "a view of its output": {"x": y[...]}, "its input": {"y": x}}
    cpu = doubling("cpu")
    with concurrent.futures.ThreadPoolExecutor(1) as pool, cpu.queue() as queue:
        with double.held(synchronous=True):
            run = pool.submit(first.run)
            double.wait_for("blocked", 1)
            future = queue.submit(cpu.request(bind=bind[shared]))
            queue.submit(full(1)).result(PATIENCE)  # It would have started after the other.
            assert not future.running() and not future.done()
        run.result(PATIENCE)
        assert value_of(future.result(PATIENCE).outputs["y"]) == (
            0 if shared == "its input" else 12
        )
    assert value_of(y) == 6


def test_a_staged_program_follows_a_synchronous_run(simulated, double):
    g = aneext.Graph()
    x = g.reshape(g.input("x", SHAPE, "float16"), [-1])
    g.output("y", g.reduce_sum(g.gather(x, g.non_zero(x)[:, 0], axis=0), keep_dims=True))
    staged = aneext.compile(g, device="cpu")
    first = request_of(simulated, 3)
    second = staged.request(bind={"x": first.outputs["y"]})
    pool = concurrent.futures.ThreadPoolExecutor(1)
    with pool, staged.queue() as queue, double.held(synchronous=True):
        pool.submit(first.run)
        double.wait_for("blocked", 1)
        queue.submit(second)
        queue.submit(full(1)).result(PATIENCE)
    assert value_of(second.outputs["y"]) == 6 * np.prod(SHAPE)


def test_ctrl_c_ends_the_wait_of_a_synchronous_run_and_gives_up_its_place(program, gate, ctrl_c):
    producer = request_of(program, 3)
    consumer = program.request(bind={"x": producer.outputs["y"]})
    program.queue().submit(producer, wait=(gate, 1))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
        consumer.run()
    gate.signal(1)
    assert value_of(program.queue().submit(consumer).result(PATIENCE).outputs["y"]) == 12
    program.set_parameters({})  # It waits for every slot.


@settings(
    derandomize=True,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(st.permutations(range(4)), st.booleans()), max_size=12))
def test_requests_that_share_tensors_act_as_if_run_in_order(simulated, double, steps):
    double.inject("out_of_order", rate=0.5)
    programs = [simulated, doubling("cpu")]
    tensors = [aneext.Tensor(SHAPE, "float16", device="ane") for _ in range(4)]
    expected = [1, 3, 5, 7]
    for tensor, value in zip(tensors, expected, strict=True):
        tensor[...] = value
    gate = aneext.Event()
    with programs[0].queue() as first, programs[1].queue() as second:
        for index, ((source, target, *_), on_cpu) in enumerate(steps):
            request = programs[on_cpu].request(bind={"x": tensors[source], "y": tensors[target]})
            # Left to their events, they would run backwards.
            (first, second)[on_cpu].submit(request, wait=(gate, len(steps) - index))
            expected[target] = 2 * expected[source]
        for step in range(len(steps)):
            gate.signal(step + 1)
    assert [value_of(tensor) for tensor in tensors] == expected


def test_a_thread_that_plays_the_gpu_is_ordered_by_fences_alone(simulated, double, metal):
    frames = 20
    specs = {**simulated.inputs, **simulated.outputs}
    surfaces = {name: double.create_surface(1 << 14) for name in specs}
    x, y = (
        np.ndarray(SHAPE, np.float16, double.surface_memory(surfaces[name], 1 << 14))
        for name in "xy"
    )

    def gpu():
        seen = []
        for frame in range(frames):
            x[...] = frame
            double.signal_event(metal, 2 * frame + 1)
            eventually(lambda frame=frame: double.event_value(metal) >= 2 * frame + 2)
            seen.append(value_of(y))
        return seen

    event = aneext.Event.from_metal(metal)
    bind = {name: aneext.Tensor.from_surface(surfaces[name], specs[name]) for name in specs}
    with simulated.queue() as queue, concurrent.futures.ThreadPoolExecutor(1) as pool:
        for frame in range(frames):
            request = simulated.request(bind=bind)
            queue.submit(request, wait=(event, 2 * frame + 1), signal=(event, 2 * frame + 2))
        double.wait_for("in_flight", 1)  # It is the engine that waits.
        assert pool.submit(gpu).result() == list(range(0, 2 * frames, 2))
    for surface in surfaces.values():
        double.release_surface(surface)


def test_the_cpu_waits_for_a_metal_event_too(double, metal):
    event = aneext.Event.from_metal(metal)
    with doubling("cpu").queue() as queue:
        future = queue.submit(full(1), wait=(event, 1), signal=(event, 2))
        assert not event.wait(2, timeout=0.01)
        double.signal_event(metal, 1)
        assert value_of(future.result(PATIENCE)) == 2
    assert double.event_value(metal) == 2
    threading.Timer(0.01, double.signal_event, [metal, 3]).start()
    assert event.wait(3, PATIENCE)


@pytest.mark.parametrize("fault", ["failed", "missing", "stuck"])
def test_a_failed_request_releases_the_gpu(simulated, double, metal, fault):
    double.inject(fault)
    with simulated.queue(deadline=0.3) as queue:
        future = queue.submit(full(1), signal=(aneext.Event.from_metal(metal), 1))
        eventually(lambda: double.event_value(metal) == 1)
        assert isinstance(future.exception(), aneext.DeviceError)


def test_the_engine_does_not_signal_the_gpu_ahead_of_a_request_that_it_lacks(
    simulated, double, metal
):
    event, gate = aneext.Event.from_metal(metal), aneext.Event()
    queue = simulated.queue()
    first = queue.submit(full(1), wait=(gate, 1), signal=(event, 1))
    queue.submit(full(2), signal=(event, 2)).result(PATIENCE)
    assert double.event_value(metal) == 0
    gate.signal(1)
    first.result(PATIENCE)
    assert event.wait(2, PATIENCE)


def test_from_metal_refuses_what_is_no_event(double):
    surface = double.create_surface(64)
    for handle in (0, surface, "event"):
        with pytest.raises(aneext.InputError):
            aneext.Event.from_metal(handle)
    double.release_surface(surface)


def test_a_cancelled_writer_fails_the_readers_after_it_and_none_before(program, gate):
    shared = aneext.Tensor(SHAPE, "float16", device=program.device)
    queue = program.queue()
    writers, readers = [], []
    for x in (1, 2, 3):
        writers.append(queue.submit(request_of(program, x, bind={"y": shared}), wait=(gate, 1)))
        readers.append(queue.submit(program.request(bind={"x": shared})))
    assert writers[1].cancel()
    gate.signal(1)
    assert "stale" in str(readers[1].exception())
    assert [value_of(readers[i].result().outputs["y"]) for i in (0, 2)] == [4, 12]


def test_a_stale_surface_is_fresh_once_it_is_written_through_a_view(engine):
    on_engine, on_cpu = (aneext.compile(doubling_text((3, 5)), device=d) for d in (engine, "cpu"))
    shared = on_engine.request().outputs["y"]
    with on_engine.queue() as queue:
        writer = on_engine.request(bind={"y": shared})
        assert queue.submit(writer, wait=(aneext.Event(), 1)).cancel()
    on_cpu.request(bind={"x": np.ones((3, 5), np.float16), "y": shared[...]}).run()
    reader = on_engine.request(bind={"x": shared})
    reader.run()
    np.testing.assert_array_equal(reader.outputs["y"], 4)


def test_writing_part_of_a_stale_tensor_leaves_the_rest_stale():
    whole, part = (aneext.compile(doubling_text((n,)), device="cpu") for n in (6, 2))
    shared = aneext.Tensor((6,), "float16", "cpu")
    with whole.queue() as queue:
        assert queue.submit(whole.request(bind={"y": shared}), wait=(aneext.Event(), 1)).cancel()
    for start in (2, 0, 4):
        with pytest.raises(aneext.DeviceError, match="stale"):
            whole.request(bind={"x": shared}).run()
        part.request(bind={"y": shared[start : start + 2]}).run()
        part.request(bind={"x": shared[start : start + 2]}).run()
    whole.request(bind={"x": shared}).run()


def test_a_failed_signaller_fails_a_reader_that_was_submitted_before_it(simulated, double):
    event = aneext.Event()
    producer = request_of(simulated, 1)
    consumer = simulated.request(bind={"x": producer.outputs["y"]})
    double.inject("failed")
    with simulated.queue() as queue:
        future = queue.submit(consumer, wait=(event, 1))
        queue.submit(producer, signal=(event, 1))
    assert "stale" in str(future.exception())
