"""Real models on the engine, from both formats, against PyTorch on real, padded input."""

import os
import subprocess
import sys

import numpy as np
import pytest
import zoo
from double import control

import aneext

FILES = [(name, zoo.mlpackage) for name in (*zoo.MODELS, *zoo.COMPRESSED)]
FILES += [(name, zoo.onnx) for name in (*zoo.MODELS, *zoo.ONNX_ONLY)]
each_file = pytest.mark.parametrize(
    ("name", "file"), FILES, ids=lambda x: getattr(x, "__name__", x)
)
each_chip = pytest.mark.parametrize("chip", ["M1", "M4"])


def assert_matches_pytorch(program, name):
    results = program.run(zoo.inputs(name))
    for output, expected in zoo.expected(name).items():
        got, expected = results[output].astype(np.float64), expected.astype(np.float64)
        assert got.shape == expected.shape
        assert np.isfinite(got).all(), output
        assert np.vdot(got, expected) >= 0.995 * np.linalg.norm(got) * np.linalg.norm(expected) > 0
        # A cosine overlooks a wrong scale.
        assert np.linalg.norm(got - expected) <= 0.05 * np.linalg.norm(expected), output


@each_chip
@each_file
def test_one_engine_segment_has_the_work_and_matches_pytorch(name, file, chip):
    report = aneext.check(file(name), chip)
    assert [segment.device for segment in report.segments].count("ane") == 1
    assert report.engine_share >= 0.99
    assert "uncertain" not in {finding.verdict for finding in report.findings}
    with aneext.compile(file(name), emulate=chip, guard=False) as program:
        assert_matches_pytorch(program, name)


@each_chip
@each_file
def test_it_runs_on_the_engine(name, file, chip, tmp_path):
    """A process learns its chip once, so each run has its own."""
    if not control.is_requested() and (chip == "M1" or not aneext.is_available()):
        pytest.skip("this test needs the test double, or runs once on a real engine")
    environment = {
        **os.environ,
        "ANEEXT_DOUBLE_CHIP": chip,
        "ANEEXT_CACHE_DIR": str(tmp_path / "cache"),
        "ANEEXT_DOUBLE_CACHE": str(tmp_path / "daemon"),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, __file__, name, str(file(name))]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    with aneext.compile(
        sys.argv[2], device="ane", allow_cpu=True, cache=False, guard=False
    ) as loaded:
        assert [segment.device for segment in loaded.placement].count("ane") == 1
        assert_matches_pytorch(loaded, sys.argv[1])
