"""The examples that load a model by its name give PyTorch's answers."""

import functools
import importlib.util
import io
import sys
from pathlib import Path

import numpy as np
import pytest
import recipes
import torch
import transformers

import aneext

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def run(monkeypatch, capsys):
    def printed(module, *arguments):
        monkeypatch.setattr(sys, "argv", ["example", "--device", "cpu", *map(str, arguments)])
        module.main()
        return capsys.readouterr().out

    return printed


def test_minilm_embeddings_do_not_depend_on_the_bucket(run):
    script = example("embed_sentences")
    assert "fern" in run(script).splitlines()[0]
    embedder = script.Embedder(device="cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(recipes.MINILM)
    model = transformers.AutoModel.from_pretrained(recipes.MINILM)
    for text in ("Fog.", recipes.TEXT, recipes.TEXT * 3):
        with torch.no_grad():
            mean = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0)
        np.testing.assert_allclose(embedder.embed(text), mean / mean.norm(), atol=1e-4)


def test_classification(run, tmp_path):
    from PIL import Image
    from sklearn.datasets import load_sample_image

    script = example("classify_image")
    paths = [tmp_path / name for name in ("china.jpg", "flower.jpg")]
    for path in paths:
        Image.fromarray(load_sample_image(path.name)).save(path)
    lines = run(script, *paths).splitlines()
    model = transformers.AutoModelForImageClassification.from_pretrained(script.MODEL)
    for path, line in zip(paths, lines[1::4], strict=True):
        with torch.no_grad():
            logits = model(torch.tensor(script.load_pixels(path)).float()).logits[0]
        share, label = line.split(maxsplit=1)
        assert label == model.config.id2label[int(logits.argmax())]
        assert float(share[:-1]) / 100 == pytest.approx(float(logits.softmax(0).max()), abs=0.01)


def test_generation_gives_the_greedy_answer_of_transformers(monkeypatch, capsys):
    script = example("generate_text")
    monkeypatch.setattr(sys, "argv", ["example", "What is a fern?"])
    monkeypatch.setattr(aneext.llm, "load", functools.partial(aneext.llm.load, device="cpu"))
    script.main()
    pipeline = transformers.pipeline("text-generation", script.MODEL, dtype=torch.float32)
    chat = [{"role": "user", "content": "What is a fern?"}]
    (expected,) = pipeline(chat, max_new_tokens=64, do_sample=False)
    assert capsys.readouterr().out == expected["generated_text"][-1]["content"] + "\n"


def feed_standard_input(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


def test_transcription_gives_the_text_of_transformers(run, monkeypatch):
    script, wave = example("transcribe"), recipes.speech()
    model = transformers.WhisperForConditionalGeneration.from_pretrained(script.MODEL)
    tokens = model.generate(recipes.speech_features(), language="en", task="transcribe")
    tokenizer = transformers.AutoTokenizer.from_pretrained(script.MODEL)
    expected = tokenizer.decode(tokens[0], skip_special_tokens=True).strip()
    assert "quick brown" in expected

    transcribe = script.Transcriber(emulate="M4")
    # The second must not see the cache of the first.
    assert transcribe(wave[::-1]) != expected == transcribe(wave)
    for program in (transcribe.encoder, transcribe.decoder):
        emulated = [segment for segment in program.placement if "M4" in segment.reason]
        assert 1 <= len(emulated) <= 2 and program.stats.cpu_runs == 0
        assert aneext.check(program).engine_share > 0.99

    feed_standard_input(monkeypatch, (wave * 32767).astype("<i2").tobytes())
    assert run(script).splitlines()[-1] == expected


def test_the_camera_skips_frames_that_it_is_late_for(run, monkeypatch):
    from sklearn.datasets import load_sample_image

    script, frame = example("camera"), load_sample_image("flower.jpg")
    model = transformers.AutoModelForImageClassification.from_pretrained(script.MODEL)
    best = int(script.Classifier(model)(torch.tensor(frame)).argmax())
    feed_standard_input(monkeypatch, frame.tobytes() * 30)
    lines = run(script, "--size", *frame.shape[1::-1]).splitlines()
    assert 0 < len(lines) < 30 and all(line.endswith(model.config.id2label[best]) for line in lines)
    report = aneext.check(script.Classifier(model), samples=[frame])
    assert sum(segment.device == "ane" for segment in report.segments) == 1
