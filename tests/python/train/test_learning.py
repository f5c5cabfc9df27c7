"""The examples' models learn, through the engine backend, with no compile after the first step."""

import itertools
import subprocess
import sys

import llama_peer
import numpy as np
import pytest
import train_digits

import aneext


def engine_ops(trainer):
    return {op for part in trainer.placement if part.device == "ane" for op in part.ops}


def cpu_ops(trainer):
    return {op for part in trainer.placement if part.device == "cpu" for op in part.ops}


def test_the_cnn_learns_digits(double):
    assert "M4" in aneext.devices()[0].description
    images, held_out, labels, answers = train_digits.digits()
    batches = train_digits.batches(images, labels)
    with train_digits.make_trainer(400, "ane") as trainer:
        trainer.step(**next(batches))
        compiles, evaluations = double.count("compiles"), double.count("evaluations")
        for batch in itertools.islice(batches, 399):
            trainer.step(**batch)
        assert double.count("compiles") == compiles > 0
        assert double.count("evaluations") >= evaluations + 399
        assert {"conv", "matmul"} <= engine_ops(trainer) - cpu_ops(trainer)
        assert np.mean(trainer.predict(images=held_out).argmax(axis=1) == answers) >= 0.97


def test_the_language_model_follows_pytorch(double):
    size = llama_peer.Size(layers=2, width=64, hidden=176, context=32)
    with llama_peer.make_trainer(size, "ane") as trainer:
        theirs = llama_peer.torch_step(size, trainer.parameters)
        for step, batch in enumerate(itertools.islice(llama_peer.batches(size), 200)):
            loss = trainer.step(**batch)
            assert loss == pytest.approx(theirs(**batch), rel=0.03)
            if step == 0:
                compiles = double.count("compiles")
        assert double.count("compiles") == compiles > 0
        assert {"linear", "matmul", "softmax"} <= engine_ops(trainer) - cpu_ops(trainer)
    assert loss < 3


@pytest.mark.parametrize("name", ["train_digits", "train_language_model"])
def test_the_example_runs_and_plots(name, tmp_path):
    script = sys.modules[name].__file__
    command = [sys.executable, script, "--steps=20", "--device=cpu", "--plot=loss.png"]
    done = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert b"Trained on the CPU" in done.stdout
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
