"""The first-input check and the run-time guard. Expected values are NumPy's, in float64."""

import concurrent.futures
import os
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest

import aneext
from engine_checks import normal

WEIGHT = normal(32, 32, scale=0.25)
SHAPE = (8, 32)


def graph_of(build, shape=SHAPE, dtype="float32"):
    g = aneext.Graph()
    g.output("y", build(g, g.input("x", shape, dtype)))
    return g


def hidden_overflow(shape=SHAPE, dtype="float32"):
    """Right for inputs near 1. From about 1,000 the product overflows, and the norm hides it."""
    return graph_of(
        lambda g, x: g.rms_norm(g.linear(x, WEIGHT * 16, name="wide"), epsilon=1e-12), shape, dtype
    )


def normed(x):
    h = x.astype(np.float64) @ WEIGHT.T * 16
    return h / np.sqrt((h * h).mean(-1, keepdims=True) + 1e-12)


def sized(size, seed=0):
    return normal(*SHAPE, scale=size, seed=seed)


def error_of(got, expected):
    return np.linalg.norm(np.asarray(got, np.float64) - expected) / np.linalg.norm(expected)


def is_on_engine(program):
    return all("the engine takes" in part.reason for part in program.placement)


def warns(pattern=None):
    return pytest.warns(aneext.PrecisionWarning, match=pattern)


def run_script(code):
    """Gives its stderr. It can import this file."""
    paths = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    command, environment = [sys.executable, "-c", code], {**os.environ, "PYTHONPATH": paths}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.fixture(params=["M1", "M4", "double"])
def where(request):
    if request.param != "double":
        return {"emulate": request.param}
    request.getfixturevalue("engine")
    return {"cache": False}


def test_without_the_guard_the_answer_is_the_engines_own(where):
    program = aneext.compile(hidden_overflow(), guard=False, **where)
    assert error_of(program(sized(1000)), normed(sized(1000))) > 0.5
    assert program.stats.cpu_runs == 0
    restored = pickle.loads(pickle.dumps(program))
    assert error_of(restored(sized(1000)), normed(sized(1000))) > 0.5


@pytest.mark.parametrize("before", [[], [0], [0, 1], [1, 3]], ids=str)
def test_an_overflow_costs_one_warning_and_then_the_engine_is_right(where, before):
    program = aneext.compile(hidden_overflow(), **where)
    for size in before:
        np.testing.assert_allclose(program(sized(size)), normed(sized(size)), atol=0.01)
    x = sized(1000)
    peak = abs(x @ WEIGHT.T * 16).max()
    text = rf'linear "wide" .* reaches {round(peak, -3):.0f}, .*32768.*The CPU answered.*samples'
    with warns(text) as caught:
        assert error_of(program(x), normed(x)) < 1e-5
    assert [warning.filename for warning in caught] == [__file__]
    program.warm_up(x)
    for other in (sized(1000, 1), sized(max(before, default=0) or 500, 2)):
        assert 1e-5 < error_of(program(other), normed(other)) < 0.01
    assert (program.stats.runs, program.stats.cpu_runs) == (len(before) + 3, 1)
    assert is_on_engine(program)


@pytest.mark.parametrize("samples", [None, [sized(1, 5)]], ids=["checked", "sampled"])
@pytest.mark.parametrize("size", [1e-5, 1e-9, 1e5, 1e12])
def test_inputs_of_another_size_are_right(where, samples, size):
    program = aneext.compile(hidden_overflow(), samples=samples, **where)
    program(sized(0))
    program(sized(1))
    x = sized(1, 1) * np.float32(size)
    with warns('input "x"'):
        assert error_of(program(x), normed(x)) < 1e-5
    program.warm_up(x)
    for other in (sized(1, 2) * np.float32(size), sized(1, 3)):
        assert error_of(program(other), normed(other)) < 0.02


def test_plain_ane_waits_for_a_rescaled_plan(engine):
    program = aneext.compile(hidden_overflow(), device=engine, cache=False)
    for size in (1, 1000, 1):
        assert 1e-5 < error_of(program(sized(size)), normed(sized(size))) < 0.01
    assert program.stats.cpu_runs == 0


def test_plain_ane_raises_where_only_the_cpu_could_help_and_stays_usable(engine):
    g = aneext.Graph()
    x, total = g.input("x", SHAPE), g.state("total", SHAPE)
    g.write_state(total, g.read_state(total) + 1)
    g.output("y", (x + 8) - 8)
    request = aneext.compile(g, device=engine, cache=False).request()
    for size, count in ((8, 1), (0.001, 1), (8, 2)):
        request.inputs["x"][...] = sized(size)
        if size < 1:
            with pytest.raises(aneext.DeviceError, match="allow_cpu"):
                request.run()
        else:
            request.run()
        assert (np.asarray(request.states["total"]) == count).all()


def test_an_input_past_fp16_still_raises_at_an_fp16_port_or_without_the_guard():
    x = np.full(SHAPE, 1e5)
    for options in ({"guard": False}, {"io_dtype": "float16"}):
        with pytest.raises(aneext.InputError, match=r'input "x".*does not fit float16'):
            aneext.compile(hidden_overflow(), emulate="M4", **options)(x)


def test_a_fed_mask_of_a_log_sum_exp_may_be_the_lowest_float():
    g = aneext.Graph()
    g.output("y", g.reduce_log_sum_exp(g.input("x", SHAPE) + g.input("mask", (32,)), [1]))
    x, mask = sized(1), np.where(np.arange(32) < 20, 0, np.finfo(np.float32).min)
    expected = np.logaddexp.reduce(x[:, :20].astype(np.float64), 1)
    program = aneext.compile(g, emulate="M4")
    with warns('input "mask"'):
        assert error_of(program(x, mask), expected) < 1e-5
    program.warm_up((x, mask))
    assert error_of(program(x, mask), expected) < 0.01
    assert program.stats.cpu_runs == 1


def test_nan_is_answered_by_the_cpu_and_changes_no_plan(where):
    program = aneext.compile(hidden_overflow(), **where)
    program(sized(1))
    x, compile_time = sized(1), program.stats.compile_time
    x[3, 5] = np.nan
    with warns("NaN"):
        np.testing.assert_allclose(program(x), normed(x), atol=1e-4)
    program.warm_up(x)
    assert error_of(program(sized(1)), normed(sized(1))) < 0.01
    assert (program.stats.cpu_runs, program.stats.compile_time) == (1, compile_time)


@pytest.mark.parametrize("is_first", [False, True])
def test_nan_is_greater_than_nothing(where, is_first):
    g = aneext.Graph()
    g.output("y", g.input("x", (4,)) > 0.5)
    program = aneext.compile(g, **where)
    if not is_first:
        program([1, -2, 3, 0])
    with warns("NaN"):
        assert program([np.nan, -2, 3, 0]).tolist() == [False, False, True, False]


def test_zeros_prove_nothing_even_as_token_ids():
    table = np.vstack([np.full(32, 1000), 1000 + sized(0.1)]).astype(np.float32)
    g = aneext.Graph()
    g.output("y", g.gather(table, g.input("ids", (8,), "int32")) - 1000)
    program = aneext.compile(g, emulate="M4")
    program.warm_up()
    assert not program(np.zeros(8, np.int32)).any()
    with warns():
        assert error_of(program(np.arange(1, 9)), table[1:] - 1000.0) < 1e-5


def test_new_parameters_are_checked_again():
    """No peak of a value that can overflow shows this."""
    g = aneext.Graph()
    x, offset = g.input("x", SHAPE), g.parameter("offset", np.zeros(32, np.float32))
    g.output("y", g.relu(g.maximum(g.tanh(x) / 64 + g.tanh(offset), -2)) - g.tanh(offset))
    program, x = aneext.compile(g, emulate="M4"), abs(sized(0.1))
    assert error_of(program(x), np.tanh(x) / 64) < 0.01
    program.set_parameters({"offset": np.full(32, 20)})
    with warns():
        assert error_of(program(x), np.tanh(x) / 64) < 0.001


def test_parameters_reach_the_cpu_and_a_new_plan():
    g = aneext.Graph()
    h = g.linear(g.input("x", SHAPE), g.parameter("w", WEIGHT))
    g.output("y", g.rms_norm(h, epsilon=1e-12))
    program, x = aneext.compile(g, emulate="M4"), sized(1)
    program(x)
    program.set_parameters({"w": WEIGHT * 2**15})
    with warns():
        assert error_of(program(x), normed(x)) < 1e-5
    program.warm_up(x)
    program.set_parameters({"w": WEIGHT * -(2**15)})
    assert error_of(program(x), -normed(x)) < 0.01
    assert program.stats.cpu_runs == 1


def accumulating(kind):
    """Adds the normed product to a state, kept in each of the ways that a program can."""
    g = aneext.Graph()
    step = g.rms_norm(g.linear(g.input("x", SHAPE, "float16"), WEIGHT * 16), epsilon=1e-12)
    if kind == "carry":
        g.output("next", g.input("total", SHAPE, "float16") + step)
    else:
        state = g.state("total", SHAPE)
        old = g.read_state(state)
        top = g.slice_update(old, old[:4] + step[:4], [0, 0], [4, 32])
        g.write_state(state, old + step if kind == "whole" else top)
    g.output("y", step)
    return g


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("kind", ["whole", "slice", "carry"])
def test_states_change_once_and_views_outlast_a_new_plan(where, kind, queued):
    program = aneext.compile(accumulating(kind), **where)
    request = program.request(carry={"next": "total"} if kind == "carry" else {})
    x, y, total = map(
        np.asarray, (request.inputs["x"], request.outputs["y"], *request.states.values())
    )
    expected, rows = np.zeros(SHAPE), slice(4 if kind == "slice" else 8)
    with warns() as caught, program.queue() as queue:
        for step, size in enumerate([1, 1000, 1000, 1, 1e-5, 1000, 1e-5, 1]):
            x[...] = sized(size, step)
            queue.submit(request).result() if queued else request.run()
            expected[rows] += normed(x)[rows]
            assert error_of(y, normed(x)) < 0.02
            assert error_of(total, expected) < 0.02
            if step % 3 == 2:
                program.warm_up({name: np.zeros(SHAPE) for name in program.inputs})
    assert len(caught) == 1


def test_a_state_that_grows_is_caught():
    g = aneext.Graph()
    state = g.state("total", SHAPE, "float32")
    total = g.read_state(state) * 4 + g.input("x", SHAPE)
    g.write_state(state, total)
    g.output("y", g.rms_norm(g.linear(total, WEIGHT * 16), epsilon=1e-12))
    request = aneext.compile(g, emulate="M4").request()
    request.inputs["x"][...] = sized(1)
    with warns():
        for _ in range(20):
            request.run()
            assert error_of(request.outputs["y"], normed(sized(1))) < 0.02


def test_a_dependant_and_the_gpu_see_only_the_right_answer(double):
    program = aneext.compile(hidden_overflow(dtype="float16"), cache=False)
    negation = aneext.compile(graph_of(lambda g, x: x * -1, dtype="float16"), cache=False)
    specs, metal = {**program.inputs, **program.outputs}, double.create_event()
    surfaces = {name: double.create_surface(1 << 14) for name in specs}
    x, y = (np.ndarray(SHAPE, "f2", double.surface_memory(surfaces[n], 1 << 14)) for n in "xy")
    sizes = [1000 if frame % 5 == 3 else 1 for frame in range(20)]

    def gpu():
        errors = []
        for frame, size in enumerate(sizes):
            x[...] = sized(size, frame)
            double.signal_event(metal, 2 * frame + 1)
            while double.event_value(metal) < 2 * frame + 2:
                pass
            errors.append(error_of(y, normed(x)))
        return errors

    event = aneext.Event.from_metal(metal)
    bind = {name: aneext.Tensor.from_surface(surfaces[name], specs[name]) for name in specs}
    followers = [negation.request(bind={"x": bind["y"]}) for _ in sizes]
    with warns(), concurrent.futures.ThreadPoolExecutor(1) as pool:  # noqa: SIM117
        with program.queue() as queue, negation.queue() as later:
            for frame, follower in enumerate(followers):
                request = program.request(bind=bind)
                queue.submit(request, wait=(event, 2 * frame + 1), signal=(event, 2 * frame + 2))
                later.submit(follower)
            assert max(pool.submit(gpu).result(30)) < 0.01
    for frame, follower in enumerate(followers):
        assert error_of(follower.outputs["y"], -normed(sized(sizes[frame], frame))) < 0.01
    assert program.stats.cpu_runs >= 1
    for surface in surfaces.values():
        double.release_surface(surface)
    double.release_event(metal)


def test_threads_and_the_queue_get_right_answers_across_new_plans(where):
    program = aneext.compile(hidden_overflow(), **where)
    feeds = [sized([1, 1000, 1e-5][seed % 3], seed) for seed in range(150)]
    with warns() as caught, program.queue() as queue:  # noqa: SIM117
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            called = pool.map(program, feeds)
            results = [*queue.map(feeds), *called]
    assert max(map(error_of, results, map(normed, feeds * 2))) < 0.02
    assert len(caught) == 1


def test_the_cpu_answers_while_apple_compiles_and_the_process_need_not_wait(double):
    code = """
import time, test_guard as t, aneext
from double import control
program = aneext.compile(t.hidden_overflow(), cache=False)
control.Double().set(compile_seconds=3600)
for seed in range(5):
    assert t.error_of(program(t.sized(1000, seed)), t.normed(t.sized(1000, seed))) < 1e-5
    time.sleep(0.05)
assert program.stats.cpu_runs == 5
"""
    assert run_script(code).count("PrecisionWarning") == 1


def test_after_three_new_plans_the_cpu_keeps_the_model(double):
    """An engine that differs from its emulation, in a way that no plan foresees."""
    double.plant("wrong", "conv")
    compiles = double.count("compiles")
    program = aneext.compile(hidden_overflow(), verify=False, cache=False)
    with warns():
        program.warm_up(sized(1))
    assert double.count("compiles") - compiles == 1 + 3
    assert program.device == "cpu"
    assert "planned again 3 times" in program.placement[0].reason
    assert error_of(program(sized(1)), normed(sized(1))) < 1e-5
    assert program.stats.cpu_runs == 1


@pytest.mark.parametrize("fault", ["refused", "wrong"])
def test_an_engine_that_fails_on_the_guards_ops_keeps_the_model(double, fault):
    double.plant(fault, "reduce_min")
    # An RMS norm would need that op itself.
    g = graph_of(lambda g, x: g.layer_norm(g.linear(x, WEIGHT * 16), axes=[-1]))

    def standard(x):
        h = x.astype(np.float64) @ WEIGHT.T * 16
        return (h - h.mean(-1, keepdims=True)) / np.sqrt(h.var(-1, keepdims=True) + 1e-5)

    with pytest.warns(RuntimeWarning, match="watches only the inputs"):
        program = aneext.compile(g, cache=False)
    assert is_on_engine(program)
    assert error_of(program(sized(1)), standard(sized(1))) < 0.01
    with warns():
        assert error_of(program(sized(1000)), standard(sized(1000))) < 1e-5


def test_what_a_run_showed_is_saved_and_serves_new_shapes(tmp_path):
    program = aneext.compile(hidden_overflow(("rows", 32)), emulate="M4")
    with warns():
        program.warm_up(sized(1000))
    program.save(tmp_path)
    x = normal(5, 32, scale=1000)
    for other in (program, aneext.compile(tmp_path, emulate="M4", guard=False)):
        assert 1e-5 < error_of(other(x), normed(x)) < 0.01
        assert (other.stats.runs, other.stats.cpu_runs) == (1, 0)


def test_a_value_too_large_to_watch_is_bounded_from_the_input():
    """Signs that line up make a sum 20 times larger, with no change in any watched peak."""
    weight = np.sign(normal(1024, 1024)) * 8
    g = graph_of(lambda g, x: g.tanh(g.linear(x, weight) / 65536), (256, 1024))
    report = aneext.check(g)
    assert report.guard_seconds < 0.2 * report.estimated_seconds
    program = aneext.compile(g, emulate="M4")
    program.warm_up(np.sign(normal(256, 1024, seed=1)) * 5)
    x = weight[:256] / 8 * 5
    np.testing.assert_allclose(quietly(program, x), np.tanh(x @ weight.T / 65536), atol=0.01)


def test_a_score_near_zero_is_no_reason_to_leave_the_engine():
    head = normal(1, 256, scale=0.1)
    x = normal(1, 256, seed=1) + 1e-4
    x -= (x @ head.T - 2e-4) / (head @ head.T) * head
    g = graph_of(lambda g, x: g.linear(x, head), (1, 256))
    assert error_of(aneext.compile(g, emulate="M4", guard=False)(x), x @ head.T) > 0.05
    program = aneext.compile(g, emulate="M4")
    assert abs(program(x) - x @ head.T) < 0.005
    assert program.stats.cpu_runs == 0


def test_large_scores_leave_the_engine_before_a_near_tie_comes():
    g = graph_of(lambda g, x: g.linear(g.softmax(x * 4096), WEIGHT))
    program = aneext.compile(g, emulate="M4")
    with warns(r"softmax .* has scores above 1,024.* now run on the CPU"):
        program.warm_up(sized(1))
    x = sized(1, 1) / 4
    x[:, :2] = 2, 2 + 2**-12
    expected = np.array([1, np.e]) / (1 + np.e) @ WEIGHT.T[:2]
    assert error_of(program(x), np.tile(expected, (8, 1))) < 0.01
    assert "linear" in program.placement[-1].ops
    assert program.placement[-1].reason.startswith("emulates")


def quietly(program, *arrays):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", aneext.PrecisionWarning)
        return program(*arrays)


@pytest.mark.parametrize("sampled", [False, True])
def test_silence_under_a_logarithm_is_right_though_the_peak_is_as_before(sampled):
    g = graph_of(lambda g, x: g.log(g.maximum(x * x, 1e-10)), (64, 256))
    full = abs(normal(64, 256)) + 0.1
    padded = full * (np.arange(256) < 192)
    program = aneext.compile(g, emulate="M4", samples=[full] if sampled else None)
    assert error_of(program(full), np.log(full * full)) < 0.01
    with warns():
        assert error_of(program(padded), np.log(np.maximum(padded * padded, 1e-10))) < 1e-5


def test_the_logarithm_of_a_sigmoid_is_right_in_its_tail():
    program = aneext.compile(graph_of(lambda g, x: g.log(g.sigmoid(x))), emulate="M4")
    x = sized(1)
    x[0, 0] = 10
    assert error_of(program(x), -np.logaddexp(0, -x)) < 0.01
    x[0, 0] = -10
    assert error_of(quietly(program, x), -np.logaddexp(0, -x)) < 0.01


def test_an_output_that_vanishes_is_checked():
    program = aneext.compile(graph_of(lambda g, x: g.exp(x * x * -0.5)), emulate="M4")
    near = np.linspace(-8, 8, 256).reshape(SHAPE)
    assert error_of(program(near), np.exp(near * near * -0.5)) < 0.01
    far = 7 + abs(near) / 8
    with warns():
        assert error_of(program(far), np.exp(far * far * -0.5)) < 1e-5


def test_an_input_that_fades_is_right_all_the_way():
    g = graph_of(lambda g, x: g.rms_norm(x @ x.transpose(1, 0), epsilon=1e-30), (256, 256))
    program = aneext.compile(g, emulate="M4")
    for step in range(20):
        x = normal(256, 256, seed=step) * 0.05 / 1.3**step
        product = x.astype(np.float64) @ x.T
        expected = product / np.sqrt((product**2).mean(-1, keepdims=True))
        assert error_of(quietly(program, x), expected) < 0.05, step


@pytest.mark.parametrize("logit", [-7, -10, -15])
def test_a_probability_near_zero_is_no_fault(engine, logit):
    g = graph_of(lambda g, x: g.sigmoid(g.linear(x, WEIGHT / 4) + logit))
    got = aneext.compile(g, device=engine, cache=False)(sized(1))
    np.testing.assert_allclose(got, 1 / (1 + np.exp(-logit - sized(1) @ WEIGHT.T / 4)), atol=0.001)


@pytest.mark.parametrize(("kind", "size"), [("sin", 3000), ("tanh", 1e-8)])
def test_a_state_that_the_user_sets_is_checked(kind, size):
    g = aneext.Graph()
    state = g.state("h", SHAPE, "float32")
    g.output("y", getattr(g, kind)(g.read_state(state)))
    g.write_state(state, g.input("x", SHAPE))
    request = aneext.compile(g, emulate="M4").request()
    request.inputs["x"][...] = request.states["h"][...] = sized(1)
    request.run()
    request.states["h"][...] = h = sized(1, 1) * np.float32(size * 1.0001)
    with warns():
        request.run()
    assert error_of(request.outputs["y"], getattr(np, kind)(h.astype(np.float64))) < 1e-3


def test_what_the_guard_learned_spares_a_copy_no_check(double):
    double.plant("wrong", "conv")
    program = aneext.compile(hidden_overflow(), verify=False, cache=False)
    with warns():
        program.warm_up(sized(1))
    for copy in (pickle.loads(pickle.dumps(program)), program.specialize({})):
        with warns(), copy:
            assert error_of(copy(sized(1)), normed(sized(1))) < 1e-5


@pytest.mark.parametrize("options", [{"device": "ane"}, {}], ids=["ane", "auto"])
def test_a_passing_fault_while_planning_again_costs_no_more_than_that_attempt(double, options):
    program = aneext.compile(hidden_overflow(), cache=False, **options)
    double.inject("load_no_resources", rate=1)
    if options:
        for _ in range(4):
            with pytest.raises(aneext.DeviceError, match="planning again failed"):
                program(sized(1000))
    else:
        with pytest.warns(RuntimeWarning) as caught:
            program.warm_up(sized(1000))
        assert "planning again failed" in str(caught[-1].message)
    double.reset()
    program.warm_up(sized(1000))
    assert 1e-5 < error_of(program(sized(1000)), normed(sized(1000))) < 0.01
    assert is_on_engine(program)


def test_a_replaced_plan_is_unloaded(double):
    before = double.count("programs")
    program = aneext.compile(hidden_overflow(), cache=False)
    with program.queue() as queue:
        assert len(list(queue.map([sized(1)] * 20))) == 20
    with warns():
        program.warm_up(sized(1000))
    assert double.count("programs") == before + 1


def test_zeros_that_give_nan_change_no_plan():
    g = graph_of(lambda g, x: g.linear(x / g.sqrt(g.reduce_sum(x * x, [1], True)), WEIGHT))
    program = aneext.compile(g, emulate="M4")
    with warns("all zeros"):
        assert np.isnan(program(sized(0))).all()
    program.warm_up(sized(0))
    assert is_on_engine(program)


def test_a_warning_that_is_an_error_fails_the_future_that_it_is_about():
    with aneext.compile(hidden_overflow(), emulate="M4").queue() as queue:
        futures = [queue.submit(sized(size)) for size in (1, 1, 1000)]
    assert [type(future.exception()).__name__ for future in futures[:2]] == ["NoneType"] * 2
    assert isinstance(futures[2].exception(), aneext.PrecisionWarning)


def test_a_program_that_only_moves_fp16_values_needs_no_guard():
    g = graph_of(lambda g, x: g.relu(x).transpose(1, 0), dtype="float16")
    assert aneext.check(g).guard_seconds == 0
    assert aneext.check(hidden_overflow()).guard_seconds > 0
    assert aneext.check(hidden_overflow(), guard=False).guard_seconds == 0


def test_stats_still_unpack_into_six():
    stats = aneext.compile(hidden_overflow(), emulate="M4").stats
    *_, runs, failures, engine_time = stats
    assert (len(stats), runs, failures, engine_time) == (6, 0, 0, None)
    assert repr(pickle.loads(pickle.dumps(stats))).endswith("engine_time=None, cpu_runs=0)")


def test_a_process_ends_cleanly_while_it_plans_again():
    code = """
import test_guard as t, aneext
program = aneext.compile(t.hidden_overflow((4096, 32)), emulate="M4")
program(t.normal(4096, 32, scale=1000))
"""
    assert run_script(code).count("PrecisionWarning") == 1


def test_one_large_weight_of_a_tiled_product_causes_no_new_plan():
    weight, x = normal(20000, 64, scale=0.1), normal(16, 64, scale=20)
    weight[::10000, 0] = 8
    program = aneext.compile(graph_of(lambda g, x: g.linear(x, weight), x.shape), emulate="M4")
    compile_time = program.stats.compile_time
    for _ in range(5):
        program.warm_up({"x": x})
    assert error_of(program(x), x.astype(np.float64) @ weight.T) < 0.002
    assert (program.stats.cpu_runs, program.stats.compile_time) == (0, compile_time)


@pytest.mark.parametrize("fill", [-1e4, -6e4])
def test_a_mask_in_the_output_hides_no_error(fill):
    is_banned, x = np.arange(32) == 0, 300 + sized(0.1)
    g = graph_of(lambda g, x: g.select(is_banned, np.float32(fill), x - 300))
    program = aneext.compile(g, emulate="M4")
    with warns():
        assert error_of(program(x)[:, 1:], x[:, 1:] - 300.0) < 0.01
    program.ready()
