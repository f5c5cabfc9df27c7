"""Saving, pickling, closing, forking and exiting."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import aneext
from shared_files import shared
from small_programs import doubling, random, scaled, stateful

ONES = np.ones((3, 4))
TEXT = doubling((3, 4))


def test_a_saved_program_keeps_names_shapes_and_parameters(device, tmp_path):
    program = aneext.compile(
        scaled(np.ones(4, np.float32), rows=None), device=device, io_dtype="float16"
    )
    program.set_parameters({"w": [1, 2, 3, 4]})
    program.save(tmp_path / "free")
    program.specialize({"x": (3, 4)}).save(str(tmp_path / "fixed"))
    for folder, rows in {"free": None, "fixed": 3}.items():
        loaded = aneext.compile(tmp_path / folder, device="cpu")
        assert (loaded.inputs["x"].shape, loaded.inputs["x"].dtype) == ((rows, 4), np.float16)
        assert loaded(ONES)[0].tolist() == [1, 2, 3, 4]
        loaded.set_parameters({"b": np.ones(4)})
        assert loaded(ONES)[0].tolist() == [2, 3, 4, 5]


def test_saving_over_the_folder_that_a_program_came_from(tmp_path):
    aneext.compile(shared("corpus/silero-lut4"), device="cpu").save(tmp_path)
    program = aneext.compile(tmp_path, device="cpu")
    inputs = {name: random(spec.shape) / 8 for name, spec in program.inputs.items()}
    expected = aneext.compile(shared("corpus/silero-lut4"), device="cpu").run(inputs)
    program.save(tmp_path)
    np.testing.assert_equal(program.run(inputs), expected)
    np.testing.assert_equal(aneext.compile(tmp_path, device="cpu").run(inputs), expected)
    size = (tmp_path / "weights/weight.bin").stat().st_size
    assert size < 1.1 * shared("corpus/silero-lut4/weights/weight.bin").stat().st_size


def test_a_pickle_is_a_program_of_its_own(device):
    program = aneext.compile(scaled(np.ones(4, np.float16), rows=None), device=device)
    program.set_parameters({"w": np.full(4, 2)})
    copies = [pickle.loads(pickle.dumps(program)), copy.deepcopy(program)]
    program.close()
    for restored in copies:
        assert (restored(ONES) == 2).all() and restored.device == device
        assert restored.inputs == program.inputs


def test_a_pickle_keeps_options_and_states():
    restored = pickle.loads(pickle.dumps(aneext.compile(stateful(), emulate="M1")))
    assert "emulates the M1" in restored.placement[0].reason
    assert list(restored.request().states) == ["total"]


@pytest.mark.parametrize("protocol", [0, 1, pickle.HIGHEST_PROTOCOL])
def test_only_a_program_can_be_pickled(protocol):
    program = aneext.compile(TEXT, device="cpu")
    request = program.request()
    for handle in (request, request.inputs["x"], program.queue(), aneext.Event()):
        with pytest.raises(TypeError, match="cannot pickle"):
            pickle.dumps(handle, protocol)
    assert (pickle.loads(pickle.dumps(program, protocol))(ONES) == 2).all()


def test_a_process_pool(device):
    program = aneext.compile(TEXT, device=device)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert [y.max() for y in pool.map(program, [ONES, 2 * ONES])] == [2, 4]
        with pytest.raises(aneext.InputError, match="expected the shape"):
            pool.submit(program, ONES.T).result()


def test_a_closed_program_says_so(device, tmp_path):
    with aneext.compile(TEXT, device=device) as program:
        request = program.request()
        program(ONES)
    program.close()
    for action in (
        lambda: program(ONES),
        lambda: program.profile({"x": ONES}),
        lambda: program.save(tmp_path),
        lambda: program.set_parameters({}),
        lambda: program.specialize({}),
        lambda: pickle.dumps(program),
        program.request,
        program.warm_up,
        request.run,
    ):
        with pytest.raises(aneext.Error, match="closed"):
            action()
    assert (program.stats.runs, program.device) == (1, device)


def test_closing_or_dropping_unloads(double):
    counters = ("programs", "surfaces")
    before = [double.count(name) for name in counters]
    program = aneext.compile(TEXT)
    request = program.request()
    program(ONES)
    program.close()
    assert double.count("programs") == before[0]
    del request
    aneext.compile(TEXT)(ONES)
    assert [double.count(name) for name in counters] == before


def test_close_waits_for_a_run_on_another_thread(double):
    program = aneext.compile(TEXT)
    results = []
    runner = threading.Thread(target=lambda: results.append(program(ONES)))
    closer = threading.Thread(target=program.close)
    with double.held(synchronous=True):
        runner.start()
        double.wait_for("blocked", 1)
        closer.start()
        closer.join(0.05)
        assert closer.is_alive()
    runner.join()
    closer.join()
    assert (results[0] == 2).all()


def test_closing_under_every_kind_of_use(device):
    def until_closed(action, started):
        with pytest.raises(aneext.Error, match="closed"):
            started.wait()
            while True:
                action()

    def close_in_the_middle(program):
        bind = {"x": np.ones((2, 4), np.float32)}
        actions = [
            lambda: program(ONES),
            lambda: program.set_parameters({"w": ONES[0]}),
            lambda: program.request(bind=bind).run(),
            program.request(bind=bind).run,
            program.warm_up,
        ]
        started = threading.Barrier(len(actions) + 1)
        with ThreadPoolExecutor(len(actions)) as pool:
            users = [pool.submit(until_closed, action, started) for action in actions]
            started.wait()
            program.close()
        for user in users:
            user.result()

    for _ in range(10):
        close_in_the_middle(aneext.compile(scaled(np.ones(4, np.float32), None), device=device))


def run_script(body):
    start = "import os, threading, time\nimport numpy as np\nimport aneext\n"
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", start + body]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_forked_children_work_or_advise_spawn(device):
    """Other threads are in the middle of runs and compiles at each fork."""
    output = run_script(f"""
import warnings; warnings.filterwarnings("ignore", "this program has been compiled")
program = aneext.compile({doubling((None, 512))!r}, device={device!r}, threads=2)
def work():
    for rows in range(10**9):
        program(np.ones((1 + rows % 40, 512)))
program(np.ones((300, 512)))
threading.Thread(target=work, daemon=True).start()
for _ in range(8):
    time.sleep(0.005)
    if (child := os.fork()) == 0:
        try:
            assert all((program(np.ones((rows, 512))) == 2).all() for rows in (300, 301))
            program.close()
            print("worked", flush=True)
        except aneext.Error as error:
            print("advised" if "spawn" in str(error) else error, flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
""")
    assert len(output.split()) == 8 and set(output.split()) <= {"worked", "advised"}


def test_the_cpu_works_in_a_child_forked_at_rest():
    run_script(f"""
program = aneext.compile({doubling((512, 512))!r}, device="cpu", threads=2)
program(np.ones((512, 512)))
if (child := os.fork()) == 0:
    os._exit(int((program(np.ones((512, 512))) != 2).any()))
assert os.waitpid(child, 0)[1] == 0
""")


def test_exit_while_daemon_threads_run(device):
    run_script(f"""
program = aneext.compile({doubling((64, 512))!r}, device={device!r})
def work():
    request = program.request(bind={{"x": aneext.Tensor((64, 512), "float16", {device!r})}})
    while True:
        request.run()
        program(request.outputs["y"])
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.05)
""")
