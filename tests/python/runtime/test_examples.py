"""The examples that show the runtime run, and print the truth."""

import re
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np

from shared_files import shared

EXAMPLES = Path(__file__).parents[3] / "examples"


def run_example(name, *arguments):
    command = [sys.executable, "-W", "error", EXAMPLES / name, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_demo():
    errors = re.findall(r"within (\S+) of NumPy", run_example("demo.py"))
    assert len(errors) == 3 and all(float(error) < 0.02 for error in errors)


def test_streaming_audio(device, tmp_path):
    speech = np.load(shared("corpus/silero-fp16/speech.npz"))
    with wave.open(str(tmp_path / "speech.wav"), "wb") as recording:
        recording.setparams((1, 2, 16000, 0, "NONE", ""))
        recording.writeframes(speech["pcm"].tobytes())
    model = shared("corpus/silero-fp16")
    output = run_example("streaming_audio.py", model, tmp_path / "speech.wav", "--device", device)
    expected = speech["speech_probability"].ravel()
    middles = (np.arange(len(expected)) + 0.5) * 0.032
    heard = np.zeros(len(expected), bool)
    for start, end in re.findall(r"from (\S+) s to (\S+) s", output):
        heard |= (middles > float(start)) & (middles < float(end))
    assert heard[expected > 0.52].all() and not heard[expected < 0.33].any()
    assert 0 < heard.sum() < len(heard)
