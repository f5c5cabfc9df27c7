"""The compile cache: hits, damage, other processes, its size, and folders that cannot be used."""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import aneext
from engine_cases import (
    Counts,
    X,
    affine,
    compile_affine,
    entries,
    finish,
    is_right,
    run_python,
    start_python,
    weight,
)

COMPILE = "p = compile_affine(); say(p.stats.cache_hit, double.count('compiles'), is_right(p))"


def size_of(entry):
    return sum(path.stat().st_size for path in entry.rglob("*") if path.is_file())


def test_the_same_content_compiles_once_in_any_process(double):
    counts = Counts(double)
    assert not compile_affine().stats.cache_hit
    assert compile_affine().stats.cache_hit
    assert counts.compiles == 1
    assert run_python(COMPILE) == [True, 0, True]


@pytest.mark.parametrize("byte", [0, 31, 32, 119])
def test_one_changed_weight_byte_compiles_again(double, byte):
    compile_affine().close()
    changed = weight(0)
    changed.reshape(-1).view(np.uint8)[byte] ^= 4
    counts = Counts(double)
    with aneext.compile(affine(0, scale=changed), device="ane") as program:
        np.testing.assert_allclose(program(X), X * changed + weight(1), atol=0.07)
        assert (counts.compiles, program.stats.cache_hit, len(entries())) == (1, False, 2)


@pytest.mark.parametrize("change", [{"ANEEXT_DOUBLE_CHIP": "M5"}, {"ANEEXT_DOUBLE_BUILD": "99Z9"}])
def test_the_chip_and_the_os_build_are_part_of_the_key(double, change):
    compile_affine().close()
    assert run_python(COMPILE, **change) == [False, 1, True]
    assert len(entries()) == 2


def test_a_program_that_apple_has_forgotten_is_compiled_again(double, tmp_path):
    compile_affine().close()
    assert run_python(COMPILE, ANEEXT_DOUBLE_CACHE=str(tmp_path / "new")) == [False, 1, True]


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def replace_by_file(path):
    shutil.rmtree(path)
    path.write_text("in the way")


def replace_by_folder(path):
    path.unlink()
    (path / "in the way").mkdir(parents=True)


DAMAGE = {
    "a flipped bit": lambda entry: flip_last_byte(entry / "spelling-0/weights/weight.bin"),
    "truncated weights": lambda entry: os.truncate(entry / "spelling-0/weights/weight.bin", 70),
    "empty text": lambda entry: os.truncate(entry / "spelling-0/model.mil", 0),
    "longer text": lambda entry: os.truncate(entry / "spelling-0/model.mil", 100_000),
    "no weights": lambda entry: shutil.rmtree(entry / "spelling-0/weights"),
    "a garbled note": lambda entry: (entry / "loaded.txt").write_bytes(b"\xff99"),
    "a file for the model": lambda entry: replace_by_file(entry / "spelling-0"),
    "a file for the entry": replace_by_file,
    "a folder for the text": lambda entry: replace_by_folder(entry / "spelling-0/model.mil"),
    "a folder for the note": lambda entry: replace_by_folder(entry / "loaded.txt"),
    "no cache": lambda entry: shutil.rmtree(entry.parents[1]),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(double, damage):
    compile_affine().close()
    DAMAGE[damage](entries()[0])
    counts = Counts(double)
    assert is_right(compile_affine())
    assert compile_affine().stats.cache_hit
    assert counts.compiles == 1


def test_deleting_the_cache_does_not_harm_a_loaded_program(engine):
    with compile_affine() as program:
        shutil.rmtree(os.environ["ANEEXT_CACHE_DIR"])
        assert is_right(program)


def kill_in_a_compile():
    code = """
import pathlib, threading, time
threading.Thread(target=compile_affine).start()
while not list(pathlib.Path(os.environ["ANEEXT_CACHE_DIR"]).rglob("weight.bin")):
    time.sleep(0.002)
os.kill(os.getpid(), 9)
"""
    process = start_python(code, ANEEXT_DOUBLE_SETTINGS="compile_seconds=60")
    process.communicate(timeout=50)
    assert process.returncode == -9
    [left] = entries()
    return left


def test_an_entry_left_by_a_killed_process_is_rebuilt(double):
    left = kill_in_a_compile()
    assert is_right(compile_affine())
    assert compile_affine().stats.cache_hit
    assert entries() == [left]


def test_an_entry_left_by_a_killed_process_is_reclaimed(double):
    left = kill_in_a_compile()
    compile_affine(1).close()
    assert len(entries()) == 1
    assert not left.exists()


def test_of_several_processes_only_one_compiles(double):
    code = f"say('ready'); input(); {COMPILE}"
    processes = [start_python(code, ANEEXT_DOUBLE_SETTINGS="compile_seconds=0.2") for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    assert sorted(map(finish, processes)) == [[False, 1, True], [True, 0, True], [True, 0, True]]


def test_of_several_threads_only_one_compiles(double):
    double.set(compile_seconds=0.05)
    counts = Counts(double)
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda _: is_right(compile_affine()), range(6)))
    assert counts.compiles == 1


def test_processes_that_evict_each_others_entries_stay_right(double):
    code = """
import warnings; warnings.simplefilter("error")
say(all(is_right(compile_affine(i % 3), i % 3) for i in range(150)), double.take_violations())
"""
    processes = [start_python(code, ANEEXT_CACHE_MB="0") for _ in range(3)]
    assert list(map(finish, processes)) == [[True, []]] * 3


def test_the_least_recently_used_go_first(double, monkeypatch):
    compile_affine(0).close()
    size = size_of(entries()[0])
    monkeypatch.setenv("ANEEXT_CACHE_MB", f"{3.5 * size / 1e6:.6f}")
    for seed in (1, 2, 0, 3):
        compile_affine(seed).close()
    assert len(entries()) == 3
    assert [compile_affine(seed).stats.cache_hit for seed in (0, 2, 3, 1)] == [1, 1, 1, 0]


def test_a_program_in_use_is_never_evicted(double, monkeypatch):
    other = start_python("p = compile_affine(0); say('loaded'); input(); say(is_right(p))")
    other.stdout.readline()
    monkeypatch.setenv("ANEEXT_CACHE_MB", "0")
    with compile_affine(1):
        in_use = entries()
        for seed in (2, 3):
            compile_affine(seed).close()
        assert len(in_use) == 2
        assert len(entries()) == 3
        assert set(in_use) < set(entries())
    print(file=other.stdin, flush=True)
    assert finish(other) == [True]
    compile_affine(4).close()
    assert len(entries()) == 1


def test_only_our_own_entries_are_ever_removed(double, monkeypatch):
    theirs = Path(os.environ["ANEEXT_CACHE_DIR"], "programs/holiday/photo.jpg")
    theirs.parent.mkdir(parents=True)
    theirs.write_bytes(bytes(1000))
    monkeypatch.setenv("ANEEXT_CACHE_MB", "0")
    compile_affine().close()
    assert list(theirs.parent.iterdir()) == [theirs]


def test_without_the_cache_nothing_stays_behind(double, tmp_path):
    counts = Counts(double)
    for _ in range(2):
        with compile_affine(cache=False) as program:
            assert is_right(program)
            assert list(tmp_path.rglob("model.mil"))
    assert (counts.compiles, counts.purges) == (2, 2)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_cache_folder_that_cannot_exist_degrades_with_a_warning(engine, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.warns(RuntimeWarning, match="ANEEXT_CACHE_DIR"):
        program = compile_affine()
    assert program.device == "ane"
    assert is_right(program)


def test_a_read_only_cache_folder_degrades_with_a_warning(double):
    code = """
import warnings
graph = affine()
if os.geteuid() == 0:  # Permissions do not bind root.
    aneext.compile(graph, device="cpu")(X)
    os.setuid(65534)
with warnings.catch_warnings(record=True) as seen:
    program = aneext.compile(graph, device="ane")
say(is_right(program), [str(warning.message) for warning in seen])
"""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        os.mkdir(f"{folder}/cache", 0o555)
        right, [warning] = run_python(
            code, ANEEXT_CACHE_DIR=f"{folder}/cache", ANEEXT_DOUBLE_CACHE=folder, TMPDIR=folder
        )
    assert right
    assert "Permission denied" in warning


def test_a_full_disk_is_an_error_that_leaves_nothing(double, tmp_path):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
try:
    compile_affine()
except aneext.DeviceError as error:
    say(str(error))
"""
    assert "File too large" in run_python(code)[0]
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", ["with space/", "кэш 缓存", "a%20b#c?", "relative/../cache"])
def test_any_folder_name_works(engine, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANEEXT_CACHE_DIR", name)
    assert is_right(compile_affine())
    assert compile_affine().stats.cache_hit
    assert len(entries()) == 1
