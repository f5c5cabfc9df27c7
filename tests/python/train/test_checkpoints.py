"""Checkpoints resume bit for bit, survive a kill, and refuse what does not fit."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import aneext
import regression
from aneext import train
from regression import batch_of, make_trainer

SAMPLES = Path(__file__).parent / "checkpoints"

# The limit on file size makes the kernel kill the process in the middle of its second save.
KILLED_RUN = """
import resource, signal, sys
from regression import batch_of, make_trainer

trainer = make_trainer(accumulate=2, clip_norm=1.0)
for step in range(8):
    trainer.step(**batch_of(step))
    if step == 4:
        trainer.save(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
trainer.save(sys.argv[1])
"""


def run_until(trainer, steps):
    return [trainer.step(**batch_of(step)) for step in range(trainer.steps, steps)]


def test_a_run_killed_during_a_save_resumes_bit_for_bit(tmp_path):
    path = tmp_path / "run.safetensors"
    search = os.pathsep.join([str(Path(regression.__file__).parent), *sys.path])
    killed = subprocess.run(
        [sys.executable, "-B", "-c", KILLED_RUN, path], env={**os.environ, "PYTHONPATH": search}
    )
    assert killed.returncode == -signal.SIGXFSZ
    assert [file.stat().st_size for file in tmp_path.iterdir() if file != path] == [2000]

    whole, resumed = (make_trainer(accumulate=2, clip_norm=1.0) for _ in range(2))
    resumed.load(path)
    assert resumed.steps == 5
    assert run_until(resumed, 14) == run_until(whole, 14)[5:]
    for name, weight in whole.parameters.items():
        assert resumed.parameters[name].tobytes() == weight.tobytes()
    resumed.save(path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("version", ["version-1", "version-2"])
def test_every_released_format_opens_whole(version):
    whole, resumed = make_trainer(accumulate=2), make_trainer(accumulate=2)
    resumed.load(SAMPLES / f"{version}.safetensors")
    assert run_until(resumed, 9) == pytest.approx(run_until(whole, 9)[5:], rel=1e-5)


def test_a_checkpoint_moves_between_devices(engine, tmp_path):
    first, second = make_trainer(device=engine), make_trainer(device=engine)
    first.step(**{**batch_of(0), "y": np.full((6, 3), 100.0)})
    first.save(tmp_path / "c")
    second.step(**batch_of(0))
    second.load(tmp_path / "c")
    assert second.loss_scale == first.loss_scale < 1024
    on_cpu = make_trainer()
    on_cpu.load(tmp_path / "c")
    assert run_until(second, 3) == run_until(first, 3) == pytest.approx(run_until(on_cpu, 3), 0.01)


def rewritten(**changes):
    def rewrite(path):
        with safetensors.safe_open(path, "np") as file:
            metadata = {**file.metadata(), **changes}
        safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, metadata)

    return rewrite


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "cannot read"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "cannot read"),
        (rewritten(version="3"), "version is 3; upgrade"),
        (rewritten(format="pt"), "did not write it"),
        (rewritten(progress='{"accumulate": 1, "steps": -1}'), "damaged"),
        (lambda path: make_trainer(optimizer=train.SGD()).save(path), "'mean/bias' is absent"),
        (lambda path: make_trainer(parameters="first").save(path), "absent"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(damage, message, tmp_path):
    source, trainer = make_trainer(), make_trainer()
    run_until(source, 2)
    source.save(tmp_path / "c")
    damage(tmp_path / "c")
    with pytest.raises(aneext.InputError, match=message):
        trainer.load(tmp_path / "c")
    assert run_until(trainer, 2) == run_until(make_trainer(), 2)


def test_a_failed_save_says_why(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(aneext.Error, match="cannot write the checkpoint"):
        make_trainer().save(tmp_path / "file/c")


def test_saving_to_a_link_replaces_it_and_leaves_its_target(tmp_path):
    trainer, best, latest = make_trainer(), tmp_path / "best", tmp_path / "latest"
    trainer.save(best)
    best.chmod(0o444)
    before = best.read_bytes()
    latest.symlink_to("best")
    run_until(trainer, 1)
    trainer.save(latest)
    assert best.read_bytes() == before != latest.read_bytes()
    assert latest.stat().st_mode & 0o200
