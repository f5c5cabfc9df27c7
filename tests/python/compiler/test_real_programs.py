"""Programs that others wrote, on the engine."""

import numpy as np
import pytest

import aneext
from emulated import CHIPS
from engine_checks import devices
from random_graphs import assert_close
from shared_files import SHARED, needs_shared, shared
from unproven_forms import assert_proven

pytestmark = needs_shared
FOLDERS = sorted(path.parent for path in SHARED.glob("corpus/*/model.mil"))


def named(prefix):
    return [pytest.param(f, id=f.name) for f in FOLDERS if f.name.startswith(prefix)]


@pytest.mark.parametrize("folder", named("hand-"))
def test_a_program_written_for_the_engine_stays_on_it(folder):
    for chip in CHIPS:
        report = aneext.check(folder, chip)
        assert devices(report) == ["ane"]
        assert report.verdict in ("accepted", "rewritten")


@pytest.mark.parametrize("folder", named(""))
def test_only_proven_forms_are_emitted(folder):
    options = {
        "multifunction": [{"function": "first"}, {"function": "second"}],
        "parakeet-mel": [{"shapes": {"audio_signal": (1, 16000)}}],
    }
    for chosen in options.get(folder.name, [{}]):
        assert_proven(folder, **chosen)


def speech_probabilities(program, pcm):
    request = program.request(
        carry={"new_hidden_state": "hidden_state", "new_cell_state": "cell_state"}
    )
    audio = np.concatenate([np.zeros(64), pcm / 32768])
    for start in range(0, len(audio) - 575, 512):
        request.inputs["audio_input"][...] = audio[start : start + 576]
        request.run()
        yield np.asarray(request.outputs["vad_output"]).item()


@pytest.mark.parametrize("chip", ["M1", "M4", None])
def test_silero_keeps_its_answers(chip, engine):
    folder = shared("corpus/silero-fp16")
    assert devices(aneext.check(folder, chip or "M5")) == ["ane"]
    program = aneext.compile(folder, **({"emulate": chip} if chip else {"device": engine}))
    with np.load(folder / "speech.npz") as speech:
        got, expected = (
            list(speech_probabilities(program, speech["pcm"])),
            speech["speech_probability"],
        )
    assert_close(got, expected, 0.03)
    assert np.greater(got, 0.5).tolist() == (expected > 0.5).tolist()


@pytest.mark.parametrize("form", ["int8", "lut2", "lut4", "lut6", "lut8", "pruned"])
def test_compressed_silero_agrees_with_the_cpu(form, engine):
    with np.load(shared("corpus/silero-fp16/speech.npz")) as speech:
        pcm = speech["pcm"][:32000]
    programs = [aneext.compile(shared(f"corpus/silero-{form}"), device=d) for d in (engine, "cpu")]
    assert_close(*(list(speech_probabilities(program, pcm)) for program in programs), 0.03)
