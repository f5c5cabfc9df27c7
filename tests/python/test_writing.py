"""What Python writes is the old file or the new one, whole, whatever happens meanwhile."""

import errno
import os
import resource
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import aneext
from aneext._writing import replacing, write_text
from aneext.cli import main
from mil_text import program

DOUBLING = program("tensor<fp32, [2]> y = add(x = x, y = x);")

# Each child writes without end, and is killed at a random moment. Then the file is checked.
KILLS = """
import os, random, signal, sys, time
from aneext._writing import replacing

path, versions = sys.argv[1], [bytes([n]) * 200_000 for n in range(2)]
with open(path, "wb") as stream:
    stream.write(versions[0])
random.seed(0)
interrupted = 0
for _ in range(40):
    started, start = os.pipe()
    if (child := os.fork()) == 0:
        for count in range(10_000):
            with replacing(path) as stream:
                os.write(start, b".")
                for at in range(0, 200_000, 1000):
                    stream.write(versions[count % 2][at : at + 1000])
        os._exit(0)
    os.close(start)
    os.read(started, 1)
    time.sleep(random.uniform(0, 0.005))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    with open(path, "rb") as stream:
        assert stream.read() in versions
    left = len(os.listdir(os.path.dirname(path))) - 1
    assert left <= 1
    interrupted += left
assert interrupted
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "out").write_text("old")
    return tmp_path / "out"


def test_kills_lose_nothing_and_what_they_leave_does_not_pile_up(path):
    subprocess.run([sys.executable, "-c", KILLS, path], check=True)
    write_text(path, "new")
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failure_names_the_file_and_leaves_it_as_it_was(step, path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space", "elsewhere")

    monkeypatch.setattr(os, step, fail)
    with pytest.raises(OSError, match="No space") as caught:
        write_text(path, "new")
    assert caught.value.filename == str(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_an_interruption_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "out") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["absent/out", "out/inside", "absent/", ".", "loop"])
def test_a_wrong_path_raises_what_open_does(name, path):
    (path.parent / "loop").symlink_to("loop")
    wrong = f"{path.parent}/{name}"
    with pytest.raises(OSError) as expected:
        open(wrong, "w").close()
    with pytest.raises(expected.type) as caught:
        write_text(wrong, "new")
    assert str(caught.value) == str(expected.value)


def test_a_file_that_may_not_be_written_is_not_replaced(path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # No mode stops root.
    with pytest.raises(PermissionError):
        write_text(path, "new")
    assert path.read_text() == "old"


def test_permissions_are_the_old_files_or_else_the_usual(path):
    write_text(fresh := path.with_name("é" * 127), "new")
    assert fresh.stat().st_mode == path.stat().st_mode
    path.chmod(0o640)
    write_text(path, "new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.parametrize("target", ["out", "absent"])
def test_a_link_is_written_through(target, path):
    (link := path.parent / "links/link").parent.mkdir()
    link.symlink_to(f"../{target}")
    write_text(link, "new")
    assert link.is_symlink()
    assert path.with_name(target).read_text() == "new"


def test_a_pipe_and_a_device_are_written_directly(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_text(pipe, "new")
        assert reader.read() == b"new"
    write_text(os.devnull, "new")
    assert Path(os.devnull).is_char_device()


def test_standard_output_is_written_though_it_is_a_file(capfd):
    write_text("/dev/stdout", "new")
    assert capfd.readouterr().out == "new"


def test_writers_at_once_do_not_mix(path):
    with replacing(path) as slow:
        slow.write(b"slow")
        write_text(path, "quick")
        assert path.read_text() == "quick"
    assert path.read_text() == "slow"
    versions = [letter * 9999 for letter in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: write_text(path, text), versions * 25))
    assert [file.read_text() in versions for file in path.parent.iterdir()] == [True]


def save_profile():
    with pytest.raises(OSError, match=r"File too large: 'trace\.json'"):
        aneext.compile(DOUBLING, device="cpu").profile({"x": [1, 2]}).save("trace.json")


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("y.npy", "run a.mil x.npy --device cpu -o y.npy"),
        ("y.npz", "run a.mil x.npy --device cpu -o y.npz"),
        ("b.mil", "check a.mil --mil b.mil"),
        ("classes.json", "classes --save classes.json"),
        ("report.json", "selftest -o report.json"),
        ("results.json", "bench a.mil --device cpu --quick -o ."),
        ("trace.json", None),
    ],
)
def test_a_write_that_stops_halfway_keeps_the_old_file(
    name, command, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("a.mil").write_text(DOUBLING)
    np.save("x.npy", np.ones(2, np.float32))
    Path(name).write_text("old")
    before, limits = sorted(os.listdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (40, limits[1]))
    try:
        code = main(command.split()) if command else save_profile()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    if command:
        assert code == 1
        assert f"'{name}': File too large" in capsys.readouterr().err
    assert Path(name).read_text() == "old"
    assert sorted(os.listdir()) == before
