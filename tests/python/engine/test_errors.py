"""Every way in which Apple's framework fails becomes a `DeviceError`, or is retried."""

import numpy as np
import pytest

import aneext
from engine_cases import Counts, X, compile_affine, is_right, run_python

DOMAIN = "com.apple.appleneuralengine"


@pytest.fixture
def program(double):
    with compile_affine() as loaded:
        yield loaded


@pytest.fixture(params=["blocking", "queued"])
def run(request, program):
    with program.queue() as queue:
        yield program if request.param == "blocking" else lambda x: queue.submit(x).result()


@pytest.mark.parametrize(
    ("fault", "domain", "code", "words"),
    [
        ("failed", DOMAIN, 8, "status=0x9"),
        ("stalled", DOMAIN, 34, "status=0xf"),
        ("exception", "NSInternalInconsistencyException", 0, "injected by the test double"),
        ("refused", "", 0, ""),
    ],
)
def test_a_failure_keeps_apples_words_and_is_not_retried(
    double, program, run, fault, domain, code, words
):
    double.inject(fault)
    counts = Counts(double)
    with pytest.raises(aneext.DeviceError, match=words or "gave no reason") as raised:
        run(X)
    assert (raised.value.domain, raised.value.code) == (domain, code)
    assert words in raised.value.text
    assert counts.evaluations == 1
    assert is_right(run)


def test_a_stall_is_not_retried_under_the_older_code_either(double, program, run):
    double.set(old_codes=1)
    double.inject("stalled")
    with pytest.raises(aneext.DeviceError, match=r"code 8.*status=0xf"):
        run(X)


@pytest.mark.parametrize(
    ("fault", "code"),
    [("cancelled", 34), ("no_resources", 54), ("cancelled", 8), ("no_resources", 8)],
)
def test_a_passing_failure_is_retried_eight_times(double, program, run, fault, code):
    double.set(old_codes=code == 8)
    double.inject(fault, 8)
    assert is_right(run)
    assert program.stats.failures == 0
    double.inject(fault, 100)
    counts = Counts(double)
    with pytest.raises(aneext.DeviceError) as raised:
        run(X)
    assert (raised.value.code, counts.evaluations) == (code, 9)


def test_an_engine_that_vanishes_gives_code_22(double, program):
    double.set(vm=1)
    for action in (lambda: program(X), lambda: compile_affine(1), program.warm_up):
        with pytest.raises(aneext.DeviceError, match="Host too old") as raised:
            action()
        assert raised.value.code == 22


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("compile_exception", "raised NSInternalInconsistencyException when asked to compile"),
        ("load_failed", "failed to load .*code 6"),
        ("load_no_resources", "code 54.*no room for another program"),
        ("failed", "failed to evaluate .*code 8"),
    ],
)
def test_a_failed_build_raises_or_falls_back_and_leaves_nothing(double, fault, words):
    levels = {name: double.count(name) for name in ("programs", "objects", "surfaces")}
    double.inject(fault, rate=1)
    with pytest.raises(aneext.DeviceError, match=words):
        compile_affine()
    with pytest.warns(RuntimeWarning, match=words):
        program = compile_affine(device="auto")
    assert program.device == "cpu"
    assert is_right(program)
    assert {name: double.count(name) for name in levels} == levels


def test_a_load_without_resources_is_retried(double):
    double.inject("load_no_resources", 8)
    assert is_right(compile_affine())


def test_a_cached_program_that_fails_to_load_is_purged_and_compiled(double):
    compile_affine().close()
    double.inject("load_failed", 2)  # With the statistics mask, and without.
    counts = Counts(double)
    with compile_affine() as program:
        assert is_right(program)
        assert (counts.purges, counts.compiles, program.stats.cache_hit) == (1, 1, False)


def test_exhaustion_is_explained_and_purges_nothing(double):
    compile_affine(1).close()
    with compile_affine(0):
        double.set(program_cap=double.count("programs"))
        counts = Counts(double)
        with pytest.raises(aneext.DeviceError, match=r"0x50004.*close those"):
            compile_affine(1)
        assert (counts.purges, counts.compiles) == (0, 0)
    assert compile_affine(1).stats.cache_hit


@pytest.mark.parametrize("refusals", [0, 1], ids=["folder route", "in-memory route"])
def test_exhaustion_is_no_refusal_and_keeps_what_compiled(double, monkeypatch, refusals):
    monkeypatch.setenv("ANEEXT_COMPILE_PAUSE", "0.001")
    double.inject("compile_refused", refusals)
    double.set(program_cap=0)
    with pytest.raises(aneext.DeviceError, match="no room for another program"):
        compile_affine()
    double.reset()
    with compile_affine() as program:
        assert is_right(program)
        assert program.stats.cache_hit == (refusals == 0)


@pytest.mark.parametrize("route", ["folder", "memory"])
@pytest.mark.parametrize(("statistics", "known"), [(1, True), (0, False), (2, False), (3, False)])
def test_engine_time_is_reported_only_where_the_system_has_it(
    double, monkeypatch, route, statistics, known
):
    monkeypatch.setenv("ANEEXT_ROUTE", route)
    double.set(statistics=statistics, service_seconds=0.001)
    with compile_affine() as program, program.queue() as queue:
        assert is_right(program)
        assert is_right(lambda x: queue.submit(x).result())
        assert program.stats.engine_time == (pytest.approx(0.002) if known else None)


def test_a_compile_that_hangs_times_out_and_cleans_up_later(double, monkeypatch):
    monkeypatch.setenv("ANEEXT_COMPILE_TIMEOUT", "0.05")
    double.set(compile_seconds=1)
    programs, unloads, counts = double.count("programs"), double.count("unloads"), Counts(double)
    with pytest.raises(aneext.DeviceError, match=r"did not finish in 0\.05 s"):
        compile_affine()
    double.wait_for("unloads", unloads + 1)
    double.wait_for("programs", programs)
    assert counts.compiles == 1


def test_nothing_waits_behind_a_compile_that_was_given_up(double):
    code = """
closed, left_open = compile_affine(0), compile_affine(1)
double.set(compile_seconds=1000)
os.environ["ANEEXT_COMPILE_TIMEOUT"] = "0.05"
errors = []
for seed in (2, 3):
    try:
        compile_affine(seed)
    except aneext.DeviceError as error:
        errors.append(str(error))
closed.close()
say(is_right(left_open, 1), *errors)
"""
    right, first, second = run_python(code)
    assert right
    assert "compiler did not finish in 0.05 s" in first
    assert "still busy with an earlier program" in second


def test_an_unload_that_was_not_waited_for_follows_the_compile(double, monkeypatch):
    programs, program = double.count("programs"), compile_affine(0)
    unloads = double.count("unloads")
    monkeypatch.setenv("ANEEXT_COMPILE_TIMEOUT", "0.01")
    double.set(compile_seconds=1)
    with pytest.raises(aneext.DeviceError, match="did not finish"):
        compile_affine(1)
    program.close()
    double.wait_for("unloads", unloads + 2)
    double.wait_for("programs", programs)


@pytest.mark.parametrize("outputs", [127, 128])
def test_a_program_has_255_ports_in_all(double, outputs):
    g = aneext.Graph()
    inputs = [g.input(f"x{i}", (1, 1, 1, 4), "float16") for i in range(128)]
    for i in range(outputs):
        g.output(f"y{i}", inputs[i] + inputs[-1])
    if outputs == 127:
        aneext.compile(g, device="ane", verbatim=True).close()
    else:
        with pytest.raises(aneext.DeviceError, match="255 in all, not 128 and 128"):
            aneext.compile(g, device="ane", verbatim=True)
    program = aneext.compile(g, device="ane")
    assert (len(program.placement) > 1) == (outputs == 128)
    got = program.run({f"x{i}": np.full((1, 1, 1, 4), i, np.float16) for i in range(128)})
    assert [got[f"y{i}"].max() for i in range(outputs)] == [i + 127 for i in range(outputs)]


def test_an_unknown_route_is_named(engine, monkeypatch):
    monkeypatch.setenv("ANEEXT_ROUTE", "in-memory")
    with pytest.raises(aneext.InputError, match="ANEEXT_ROUTE must be folder or memory"):
        compile_affine()


@pytest.mark.parametrize("name", ["CACHE_MB", "COMPILE_TIMEOUT", "COMPILE_PAUSE"])
@pytest.mark.parametrize("value", ["ten", "-1", "1,5", "9" * 30])
def test_a_setting_that_is_no_number_is_named(engine, monkeypatch, name, value):
    monkeypatch.setenv(f"ANEEXT_{name}", value)
    with pytest.raises(aneext.InputError, match=f"ANEEXT_{name} must be a number"):
        compile_affine()


def test_a_thousand_cycles_under_the_cap_leave_nothing_alive(double):
    levels = {name: double.count(name) for name in ("programs", "objects", "surfaces")}
    counts = Counts(double)
    closed = []  # A closed program must not count, though it is still referenced.
    for cycle in range(1000):
        with compile_affine(cycle % 200) as program:
            assert is_right(program, cycle % 200)
        closed.append(program)
    assert (counts.compiles, counts.loads, counts.unloads) == (200, 1000, 1000)
    assert {name: double.count(name) for name in levels} == levels


@pytest.mark.parametrize(
    "delay",
    [
        "double.set(compile_seconds=100)",
        "double.inject('compile_crashed'); os.environ['ANEEXT_COMPILE_PAUSE'] = '100'",
        "compile_affine().close(); fcntl.flock(lock := open(entries()[0] / 'build.lock'), 2)",
    ],
    ids=["compiling", "pausing", "waiting for another process"],
)
def test_ctrl_c_ends_a_long_compile(double, delay):
    code = f"""
import fcntl, signal
graph = affine()
{delay}
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    aneext.compile(graph)
except KeyboardInterrupt:
    say("interrupted")
"""
    assert run_python(code) == ["interrupted"]
