"""The examples that load a model by its name give PyTorch's answers."""

import importlib.util
import io
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
import recipes
import torch
import transformers
from huggingface_hub import hf_hub_download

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


def test_generation_gives_pytorchs_32_greedy_tokens(run):
    script = example("generate_text")
    model = transformers.AutoModelForCausalLM.from_pretrained(script.MODEL).float()
    generator = script.Generator(device="cpu")
    for name, state in generator.prefill.states.items():
        assert np.shares_memory(np.asarray(state), np.asarray(generator.decode.states[name]))
    # The first needs two chunks, and leaves a cache that the second must not see.
    for question in (f"Continue this story: {recipes.TEXT}", "Why is the sky blue?"):
        prompt = generator.tokenizer.encode(script.CHAT.format(question)).ids
        expected = model.generate(torch.tensor([prompt]), max_new_tokens=32, do_sample=False)
        tokens = list(itertools.islice(generator.continuation(prompt), 32))
        assert len(tokens) == 32
        assert tokens == expected[0, len(prompt) :].tolist()
    assert run(script) == generator.tokenizer.decode(tokens) + "\n"


def test_generation_is_one_engine_segment_after_the_lookups():
    script = example("generate_text")
    config = {"num_attention_heads": 9, "num_key_value_heads": 3, "hidden_size": 576}
    config |= {"num_hidden_layers": 2, "rope_theta": 1e5, "rms_norm_eps": 1e-5}
    weights = script.load_weights(hf_hub_download(script.MODEL, "model.safetensors"))
    program = aneext.compile(script.build_decoder(config, weights), device="ane", allow_cpu=True)
    for length in (script.CHUNK, 1):
        fixed = program.specialize({"tokens": (length,), "positions": (length,)})
        assert [segment.device for segment in fixed.placement] == ["cpu", "ane"]


def test_the_engine_fills_the_cache_as_the_cpu_does():
    script = example("generate_text")
    config = {"num_attention_heads": 9, "num_key_value_heads": 3, "hidden_size": 576}
    config |= {"num_hidden_layers": 2, "rope_theta": 1e5, "rms_norm_eps": 1e-5}
    weights = script.load_weights(hf_hub_download(script.MODEL, "model.safetensors"))
    graph = script.build_decoder(config, weights)
    shapes = dict.fromkeys(("tokens", "positions"), (script.CHUNK,))
    caches = []
    for device in ("ane", "cpu"):
        request = aneext.compile(graph, device=device, allow_cpu=True, shapes=shapes).request()
        for start in (0, script.CHUNK):
            request.inputs["positions"][...] = positions = np.arange(script.CHUNK) + start
            request.inputs["tokens"][...] = positions * 37 + 1000
            request.run()
        caches.append(np.array(list(request.states.values()), np.float32))
    assert caches[1][:, :, : 2 * script.CHUNK].any(axis=-1).all()
    assert np.linalg.norm(caches[0] - caches[1]) < 0.02 * np.linalg.norm(caches[1])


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
