"""Finds the speech in a recording with Silero VAD, 32 ms at a time, as a microphone loop would.

    python examples/streaming_audio.py silero-vad.mlmodelc recording.wav

The model is Silero VAD 6 for Core ML, with the inputs audio_input, hidden_state and cell_state. One
request serves the whole stream: the samples go straight into its input, and `carry` feeds the
LSTM's state from each run to the next.
"""

import argparse
import time
import wave
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

import aneext

RATE = 16_000
STEP = 512  # New samples in each run.
CONTEXT = 64  # Samples of the run before, which the model hears again.
SPEECH_STARTS, SPEECH_ENDS = 0.5, 0.35


def read_chunks(path: str) -> Iterator[NDArray[np.int16]]:
    with wave.open(path) as recording:
        if recording.getparams()[:3] != (1, 2, RATE):
            raise SystemExit(f"{path} must be mono, 16-bit, at {RATE} Hz")
        while len(frames := recording.readframes(STEP)) == 2 * STEP:
            yield np.frombuffer(frames, "<i2")


def listen(program: aneext.Program, chunks: Iterable[NDArray[np.int16]]) -> Iterator[float]:
    """The probability of speech in each chunk."""
    request = program.request(
        carry={"new_hidden_state": "hidden_state", "new_cell_state": "cell_state"}
    )
    window = request.inputs["audio_input"][0]
    probability = np.asarray(request.outputs["vad_output"])
    for chunk in chunks:
        window[:CONTEXT] = window[-CONTEXT:]
        np.multiply(chunk, 1 / 32768, out=window[CONTEXT:])
        request.run()
        yield probability.item()


def speech_spans(probabilities: Iterable[float]) -> Iterator[tuple[float, float]]:
    """The seconds at which each stretch of speech starts and ends."""
    start, now = None, 0.0
    for probability in probabilities:
        if start is None and probability > SPEECH_STARTS:
            start = now
        elif start is not None and probability < SPEECH_ENDS:
            yield start, now
            start = None
        now += STEP / RATE
    if start is not None:
        yield start, now


def main() -> None:
    parser = argparse.ArgumentParser(description="Find the speech in a recording.")
    parser.add_argument("model", help="Silero VAD, as an .mlmodelc or an .mlpackage")
    parser.add_argument("recording", help="a mono 16-bit WAV file at 16 kHz")
    parser.add_argument("--device", default="auto", choices=["auto", "ane", "cpu"])
    arguments = parser.parse_args()

    with aneext.compile(arguments.model, device=arguments.device, allow_cpu=True) as program:
        program.warm_up()
        began = time.perf_counter()
        for start, end in speech_spans(listen(program, read_chunks(arguments.recording))):
            print(f"speech from {start:.2f} s to {end:.2f} s")
        each = (time.perf_counter() - began) / max(program.stats.runs, 1) * 1e6
        simulated = program.device == "ane" and aneext.devices()[0].simulated
        device = "the simulated engine" if simulated else program.device
        print(f"{program.stats.runs} chunks on {device}, {each:.0f} us each")


if __name__ == "__main__":
    main()
