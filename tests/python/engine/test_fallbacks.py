"""When Apple will not take a program: the other route, the pauses, and what is remembered."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import aneext
from engine_cases import Counts, age, compile_affine, entries, is_right, run_python
from mil_text import blob_file
from mil_text import program as mil_program


def test_the_in_memory_route_takes_over_from_the_folder_route(double):
    double.set(refuse_folder_route=1)
    counts = Counts(double)
    with compile_affine() as program, program.queue() as queue:
        assert is_right(program)
        assert is_right(lambda x: queue.submit(x).result())
    assert (counts.compiles, counts.unloads, counts.purges) == (1, 1, 1)


def test_identical_in_memory_models_survive_each_others_unloading(double, monkeypatch):
    monkeypatch.setenv("ANEEXT_ROUTE", "memory")

    def cycle(_):
        with compile_affine(cache=False) as program:
            return is_right(program)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(cycle, range(40)))


def test_a_temporary_folder_that_fails_the_in_memory_route_is_survived(double, tmp_path):
    code = """
import pathlib
program = compile_affine()
[lock] = pathlib.Path(os.environ["TEMP"]).rglob("aneext-in-memory-*.lock")
lock.unlink()
lock.mkdir()
program.close()
say(double.count("unloads"), compile_affine(device="auto").device)
"""
    # GNUstep reads TEMP, not TMPDIR.
    assert run_python(code, ANEEXT_ROUTE="memory", TEMP=str(tmp_path)) == [1, "cpu"]


@pytest.mark.parametrize(
    ("fault", "count"),
    [
        ("compile_refused", 1),
        ("compile_crashed", 1),
        ("compile_exception", 1),
        ("load_failed", 2),  # With the statistics mask, and without. So is the first run tried.
        ("failed", 2),
        ("cancelled", 18),
    ],
)
def test_the_in_memory_route_follows_any_failure_and_is_remembered_for_a_day(double, fault, count):
    def route_taken():
        with compile_affine() as program:
            assert is_right(program)
        return re.search(r"(\S+) route", (entries()[0] / "verified.txt").read_text())[1]

    double.inject(fault, count)
    assert [route_taken(), route_taken()] == ["in-memory", "in-memory"]
    age(entries()[0] / "loaded.txt")
    assert route_taken() == "folder"
    assert compile_affine().stats.cache_hit


def test_the_folder_route_takes_over_again_when_the_remembered_one_fails(double):
    for _ in ("folder", "in-memory"):
        double.inject("compile_refused")
        assert is_right(compile_affine())
    assert compile_affine().stats.cache_hit


def test_nothing_is_tried_on_an_engine_that_has_stalled(double):
    double.inject("stalled")
    counts = Counts(double)
    with pytest.raises(aneext.DeviceError, match="status=0xf"):
        compile_affine()
    assert (counts.compiles, counts.evaluations) == (1, 1)


@pytest.mark.parametrize("cache", [True, False])
def test_when_both_routes_refuse_the_mil_is_kept(double, cache):
    double.inject("compile_refused", rate=1)
    counts = Counts(double)
    with pytest.raises(aneext.DeviceError, match="CompilationFailure") as raised:
        compile_affine(cache=cache)
    assert counts.refusals == 4  # The program and a trivial one, by each route.
    assert (raised.value.domain, raised.value.code) == ("com.apple.appleneuralengine.compiler", 1)
    kept = Path(re.search(r"report in (.*)$", str(raised.value))[1])
    with aneext.compile(kept, device="cpu") as refused:
        assert is_right(lambda x: refused(x.reshape(refused.inputs["in00"].shape))[0])
    with pytest.warns(RuntimeWarning, match="model.mil"):
        assert is_right(compile_affine(device="auto", cache=cache))


def test_a_refusal_names_the_chip_the_os_build_and_the_mil(double):
    code = """
double.inject("compile_refused", rate=1)
try:
    compile_affine()
except aneext.DeviceError as error:
    say(str(error))
"""
    [message] = run_python(code, ANEEXT_DOUBLE_CHIP="M2", ANEEXT_DOUBLE_BUILD="25X11")
    assert re.search(r"Apple M2 \(OS build 25X11\).*/model\.mil$", message)


def test_the_route_that_was_asked_for_is_the_only_one(double, monkeypatch):
    monkeypatch.setenv("ANEEXT_ROUTE", "memory")
    double.inject("compile_refused", rate=1)
    counts = Counts(double)
    with pytest.raises(aneext.DeviceError):
        compile_affine()
    assert counts.refusals == 2


def test_verbatim_text_is_tried_only_as_written(double):
    four = "tensor<fp16, [1, 1, 1, 4]>"
    text = mil_program(f"  {four} y   = tan(x = x);", params=f"{four} x")
    counts = Counts(double)
    with pytest.raises(aneext.DeviceError, match=r"tan .*not supported"):
        aneext.compile(text, device="ane", verbatim=True)
    assert (counts.refusals, counts.compiles) == (2, 0)
    assert (entries()[0] / "spelling-0/model.mil").read_text() == text


def test_weights_go_into_one_file_since_many_are_refused(double):
    four = "tensor<fp16, [1, 1, 1, 4]>"
    lines, weights = [f"{four} v0 = identity(x = x);"], {}
    for i in range(17):
        path = f"@model_path/weights/w{i}.bin"
        weights[path] = blob_file(np.full(4, i, np.float16))
        blob = f'BLOBFILE(path = string("{path}"), offset = uint64(64))'
        lines.append(f"{four} w{i} = const()[val = {four}({blob})];")
        lines.append(f"{four} {'y' if i == 16 else f'v{i + 1}'} = add(x = v{i}, y = w{i});")
    text = mil_program("\n".join(lines), params=f"{four} x")
    with pytest.raises(aneext.DeviceError, match="too many weight files"):
        aneext.compile(text, weights=weights, device="ane", verbatim=True)
    program = aneext.compile(text, weights=weights, device="ane")
    assert (program(np.zeros((1, 1, 1, 4), np.float16)) == sum(range(17))).all()


@pytest.mark.filterwarnings("error")
def test_a_refusal_that_blames_no_op_is_remembered_for_a_day(double, monkeypatch):
    monkeypatch.setenv("ANEEXT_COMPILE_PAUSE", "1000")
    double.inject("compile_refused", 4)
    with pytest.raises(aneext.DeviceError):
        compile_affine()
    counts = Counts(double)
    with pytest.raises(aneext.DeviceError, match=r"aneext cache clear.*CompilationFailure"):
        compile_affine()
    assert counts.compiles == 0
    age(entries()[0] / "verdict.txt")
    assert is_right(compile_affine())
    assert not (entries()[0] / "refused.txt").exists()


def test_a_crash_is_followed_by_a_pause_that_is_announced(double, monkeypatch):
    monkeypatch.setenv("ANEEXT_COMPILE_PAUSE", "0.3")
    double.inject("compile_crashed")
    with pytest.warns(RuntimeWarning, match="waiting 1 s for Apple's compiler, which has crashed"):
        assert is_right(compile_affine())
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # The pause is over.
        compile_affine(1)


def test_pauses_are_numbered_since_python_hides_a_repeated_warning(double):
    code = """
import warnings
warnings.simplefilter("error")
try:
    for seed, pause in enumerate(("0", "1000")):
        os.environ["ANEEXT_COMPILE_PAUSE"] = pause
        double.inject("compile_crashed")
        compile_affine(seed)
except RuntimeWarning as warning:
    say(str(warning))
"""
    assert "pause 2 of this process" in run_python(code)[0]


def test_only_a_long_burst_of_refusals_is_followed_by_a_pause(double):
    code = """
import contextlib, warnings
warnings.simplefilter("error")
def refuse(programs):
    double.inject("compile_refused", 2 * programs)
    for _ in range(programs):
        with contextlib.suppress(aneext.DeviceError):
            compile_affine(verbatim=True, cache=False)
refuse(24)
compile_affine(0)
refuse(25)
try:
    compile_affine(1)
except RuntimeWarning as warning:
    say(double.count("refusals"), str(warning))
"""
    refusals, warning = run_python(code, ANEEXT_COMPILE_PAUSE="1000")
    assert refusals == 98
    assert re.match(r"waiting \d+ s .* refused 50 programs in a row", warning)
