"""A save that is killed leaves the earlier program or the new one."""

import shutil

import numpy as np
import pytest

import aneext
from engine_cases import run_python

# In the order in which they may have been moved; the manifest is the last.
FILES = ["weights/parameters.bin", "model.mil", "weights/weight.bin", "aneext.manifest"]
UNFINISHED = "[format_version = int32(1), unfinished = bool(true)]\n"

# Every file of a program shows in its answer.
PROGRAMS = """
import numpy as np, aneext

def program(value):
    g = aneext.Graph()
    scaled = g.parameter("p", np.full(64, value, "f4")) * value
    g.output(f"y{value}", scaled + np.arange(64) + 100 * value * np.ones(64))
    return aneext.compile(g, device="cpu", threads=1)

def version(folder):
    loaded = aneext.compile(folder, device="cpu", threads=1)
    return {("y1", 101): 1, ("y2", 204): 2}[(*loaded.outputs, loaded()[0])]
"""


@pytest.fixture
def programs():
    exec(PROGRAMS, names := {})
    return names["program"], names["version"]


def test_200_kills_at_random_moments(tmp_path):
    code = f"""{PROGRAMS}
import itertools, os, random, signal, time
random.seed(0)
folder, both = {str(tmp_path)!r}, [program(1), program(2)]
start = time.perf_counter()
for each in both * 2:
    each.save(folder)
seconds, found = time.perf_counter() - start, set()
for trial in range(200):
    started, start = os.pipe()
    if not (child := os.fork()):
        if trial % 50 == 0:  # However slow the machine, both versions get their turn.
            both[trial // 50 % 2].save(folder)
        os.write(start, b"!")
        for each in itertools.cycle(both[:: (-1) ** (trial // 50)]):
            each.save(folder)
    os.read(started, 1)
    time.sleep(random.uniform(0, min(seconds / 2, 0.05) if trial % 50 else 0))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    os.close(started), os.close(start)
    found.add(version(folder))
both[0].save(folder)
say(sorted(found), sorted(os.listdir(folder)), sorted(os.listdir(folder + "/weights")))
"""
    left = [["aneext.manifest", "model.mil", "weights"], ["parameters.bin", "weight.bin"]]
    assert run_python(code) == [[1, 2], *left]


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("moved", range(len(FILES) + 1))
def test_a_kill_between_any_two_moves(programs, moved, is_first, tmp_path):
    program, version = programs
    folder = tmp_path / "saved"
    (folder / "weights").mkdir(parents=True)
    if not is_first:
        program(1).save(folder)
    (folder / "notes.txt").write_text("mine")
    program(2).save(committed := folder / ".aneext-saving")
    (folder / "aneext.manifest").write_text(UNFINISHED)
    for name in FILES[:moved]:
        (committed / name).rename(folder / name)
    assert version(folder) == version(folder / "model.mil") == 2

    if moved < len(FILES):
        copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
        with pytest.raises(aneext.CompileError, match=r"interrupted|no model\.mil"):
            version(copy)
    program(1).save(folder)
    assert version(folder) == 1
    assert sorted(path.name for path in folder.iterdir())[::2] == ["aneext.manifest", "notes.txt"]


def test_files_that_were_not_committed_or_were_replaced_since_count_for_nothing(programs, tmp_path):
    program, version = programs
    program(1).save(tmp_path)
    program(2).save(tmp_path / ".aneext-saving")
    assert version(tmp_path) == 1
    (tmp_path / "aneext.manifest").unlink()
    (tmp_path / "model.mil").write_text("precious")
    with pytest.raises(aneext.InputError, match="would be lost"):
        program(1).save(tmp_path)
    assert (tmp_path / "model.mil").read_text() == "precious"


def test_weights_are_not_saved_where_no_load_would_read_them(programs, tmp_path):
    program, version = programs
    program(1).save(folder := tmp_path / "saved")
    (folder / "weights").rename(tmp_path / "elsewhere")
    (folder / "weights").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(aneext.Error, match="leads out of"):
        program(2).save(folder)
    (folder / "weights").unlink()
    (tmp_path / "elsewhere").rename(folder / "weights")
    assert version(folder) == 1


def test_a_save_that_cannot_replace_a_file_replaces_none(programs, tmp_path):
    g = aneext.Graph()
    g.output("y", g.input("x", (1,)) + 1)
    aneext.compile(g, device="cpu").save(tmp_path)
    (tmp_path / "weights").write_text("mine")
    with pytest.raises(aneext.Error, match="cannot save"):
        programs[0](2).save(tmp_path)
    assert aneext.compile(tmp_path, device="cpu")(np.ones(1)) == 2
