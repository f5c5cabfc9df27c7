"""A detector and two speech models, whose shapes depend on values, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import staged_models

import aneext


def expected_of(model, feed):
    return onnxruntime.InferenceSession(model.path).run(None, feed)[0]


def cosine(a, b):
    assert a.shape == b.shape
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("options", [{"device": "ane", "allow_cpu": True}, {"emulate": "M1"}])
def test_a_detector_keeps_its_work_on_the_engine(tmp_path, options):
    model = staged_models.detector(tmp_path)
    assert aneext.check(model.path, inputs=model.feed(0)).engine_share >= 0.95
    program = aneext.compile(model.path, **options)
    for seed in range(3):
        got, expected = program(**model.feed(seed)), expected_of(model, model.feed(seed))
        # A box at a threshold can fall either way.
        found = (np.abs(got - expected[:, None]) < [0.5] * 4 + [0.01, 0.5]).all(2).any(1)
        assert found.mean() > 0.97 and abs(len(got) - len(expected)) < 0.03 * len(expected)
    assert program.stats.cpu_runs == 0
    assert not any("conv" in segment.ops for segment in program.placement[1:])


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"emulate": "M4"}, {"device": "auto"}])
def test_piper(options):
    quiet, published = staged_models.piper(noise=0), staged_models.piper()
    program = aneext.compile(quiet.path, **options)
    for seed in range(3):
        feed = quiet.feed(seed)
        expected = expected_of(quiet, feed)
        assert cosine(program(**feed), expected) >= 0.999
        first, second = (program(**published.feed(seed)) for _ in range(2))
        assert first.tobytes() != second.tobytes()
        assert 0.5 < first.size / expected.size < 2 and 0.5 < first.std() / expected.std() < 2


def test_kokoro(tmp_path):
    model, published = staged_models.kokoro_without_phases(tmp_path), staged_models.kokoro()
    feed = model.feed(1)
    expected = expected_of(model, feed)
    assert cosine(aneext.compile(model.path)(**feed), expected) >= 0.999
    assert aneext.compile(published.path)(**feed).shape == expected.shape


@pytest.mark.parametrize("model", [staged_models.piper, staged_models.kokoro])
def test_check_lists_the_ops_of_a_speech_model(model):
    report = aneext.check(model().path, inputs=model().feed(0))
    assert sum(finding.op == "conv_transpose" for finding in report.findings) >= 3
    assert sum(finding.op == "conv" for finding in report.findings) >= 80
