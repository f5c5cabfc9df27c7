"""The other route, and the other spellings, when Apple will not take the first."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import aneext
from engine_cases import SHAPE, Counts, X, compile_affine, entries, is_right, run_python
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
    ("settings", "refusals", "header", "files"),
    [
        ({"refuse_shared_weights": 1}, 1, "program(1.3)", 2),
        ({"refuse_version_1_3": 1}, 2, "program(1.0)", 1),
        ({"refuse_version_1_3": 1, "refuse_shared_weights": 1}, 3, "program(1.0)", 2),
    ],
)
def test_another_spelling_is_tried_and_remembered(double, settings, refusals, header, files):
    double.set(**settings)
    counts = Counts(double)
    assert is_right(compile_affine())
    [folder] = entries()[0].glob("spelling-*")
    assert (folder / "model.mil").read_text().startswith(header)
    assert len(list(folder.glob("weights/*"))) == files
    assert compile_affine().stats.cache_hit
    assert (counts.refusals, counts.compiles) == (refusals, 1)


def test_the_old_dialect_gets_expanded_weights(double):
    double.set(refuse_version_1_3=1)
    data = np.arange(-16, 16, dtype=np.int8).reshape(8, 4, 1, 1)
    g = aneext.Graph()
    scale = np.full((8, 1, 1, 1), 0.5, np.float16)
    weight = g.constexpr_blockwise_shift_scale(data=data, scale=scale)
    g.output("y", g.conv(g.input("x", SHAPE, "float16"), weight=weight))
    result = aneext.compile(g, device="ane")(X)
    np.testing.assert_array_equal(result, np.einsum("oc,nchw->nohw", data[:, :, 0, 0] * 0.5, X))
    text = next(entries()[0].glob("spelling-*/model.mil")).read_text()
    assert "<ios16>" in text
    assert "constexpr" not in text


def test_the_last_try_is_the_in_memory_route(double):
    double.inject("compile_refused", 4)
    assert is_right(compile_affine())
    assert "in-memory route" in (entries()[0] / "verified.txt").read_text()


@pytest.mark.parametrize("cache", [True, False])
def test_when_all_are_refused_the_mil_is_kept(double, cache):
    double.inject("compile_refused", rate=1)
    counts = Counts(double)
    with pytest.raises(aneext.DeviceError, match="CompilationFailure") as raised:
        compile_affine(cache=cache)
    assert counts.refusals == 5
    assert (raised.value.domain, raised.value.code) == ("com.apple.appleneuralengine.compiler", 1)
    kept = Path(re.search(r"report in (.*)$", str(raised.value))[1])
    with aneext.compile(kept, device="cpu") as refused:
        assert is_right(lambda x: refused(x.reshape(*(s.shape for s in refused.inputs.values()))))
    with pytest.warns(RuntimeWarning, match="model.mil"):
        assert is_right(compile_affine(device="auto", cache=cache))


@pytest.mark.parametrize(("route", "refusals"), [("folder", 3), ("memory", 2)])
def test_spellings_that_would_be_the_same_are_not_tried(double, monkeypatch, route, refusals):
    monkeypatch.setenv("ANEEXT_ROUTE", route)
    g = aneext.Graph()
    g.output("y", g.relu(g.input("x", SHAPE, "float16")))
    double.inject("compile_refused", rate=1)
    counts = Counts(double)
    with pytest.raises(aneext.DeviceError):
        aneext.compile(g, device="ane")
    assert counts.refusals == refusals


def test_verbatim_text_is_tried_once_as_written(double):
    four = "tensor<fp16, [1, 1, 1, 4]>"
    text = mil_program(f"  {four} y   = tan(x = x);", params=f"{four} x")
    counts = Counts(double)
    with pytest.raises(aneext.DeviceError, match=r"tan .*not supported"):
        aneext.compile(text, device="ane", verbatim=True)
    assert counts.refusals == 1
    assert (entries()[0] / "spelling-0/model.mil").read_text() == text


def test_refusals_are_paced_and_remembered_for_a_day(double, monkeypatch):
    monkeypatch.setenv("ANEEXT_COMPILE_PAUSE", "0.05")
    double.inject("compile_refused", 5)
    start = time.monotonic()
    with pytest.raises(aneext.DeviceError):
        compile_affine()
    assert time.monotonic() - start >= 4 * 0.05
    with pytest.raises(aneext.DeviceError, match=r"aneext cache clear.*CompilationFailure"):
        compile_affine()
    two_days_ago = time.time() - 2 * 86400
    os.utime(entries()[0] / "refused.txt", (two_days_ago, two_days_ago))
    assert is_right(compile_affine())
    assert not (entries()[0] / "refused.txt").exists()
