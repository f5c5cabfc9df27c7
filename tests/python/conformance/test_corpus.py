"""Real programs give the right answers on every device."""

import numpy as np
import pytest

import aneext
from numpy_mil import NumpyProgram
from shared_files import shared

HAND_WRITTEN = "attention conv decode-layer full-fused matmul rwkv s2d sdpa-bwd sdpa-fwd w8a8"


@pytest.fixture(scope="module", params=HAND_WRITTEN.split())
def hand_written(request):
    text = shared(f"corpus/hand-{request.param}/model.mil").read_text()
    return request.param, text, NumpyProgram(text, np.random.default_rng(0))


def test_hand_written_programs(hand_written, device):
    name, text, reference = hand_written
    rng = np.random.default_rng(1)
    with aneext.compile(text, weights=reference.weights, device=device, cache=False) as program:
        inputs = {
            spec.name: rng.standard_normal(spec.shape, np.float32).astype(np.float16)
            for spec in program.inputs.values()
        }
        results = program.run(inputs)
    expected = reference.run(inputs)
    assert list(results) == list(expected)
    # One rounding that falls the other way moves an int8 activation by a whole step.
    tolerance = 5e-2 if name == "w8a8" else 5e-3
    for output, actual in results.items():
        assert actual.shape == expected[output].shape
        error = np.linalg.norm(actual - expected[output]) / np.linalg.norm(expected[output])
        assert error < tolerance, output


def speech_probabilities(variant, device):
    """Streams the recording through a request. Returns what it gave, and what Silero's own did."""
    speech = np.load(shared("corpus/silero-fp16/speech.npz"))
    audio = np.concatenate([np.zeros(64), speech["pcm"] / 32768])
    expected = speech["speech_probability"].ravel()
    program = aneext.compile(shared(f"corpus/silero-{variant}"), device=device, allow_cpu=True)
    request = program.request(
        carry={"new_hidden_state": "hidden_state", "new_cell_state": "cell_state"}
    )
    heard = []
    for step in range(len(expected)):
        request.inputs["audio_input"][0] = audio[step * 512 : step * 512 + 576]
        request.run()
        heard.append(request.outputs["vad_output"][...].item())
    return np.array(heard), expected


@pytest.mark.parametrize(("variant", "tolerance"), [("fp16", 0.01), ("int8", 0.03), ("lut8", 0.03)])
def test_silero_hears_speech(variant, tolerance, device):
    heard, expected = speech_probabilities(variant, device)
    assert np.abs(heard - expected).max() < tolerance


@pytest.mark.parametrize("variant", ["lut2", "lut4", "lut6", "pruned"])
def test_coarser_sileros_give_probabilities(variant):
    heard, _ = speech_probabilities(variant, "cpu")
    assert ((heard >= 0) & (heard <= 1)).all()
    assert len(np.unique(heard)) > 10


def test_silero_for_long_windows(device):
    speech = np.load(shared("corpus/silero-fp16/speech.npz"))
    start = int(np.convolve(speech["speech_probability"].ravel(), np.ones(8), "valid").argmax())
    program = aneext.compile(shared("corpus/silero-256ms"), device=device, allow_cpu=True)
    zeros = np.zeros((1, 128))
    window = speech["pcm"][None, start * 512 :][:, :4160] / 32768
    assert program(window, zeros, zeros)[0].item() > 0.9
    assert program(window * 0, zeros, zeros)[0].item() < 0.3
