"""What commit 45c4db0 saved, showed and named still works. `record.py` made the samples."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import aneext
from released import observations

SAMPLES = Path(__file__).parent / "45c4db0"
PROGRAMS = sorted(path.name for path in (SAMPLES / "programs").iterdir())
# Of an array's largest value.
ROUNDING = {"float32": 1e-5, "float16": 2e-3, "engine": 1e-2}
RUN_PAGES = """
import re, sys
from pathlib import Path

for page in map(Path, sys.argv[1:]):
    code = "".join(re.findall(r"(?ms)^```python\\n(.*?)^```", page.read_text("utf-8")))
    exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
"""


def assert_same(found, path, on_engine):
    with np.load(path) as file:
        recorded = list(file.values())
    for new, old in zip(found, recorded, strict=True):
        assert (new.shape, new.dtype) == (old.shape, old.dtype)
        if old.dtype.kind != "f":
            np.testing.assert_array_equal(new, old)
            continue
        kind = "engine" if on_engine else "float16" if old.dtype == np.float16 else "float32"
        bound = ROUNDING[kind] * abs(old).max()
        np.testing.assert_allclose(new, old, rtol=0, atol=bound, equal_nan=False)


def assert_as_recorded(program, name):
    folder = SAMPLES / "programs" / name
    assert observations.ports(program) == json.loads((folder / "ports.json").read_text())
    found = observations.answers(program)
    on_engine = any(s.device == "ane" or "emulates" in s.reason for s in program.placement)
    assert_same(found, folder / "answers.npz", on_engine)


@pytest.fixture(params=["cpu", "M1", "M4", "ane"])
def options(request):
    if request.param == "ane":
        return {"device": request.getfixturevalue("engine")}
    return {"device": "cpu"} if request.param == "cpu" else {"emulate": request.param}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_saved_program_gives_its_answers(name, options):
    assert_as_recorded(aneext.compile(SAMPLES / "programs" / name, allow_cpu=True, **options), name)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_pickle_gives_its_answers_and_can_be_pickled_again(name):
    program = pickle.loads((SAMPLES / "programs" / name / "program.pickle").read_bytes())
    assert_as_recorded(pickle.loads(pickle.dumps(program)), name)
    assert_as_recorded(program, name)
    assert ("emulates the M1" in program.placement[0].reason) == (name == "fp16")


@pytest.mark.parametrize("name", observations.TRAINERS)
def test_a_checkpoint_goes_on_as_it_did(name, options):
    trainer = observations.trainer(name, **{"device": "auto", "emulate": None} | options)
    trainer.load(SAMPLES / "checkpoints" / f"{name}.safetensors")
    assert trainer.steps == 5
    on_engine = options != {"device": "cpu"} or name == "loss-scaled"
    found = observations.more_steps(trainer)
    assert_same(found, SAMPLES / "checkpoints" / f"{name}.npz", on_engine)


def test_a_checkpoint_of_an_adapted_onnx_model_goes_on_as_it_did(tmp_path):
    tuner = observations.onnx_tuner(tmp_path)
    tuner.load(SAMPLES / "checkpoints/onnx.safetensors")
    assert_same(observations.tune(tuner), SAMPLES / "checkpoints/onnx.npz", on_engine=False)


@pytest.mark.parametrize("name", ["named", "sliced", "copy-lora"])
def test_a_checkpoint_of_fused_or_copied_weights_goes_on_as_it_did(name, tmp_path):
    tuner = observations.rewritten_tuner(name, tmp_path)
    tuner.load(SAMPLES / f"checkpoints/onnx-{name}.safetensors")
    assert_same(observations.tune(tuner), SAMPLES / f"checkpoints/onnx-{name}.npz", on_engine=False)


def test_weights_that_it_dropped_start_from_the_model(tmp_path):
    tuner, old = observations.rewritten_tuner("all", tmp_path), SAMPLES / "checkpoints/onnx-all"
    observations.tune(tuner)
    tuner.load(f"{old}.safetensors")
    tuner.save(tmp_path / "new")
    expected = safetensors.numpy.load_file(f"{old}.safetensors")
    for role in ("parameter", "mean", "square"):
        expected[f"{role}/zeros"] = np.zeros(3)
        expected[f"{role}/epsilon"] = np.array([0.25 if role == "parameter" else 0])
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "new"), expected)
    with np.load(f"{old}.npz") as recorded:
        assert observations.tune(tuner)[0][0] == pytest.approx(recorded["arr_0"][0], rel=1e-5)


@pytest.mark.parametrize(
    ("name", "weight"),
    [("tied", "first"), ("tied-lora", "first"), ("tied-slices", "first"), ("tied-zeros", "zeros")],
)
def test_a_checkpoint_that_untied_a_weight_is_refused_but_a_new_one_is_not(name, weight, tmp_path):
    tuner, resumed = (observations.rewritten_tuner(name, tmp_path) for _ in range(2))
    with pytest.raises(aneext.InputError, match=f"uses of '{weight}' as one weight"):
        tuner.load(SAMPLES / f"checkpoints/onnx-{name}.safetensors")
    observations.tune(tuner)
    tuner.save(tmp_path / "new")
    resumed.load(tmp_path / "new")
    np.testing.assert_equal(observations.tune(resumed), observations.tune(tuner))


def test_the_examples_of_its_manual_run(tmp_path, monkeypatch):
    """`test_manual_commands.py` runs its commands, and `scripts/test-install` its C++."""
    monkeypatch.delenv("ANEEXT_DOUBLE", raising=False)
    pages = sorted((SAMPLES / "manual").iterdir())
    command = [sys.executable, "-c", RUN_PAGES, *pages]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "classifier").is_dir()


def takes_every_call(new, old):
    """Positional parameters keep their places, and all keep their defaults."""
    positional = old[: old.index("*")] if "*" in old else old
    by_name = set(old[len(positional) + 1 :])
    return new[: len(positional)] == positional and by_name <= set(new)


def test_its_names_parameters_and_flags_are_all_there():
    recorded = json.loads((SAMPLES / "interface.json").read_text())
    present = observations.interface()
    assert recorded.keys() - present.keys() == set()
    assert {
        name: (old, present[name])
        for name, old in recorded.items()
        if not takes_every_call(present[name], old)
    } == {}
